"""What makes an answer wrong, where it is not just another class than the label."""

import hashlib
import math
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from routecert.arrays import Bools
from routecert.errors import InputError
from routecert.parts import check_may_import
from routecert.readers.names import identity

# An open answer is no class. Its cases are told apart by their grade, and every answer claims the first.
GRADES = ("right", "wrong")
NO_TOLERANCE = (
    'If the label is a number, say what a right answer is: `within=500` or `within="20%"` (data.within), or '
    "your own rule as `wrong=` (data.wrong)."
)
Rule = Callable[[NDArray[Any], NDArray[Any]], Any]
_HELD: dict[str, Rule] = {}  # the rules that this process was given
_SLACK = 1e-9  # keeps 0.1 + 0.2 within 0.3
_PROBED_LABELS = np.outer([-1, 1], np.outer(10.0 ** np.arange(-3, 8), [1, 3])).ravel()
_PROBED_ERRORS = np.outer([-1, 1], np.geomspace(1e-4, 1e7, 600)).ravel()


@dataclass(frozen=True)
class Truth:
    """How an open answer is judged.

    Attributes:
        kind: Against the `label`, by a grade that is given with it, or by `agreement` with a `model`.
        within, is_relative: The largest error of a right number, perhaps as a share of the label.
        rule, behaviour: The name of a user's rule, and a hash of what it says of some numbers.
        is_numeric: Labels and answers are numbers. Otherwise they are texts.
    """

    kind: Literal["label", "graded", "agreement"] = "label"
    within: float | None = None
    is_relative: bool = False
    rule: str | None = None
    behaviour: str | None = None
    model: str | None = None
    is_numeric: bool = False

    @classmethod
    def of_tolerance(cls, within: float | str) -> "Truth":
        is_relative, size = str(within).strip().endswith("%"), math.nan
        with suppress(ValueError):
            size = float(str(within).strip().removesuffix("%")) / (100 if is_relative else 1)
        if not 0 <= size < math.inf:
            raise InputError(f'within is {within!r}. Give a number of 0 or more, or a share such as "20%".')
        return cls(within=size, is_relative=is_relative, is_numeric=True)

    @classmethod
    def of_rule(cls, name: str) -> "Truth":
        return cls(rule=name, behaviour=_behaviour(_rule_named(name)), is_numeric=True)

    @property
    def claim(self) -> str:
        """Completes "at most 10% of the answers"."""
        if self.kind == "graded":
            return "are wrong, as the log's grades judge them"
        if self.kind == "agreement":
            return f"differ from the answer of {self.model}"
        if self.rule:
            return f"are wrong by the rule {self.rule.partition('#')[0]}"
        if self.within is None:
            return "differ from the true label"
        size = f"{100 * self.within:.10g}% of it" if self.is_relative else f"{self.within:.10g}"
        return f"are off the true label by more than {size}"

    def is_wrong(self, label: NDArray[Any], answer: NDArray[Any]) -> Bools:
        """For n labels and answers, which are all known."""
        if self.rule:
            return _checked(self.rule, self._rule()(label.copy(), answer.copy()), len(label))
        if self.within is None:
            pairs = zip(label.tolist(), answer.tolist(), strict=True)
            return np.array([identity(one) != identity(other) for one, other in pairs], dtype=np.bool_)
        allowed = self.within * np.abs(label) if self.is_relative else self.within
        return np.asarray(~(np.abs(answer - label) <= allowed + _SLACK * np.minimum(np.abs(label), 1)))

    def _rule(self) -> Rule:
        assert self.rule is not None
        if (held := f"{self.rule} {self.behaviour}") not in _HELD:
            if _behaviour(rule := _rule_named(self.rule)) != self.behaviour:
                raise InputError(
                    f"The rule {self.rule} judges otherwise than when it was certified. Restore it."
                )
            _HELD[held] = rule
        return _HELD[held]


def is_number(text: str) -> bool:
    with suppress(ValueError):
        return math.isfinite(float(text))
    return False


def name_of_rule(rule: Rule) -> str:
    """Its import path. One that has none, such as a lambda, is known only where it is given."""
    path = f"{getattr(rule, '__module__', 'functools')}.{getattr(rule, '__qualname__', type(rule).__name__)}"
    module, _, name = path.rpartition(".")
    if module == "__main__" or getattr(sys.modules.get(module), name, None) is not rule:
        path += f"#{_behaviour(rule)[:8]}"
    _HELD[path] = _HELD[f"{path} {_behaviour(rule)}"] = rule
    return path


def hold_rule(truth: Truth | None, rule: Rule) -> None:
    """Take the rule that a certificate names, in a process that cannot import it."""
    if truth is None or truth.behaviour != _behaviour(rule):
        raise InputError(
            "`wrong` judges otherwise than what was certified. Give the rule that `fit` was given."
        )
    _HELD[f"{truth.rule} {truth.behaviour}"] = rule


def _rule_named(name: str) -> Rule:
    if name in _HELD:
        return _HELD[name]
    if "#" in name:
        raise InputError(
            f"The rule {name.partition('#')[0]} cannot be imported, as it was not defined at the top of a "
            "module. Give it again, as `wrong=`."
        )
    check_may_import(name)
    try:
        rule: Rule = resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Cannot import the rule {name} ({error}). Add its folder to PYTHONPATH.") from None
    return rule


def _behaviour(rule: Rule) -> str:
    """A rule may read a variable, so its code would not show a change."""
    label, error = (own.ravel() for own in np.meshgrid(_PROBED_LABELS, _PROBED_ERRORS))
    texts = np.array(
        [[one, other] for one in ("a", "A", "a b", "1") for other in ("a", "b", "a.", "1.0")], object
    )
    said = b""
    for pair in ((label, label + error), (texts[:, 0], texts[:, 1])):
        with suppress(Exception), np.errstate(all="ignore"):  # it need not take every number, or any text
            said += np.asarray(rule(*pair), dtype=np.bool_).tobytes()
    return hashlib.sha256(said).hexdigest()[:16]


def _checked(name: str, said: Any, n: int) -> Bools:
    wrong = np.asarray(said)
    if wrong.shape != (n,) or (n and wrong.dtype != np.bool_):
        raise InputError(
            f"The rule {name.partition('#')[0]} gave {wrong.dtype} values of shape {wrong.shape} for {n} "
            "cases. "
            "Let it take arrays of labels and answers, and return True for each wrong answer."
        )
    return wrong.astype(np.bool_)
