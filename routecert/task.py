"""What can be bought, at what price, and what is predicted.

A *pattern* is a set of sources, held as an integer whose bit `i` stands for source `i`.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Literal

from routecert.errors import InputError
from routecert.readers.names import position_of
from routecert.store.formats import Stored
from routecert.truth import Truth

MAX_SOURCES = 62  # a pattern must fit a signed 64-bit integer
MAX_CLASSES = 1000
EMPTY_PATTERN = "(none)"
NO_TARGET = -1
_KINDS = {1: "vector", 2: "series", 3: "image"}


@dataclass(frozen=True)
class Raw:
    """The columns of a source's texts, or that of its clips or images. Samples have `array_rate`."""

    kind: Literal["text", "audio", "image"]
    columns: tuple[str, ...]
    array_rate: float | None = None


@dataclass(frozen=True)
class Call:
    """The columns of a source that is somebody's model.

    Attributes:
        price: Where each call has its own. `Source.cost` is then their mean in training.
        correct: Where its answers were graded.
        signature: Its name and prompt, where the log says them.
        ceiling: The most that a call is taken to cost, for the bill.
        accuracy: The share of the training cases that it got right.
    """

    answer: str
    confidence: str | None = None
    price: str | None = None
    correct: str | None = None
    signature: str | None = None
    ceiling: float | None = None
    accuracy: float | None = None

    @property
    def signature_column(self) -> str:
        return f"{self.answer}_by"


@dataclass(frozen=True)
class Pretrained:
    """A Hugging Face model by name or folder, its revision, and the hash of its files."""

    name: str
    revision: str | None
    sha256: str


@dataclass(frozen=True)
class Learnt:
    """A source whose values come from a model that the training roles fitted.

    Attributes:
        of: The format that this model reads.
        weights: The hash of its arrays.
        transform: The class of a user's transformer within it.
        keeps_rows: That transformer holds training rows, or rare words.
    """

    of: "SourceFormat"
    weights: str
    pretrained: Pretrained | None = None
    transform: str | None = None
    keeps_rows: bool = False


@dataclass(frozen=True)
class SourceFormat:
    """One case's value of a source, as float32 and before any normalisation.

    Attributes:
        kind: Picks the default encoder. A `vector` is (features,), `series` and `ecg` are (channels, time),
            and an `image` is (channels, height, width).
        shape: The value's shape.
        channels: The name of each column, channel or lead, where they have names.
        categories: For each categorical column, the values seen in the training roles. The vector
            holds a value's position in that list, and -1 for any other value.
        sampling_rate: Samples per second, where known.
        unit: The physical unit, where known.
        gaps: None where the source is either whole or absent. Otherwise a blank cell is NaN in a source that
            is present, and these are the positions of the columns that had blanks in training.
        offsets: By column, a round number that is subtracted where float32 would merge values, as of times.
        raw, call, learnt: How the values are made, where they are not just the numbers of some columns.
    """

    kind: str = "vector"
    shape: tuple[int, ...] = (1,)
    channels: tuple[str, ...] = ()
    categories: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    sampling_rate: float | None = None
    unit: str | None = None
    gaps: tuple[int, ...] | None = None
    offsets: Mapping[str, float] = field(default_factory=dict)
    raw: Raw | None = None
    call: Call | None = None
    learnt: Learnt | None = None

    @property
    def is_as_given(self) -> bool:
        """Whether its values are the user's own, and so mean something by name."""
        return not (self.raw or self.call or self.learnt)

    def code_of(self, column: str, text: str) -> int:
        """A category's position, however it is spelt, or -1 for one that the models do not know."""
        position = position_of(text, self.categories[column])
        return -1 if position is None else position


def kind_of(shape: Sequence[int]) -> str:
    """The kind of source whose cases have this shape."""
    return _KINDS.get(len(shape), "array")


@dataclass(frozen=True)
class Source:
    """An input that is bought whole.

    Attributes:
        name: Its name in patterns, which join names with `+`.
        cost: Its price, in any unit.
        requires: Sources that must be observed before it, or bought with it.
        mandatory: Every case pays for it before the policy decides anything.
        format: What its value looks like.
    """

    name: str
    cost: float = 1.0
    requires: tuple[str, ...] = ()
    mandatory: bool = False
    format: SourceFormat = field(default_factory=SourceFormat)

    @property
    def channel_names(self) -> list[str]:
        """The name of each column or channel. Those with none are numbered, as in `blood[0]`."""
        numbered = [f"{self.name}[{index}]" for index in range(self.format.shape[0])]
        return list(self.format.channels) or numbered

    @property
    def as_read(self) -> "Source":
        """Before anything that was learnt."""
        return replace(self, format=self.format.learnt.of) if self.format.learnt else self

    @property
    def column_names(self) -> list[str]:
        """The columns that a live case must give."""
        form = self.as_read.format
        if form.call:
            return [name for name in (form.call.answer, form.call.confidence) if name]
        return list(form.raw.columns) if form.raw else self.as_read.channel_names


