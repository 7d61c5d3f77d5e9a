"""Which cell a case falls in. A cell is what one entry of a certificate covers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from routecert.certify.options import CertificationOptions
from routecert.task import Task

POOLED = "(all patterns)"
_MAX_ENUMERATED_SOURCES = 12


class Cell(NamedTuple):
    name: str
    emitted_class: str | None = None


@dataclass(frozen=True)
class CellMap:
    """Names cells. With no task, as for a user's table, patterns are plain text."""

    options: CertificationOptions
    task: Task | None

    def of_text(self, pattern: str) -> str | None:
        """The cell of a pattern's name, where that is enough to tell. None is outside every cell."""
        if self.options.cells in ("pooled", "global_cutoff"):
            return POOLED
        return self._mapped.get(pattern) if self.options.cells == "map" else pattern

    def of_route(self, start: int, terminal: int) -> str | None:
        assert self.task is not None
        if self.options.cells == "n_missing":
            return f"{len(self.task.sources) - terminal.bit_count()} missing"
        if self.options.cells == "start":
            return f"{self.task.pattern_name(start)} -> {self.task.pattern_name(terminal)}"
        return self.of_text(self.task.pattern_name(terminal))

    def listed(self) -> list[str]:
        """The cells that the options name, if any."""
        names = self.options.patterns
        return list(dict.fromkeys(map(self._canonical, names) if self.options.cells == "pattern" else names))

    def possible(self) -> list[str] | None:
        """Every cell that the problem's structure allows, or None where they cannot be listed."""
        task, cells = self.task, self.options.cells
        if cells in ("map", "pooled"):
            return list(self.options.cell_map) or [POOLED]
        if task is None or cells == "start" or len(task.sources) > _MAX_ENUMERATED_SOURCES:
            return None
        mandatory = task.mandatory_pattern
        patterns = (p for p in range(task.full_pattern + 1) if task.with_prerequisites(p | mandatory) == p)
        return list(dict.fromkeys(name for p in patterns if (name := self.of_route(0, p))))

    def split_by_class(self, names: Sequence[str], classes: Sequence[str]) -> list[Cell]:
        emitted = classes if self.options.class_alpha else [None]
        return [Cell(name, emitted_class) for name in names for emitted_class in emitted]

    @cached_property
    def _mapped(self) -> dict[str, str]:
        return {
            self._canonical(name): cell for cell, names in self.options.cell_map.items() for name in names
        }

    def _canonical(self, pattern: str) -> str:
        return pattern if self.task is None else self.task.pattern_name(self.task.parse_pattern(pattern))
