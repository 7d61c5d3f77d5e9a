"""A table that is shown in the terminal, the page and W&B, and saved as CSV and LaTeX."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from routecert.costs import shown as shown_cost
from routecert.readers.tables import write_csv
from routecert.store.files import write_text

Style = Literal["text", "count", "share", "number", "cost"]
_FORMATS = {"text": "{}", "count": "{:,.0f}", "share": "{:.1%}", "number": "{:.3f}"}
_LATEX = str.maketrans(
    {sign: "\\" + sign for sign in "{}$&#_%"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "*": "{*}", "-": "{-}", "`": r"\`{}"}
    | {"±": r"$\pm$", "×": r"$\times$", "α": r"$\alpha$", "δ": r"$\delta$", "≥": r"$\geq$", "≤": r"$\leq$"}
    | {"–": "--", "\n": " ", "\r": " "}
)


class Spread(NamedTuple):
    mean: float | None
    std: float | None


@dataclass(frozen=True)
class Sheet:
    """A named table.

    Attributes:
        name: The stem of its files.
        title: Its caption.
        columns: The style of each column, by heading.
        rows: Text, numbers, None where undefined, or a `Spread` throughout a column.
    """

    name: str
    title: str
    columns: Mapping[str, Style]
    rows: Sequence[Sequence[Any]]

    def formatted(self) -> list[list[str]]:
        styles = self.columns.values()
        return [[show(value, style) for value, style in zip(row, styles, strict=True)] for row in self.rows]

    def plain(self) -> tuple[list[str], list[list[Any]]]:
        """The header and rows with unrounded values, and each deviation in a column of its own."""
        header = []
        for position, heading in enumerate(self.columns):
            has_spread = any(isinstance(row[position], Spread) for row in self.rows)
            header += [heading, f"{heading} std"] if has_spread else [heading]
        rows = [
            [v for cell in row for v in (cell if isinstance(cell, Spread) else [cell])] for row in self.rows
        ]
        return header, rows

    def latex(self) -> str:
        def line(cells: Sequence[str]) -> str:
            return " & ".join(cell.translate(_LATEX) for cell in cells) + r" \\"

        alignment = "".join("l" if style == "text" else "r" for style in self.columns.values())
        lines = [f"% {self.title.translate(_LATEX)}. Needs the booktabs package."]
        lines += [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", line(list(self.columns)), r"\midrule"]
        return "\n".join([*lines, *map(line, self.formatted()), r"\bottomrule", r"\end{tabular}", ""])

    def save(self, folder: Path, stem: str) -> list[Path]:
        csv, latex = folder / f"{stem}.csv", folder / f"{stem}.tex"
        write_csv(csv, *self.plain())
        write_text(latex, self.latex())
        return [csv, latex]


def show(value: Any, style: Style) -> str:
    if isinstance(value, Spread):
        shown = show(value.mean, style)
        return shown if value.std is None else f"{shown.rstrip('%')} ± {show(value.std, style)}"
    if style == "cost" and value is not None:
        return shown_cost(value, 4)
    return "–" if value is None else _FORMATS[style].format(value)