@dataclass(frozen=True)
class Task(Stored):
    """The sources and the class names of one problem.

    Attributes:
        spellings: Where the classes were renamed, the class of each label of the training file.
        labels_are_text: They were given as text, even if they read as numbers.
        truth: Where answers are open, as numbers and free texts are. The classes are then `GRADES`.
    """

    sources: tuple[Source, ...]
    classes: tuple[str, ...]
    spellings: Mapping[str, str] = field(default_factory=dict)
    labels_are_text: bool = False
    truth: Truth | None = None

    def __post_init__(self) -> None:
        if not 1 <= len(self.sources) <= MAX_SOURCES:
            raise InputError(
                f"There are {len(self.sources)} sources, and the limit is 1 to {MAX_SOURCES}. "
                "Group inputs that are bought together into one source."
            )
        if not 2 <= len(self.classes) <= MAX_CLASSES:
            raise InputError(
                f"There are {len(self.classes)} classes, and the limit is 2 to {MAX_CLASSES}. "
                "Check that the label is a class and not a measurement or an id."
            )
        for source in self.sources:
            self._check(source)
        try:
            TopologicalSorter({source.name: source.requires for source in self.sources}).prepare()
        except CycleError as error:
            cycle = " -> ".join(error.args[1])
            raise InputError(f"The prerequisites form a cycle: {cycle}. Remove one of them.") from None

    def _check(self, source: Source) -> None:
        if not source.name or source.name == EMPTY_PATTERN or self.names.count(source.name) > 1:
            raise InputError(f"The source name {source.name!r} is empty, reserved or repeated. Rename it.")
        joined = source.name.split("+")
        if len(joined) > 1 and any(part in self.names for part in joined):
            raise InputError(f"The source name {source.name!r} reads as a pattern of others. Rename it.")
        if not (math.isfinite(source.cost) and source.cost >= 0):
            raise InputError(f"Source {source.name!r} costs {source.cost}. Give a finite cost of 0 or more.")
        for name in source.requires:
            if name not in self.names:
                raise InputError(
                    f"Source {source.name!r} requires {name!r}, which is no source. "
                    f"Choose from {', '.join(self.names)}."
                )
            if source.mandatory and not self.sources[self.names.index(name)].mandatory:
                raise InputError(
                    f"Mandatory source {source.name!r} requires {name!r}. Make that mandatory too."
                )

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(source.name for source in self.sources)

    @cached_property
    def calls(self) -> dict[int, Call]:
        """By position, the sources that are models. A task with any is a cascade."""
        return {index: call for index, source in enumerate(self.sources) if (call := source.format.call)}

    @cached_property
    def has_prices(self) -> bool:
        """Whether a source's price differs by case."""
        return any(call.price for call in self.calls.values())

    @property
    def answers_numbers(self) -> bool:
        return self.truth is not None and not self.calls

    @property
    def most_cost(self) -> float:
        """What no case is taken to exceed."""
        extra = ((call.ceiling or 0) - self.sources[i].cost for i, call in self.calls.items() if call.price)
        return self.full_cost + math.fsum(extra)

    @property
    def full_pattern(self) -> int:
        return (1 << len(self.sources)) - 1

    @cached_property
    def mandatory_pattern(self) -> int:
        return self.pattern_of(source.name for source in self.sources if source.mandatory)

    @property
    def full_cost(self) -> float:
        return self.cost_of(self.full_pattern)

    @cached_property
    def labels(self) -> tuple[str, ...] | tuple[bool, ...] | tuple[int, ...] | tuple[float, ...]:
        """The classes in the type that the labels had."""
        if self.labels_are_text and not self.spellings:
            return self.classes
        if set(self.classes) == {"False", "True"}:
            return tuple(name == "True" for name in self.classes)
        with suppress(ValueError):
            if all(str(int(name)) == name and abs(int(name)) < 2**63 for name in self.classes):
                return tuple(map(int, self.classes))
        with suppress(ValueError):
            if all(repr(float(name)).removesuffix(".0") == name != "nan" for name in self.classes):
                return tuple(map(float, self.classes))
        return self.classes

    def class_of(self, text: str) -> int | None:
        """The class of a label, spelt as in the training file or by its class's name. None if unknown."""
        labels = list(self.spellings)
        if (label := position_of(text, labels)) is not None:
            return self.classes.index(self.spellings[labels[label]])
        # After {1: 0, 2: 1}, the label 1 is class 0. A file of class names must not pass for one of labels.
        for label_text, name in self.spellings.items():
            namesake = position_of(label_text, self.classes)
            if namesake is not None and self.classes[namesake] != name:
                return None
        return position_of(text, self.classes)

    def members(self, pattern: int) -> tuple[int, ...]:
        """The indices of a pattern's sources."""
        return tuple(index for index in range(len(self.sources)) if pattern >> index & 1)

    def pattern_of(self, names: Iterable[str]) -> int:
        pattern = 0
        for name in names:
            if name not in self.names:
                raise InputError(f"{name!r} is no source. Choose from {', '.join(self.names)}.")
            pattern |= 1 << self.names.index(name)
        return pattern

    def pattern_name(self, pattern: int) -> str:
        return "+".join(self.sources[index].name for index in self.members(pattern)) or EMPTY_PATTERN

    def parse_pattern(self, text: str) -> int:
        """Invert `pattern_name`. The sources may come in any order, and their names may hold a `+`."""
        if text == EMPTY_PATTERN:
            return 0
        names, rest = [], text + "+"
        while rest:
            known = [name for name in self.names if rest.startswith(name + "+")]
            names.append(max(known, key=len) if known else rest.split("+")[0])
            rest = rest[len(names[-1]) + 1 :]
        return self.pattern_of(names)

    def cost_of(self, pattern: int) -> float:
        return math.fsum(self.sources[index].cost for index in self.members(pattern))

    def with_prerequisites(self, pattern: int) -> int:
        """The pattern with everything that its sources require, directly or not."""
        required = self.pattern_of(name for i in self.members(pattern) for name in self.sources[i].requires)
        return pattern if required & ~pattern == 0 else self.with_prerequisites(pattern | required)
