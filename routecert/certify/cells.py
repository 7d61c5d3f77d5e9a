"""Which cell a case falls in. A cell is what one entry of a certificate covers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

from routecert.certify.options import CertificationOptions
from routecert.task import Task

POOLED = "(all patterns)"
DETOUR = " (without "
_MAX_ENUMERATED_SOURCES = 12


class Cell(NamedTuple):
    name: str
    emitted_class: str | None = None


@dataclass(frozen=True)
class CellRule:
    """Names cells: here, one per terminal pattern. With no task, as for a user's table, patterns are text."""

    options: CertificationOptions
    task: Task | None
    noun: ClassVar[str] = "pattern"
    is_pattern: ClassVar[bool] = True  # a cell's name is a pattern's
    covers_each_pattern: ClassVar[bool] = True
    separates_starts: ClassVar[bool] = False
    needs_routes: ClassVar[bool] = False  # the name of the terminal pattern does not tell the cell
    is_baseline: ClassVar[bool] = False

    def of_text(self, pattern: str) -> str | None:
        """The cell of a pattern's name. None is outside every cell."""
        return pattern

    def of_route(self, start: int, terminal: int) -> str | None:
        return self.of_text(self._name(terminal))

    def of_case(self, start: int, terminal: int, lacked: int) -> str | None:
        """A case that went without a source is unlike those that never wanted it, so it is tested apart.

        How often a source is absent then changes the size of a cell, and not the kind of its cases.
        """
        name = self.of_route(start, terminal)
        return f"{name}{DETOUR}{self._name(lacked)})" if name and lacked and not self.is_baseline else name

    def listed(self) -> list[str]:
        """The cells that the options name, if any."""
        names = self.options.patterns
        return list(dict.fromkeys(map(self._canonical, names) if self.is_pattern else names))

    def possible(self) -> list[str] | None:
        """Every cell that the task's structure allows, or None where they cannot be listed."""
        task = self.task
        if task is None or self.separates_starts or len(task.sources) > _MAX_ENUMERATED_SOURCES:
            return None
        mandatory = task.mandatory_pattern
        patterns = (p for p in range(task.full_pattern + 1) if task.with_prerequisites(p | mandatory) == p)
        return list(dict.fromkeys(name for p in patterns if (name := self.of_route(0, p))))

    def split_by_class(self, names: Sequence[str], classes: Sequence[str]) -> list[Cell]:
        emitted = classes if self.options.class_alpha else [None]
        return [Cell(name, emitted_class) for name in names for emitted_class in emitted]

    def _name(self, pattern: int) -> str:
        assert self.task is not None
        return self.task.pattern_name(pattern)

    def _canonical(self, pattern: str) -> str:
        return pattern if self.task is None else self._name(self.task.parse_pattern(pattern))


class ByStart(CellRule):
    noun = "pair of a start and a terminal pattern"
    is_pattern, separates_starts, needs_routes = False, True, True

    def of_route(self, start: int, terminal: int) -> str:
        return f"{self._name(start)} -> {self._name(terminal)}"


class _Coarsened(CellRule):
    noun = "cell of patterns"
    is_pattern = covers_each_pattern = False


class ByNumberMissing(_Coarsened):
    needs_routes = True

    def of_route(self, start: int, terminal: int) -> str:
        assert self.task is not None
        return f"{len(self.task.sources) - terminal.bit_count()} missing"


class Mapped(_Coarsened):
    def of_text(self, pattern: str) -> str | None:
        return self._cells.get(pattern)

    def possible(self) -> list[str]:
        return list(self.options.cell_map)

    @cached_property
    def _cells(self) -> dict[str, str]:
        return {
            self._canonical(p): cell for cell, patterns in self.options.cell_map.items() for p in patterns
        }


class Pooled(_Coarsened):
    is_baseline = True

    def of_text(self, pattern: str) -> str:
        return POOLED

    def possible(self) -> list[str]:
        return [POOLED]
