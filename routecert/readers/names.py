"""When two spellings are one name, so that no unit, class or category counts as two unnoticed."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal
from string import ascii_lowercase

from routecert.errors import InputError

# How programs write a gap. Not `none` or `-`, which are often classes.
GAPS = frozenset(
    {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "#null!", "\\n", "?"}
    | {f".{letter}" for letter in ("", "_", *ascii_lowercase)}  # of SAS and Stata
)
_WHOLE_NUMBER = re.compile(r"(-?(?:0|[1-9]\d*))[.,]0+")
# An exponent needs a point or a sign, as 12e3 may be a hexadecimal id.
_NUMBER = re.compile(r"[+-]?(\d+|(\d+[.,]\d*|[.,]\d+)(e[+-]?\d{1,3})?|\d+e[+-]\d{1,3})", re.ASCII)
_INVISIBLE = re.compile("[\0\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]")
FLAGS = {
    **dict.fromkeys(("1", "1.0", "1,0", "true", "t", "yes", "y"), True),
    **dict.fromkeys(("0", "0.0", "0,0", "false", "f", "no", "n"), False),
}
_TRUTH = {"true": "True", "false": "False"}


def canonical(text: str) -> str:
    """The spelling that is kept: single spaces, composed accents, and 3 for 3.0."""
    return whole_if_so(unicodedata.normalize("NFC", " ".join(text.split())))


def whole_if_so(text: str) -> str:
    """3 for 3.0, which is what a whole number becomes when its column gains an empty cell."""
    match = _WHOLE_NUMBER.fullmatch(text)
    return match[1] if match else text


def plain(text: str) -> str:
    """What spellings share that are surely one name: TRUE and True, or full-width and plain letters."""
    if not text.isascii() or "\0" in text:
        text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text))
    text = canonical(text)
    return _TRUTH.get(text.lower(), text)


def identity(text: str) -> str:
    """What spellings share that may be one name: also 7 and 007, or P7 and p7."""
    text = plain(text).casefold()
    if not _NUMBER.fullmatch(text):
        return text
    digits = f"{Decimal(text.replace(',', '.')):f}"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def merge_spellings(texts: Iterable[str], what: str, where: object) -> list[str]:
    """Give each name of a column one spelling, and refuse a pair that may or may not be one name.

    Args:
        texts: The column.
        what: Its values in the plural, such as `units`, for the message.
        where: The file or argument, for the message.
    """
    given = list(texts)
    distinct = set(given)
    # Plain ids can differ only in case and leading zeros, which is many times quicker to rule out.
    is_plain = re.fullmatch(r"\w*", "".join(distinct), re.ASCII)
    if is_plain and len({text.lower().lstrip("0") for text in distinct}) == len(distinct):
        return given
    spelling = {text: canonical(text) for text in distinct}
    first: dict[str, str] = {}
    merged = set()
    for name in sorted(set(spelling.values())):
        if (other := first.setdefault(identity(name), name)) == name:
            continue
        if plain(other) != plain(name):
            raise InputError(
                f"{where} has the {what} {other!r} and {name!r}, which may be one or two. Spell them alike, "
                "or make them differ in more than letter case and zeros."
            )
        merged |= {other, name}
    spelling = {text: plain(name) if name in merged else name for text, name in spelling.items()}
    return [spelling[text] for text in given]


def position_of(text: str, names: Sequence[str]) -> int | None:
    """Which of `names` a text is: the one that is spelt so, or else the only one that it may be."""
    if (spelt := canonical(text)) in names:
        return names.index(spelt)
    wanted = identity(text)
    matches = [position for position, name in enumerate(names) if identity(name) == wanted]
    return matches[0] if len(matches) == 1 else None


def fold_name(name: str) -> str:
    """What the spellings of a column's name share."""
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", name).strip()).casefold()


def as_flag(cell: str, place: str) -> bool:
    if (flag := FLAGS.get(cell.lower())) is None:
        raise InputError(f"{place} is {cell[:60]!r}. Write 1 or 0, true or false, or yes or no.")
    return flag
