"""TF-IDF over words, pairs of words, and pieces of words. The pieces serve scripts that have no spaces."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import chain, pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from routecert.arrays import Arrays, Floats
from routecert.splits import FEWEST_UNITS_NAMED

_WORD = re.compile(r"\w+|[^\w\s]")
_MOST_TERMS = 60_000
_LONGEST_PIECE = 4


def words_of(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFKC", text).casefold())


def terms_of(text: str) -> list[str]:
    words = words_of(text)
    return [*map(" ".join, pairwise(words)), *chain.from_iterable(map(_pieces, words))]


@lru_cache(1 << 16)
def _pieces(word: str) -> tuple[str, ...]:
    marked, sizes = f"<{word}>", range(3 if word.isascii() else 1, _LONGEST_PIECE + 1)
    return marked, *(
        marked[at : at + n] for n in sizes for at in range(len(marked) - n + 1) if n < len(marked)
    )


def count_units(texts: Sequence[str], units: NDArray[Any], split: Callable[[str], list[str]]) -> Counter[str]:
    """How many units use each word or term."""
    by_unit: dict[object, list[str]] = {}
    for text, unit in zip(texts, units.tolist(), strict=True):
        by_unit.setdefault(unit, []).append(text)
    return Counter(chain.from_iterable(set().union(*map(split, own)) for own in by_unit.values()))


class Terms:
    """It knows only terms that many units use, as it travels in bundles."""

    def __init__(self, stored: Arrays) -> None:
        from sklearn.feature_extraction.text import TfidfVectorizer

        self.stored, known = stored, stored["terms"].tobytes().decode().split("\n")
        self._vectorizer = TfidfVectorizer(
            analyzer=iter, vocabulary=known, sublinear_tf=True, dtype=np.float32
        )
        self._vectorizer.idf_ = stored["weights"]

    @classmethod
    def fitted(cls, texts: Sequence[str], units: NDArray[Any]) -> Self:
        counts = count_units(texts, units, terms_of)
        common = sorted((-n, term) for term, n in counts.items() if n >= FEWEST_UNITS_NAMED)[:_MOST_TERMS]
        sizes, known = zip(*common or [(-1, " ")], strict=True)
        weights = 1 + np.log(len(set(units.tolist())) / -np.array(sizes))
        return cls({"terms": np.frombuffer("\n".join(known).encode(), np.uint8), "weights": weights})

    def __call__(self, texts: Sequence[str]) -> tuple[Any, Floats]:
        """The sparse weights (n, terms), and the share of each text's terms that are known."""
        sizes = []

        def counted(text: str) -> list[str]:
            sizes.append(len(set(terms := terms_of(text))))
            return terms

        weights = self._vectorizer.transform(map(counted, texts))
        return weights, np.diff(weights.indptr) / np.maximum(sizes, 1)
