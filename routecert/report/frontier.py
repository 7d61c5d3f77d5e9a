"""A plan's predicted frontier, as a table and a plot."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any

from routecert.cases import PolicyRecord
from routecert.costs import shown

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

_MOST_CLASSES = 4  # in a printed table or a plot


@dataclass(frozen=True, repr=False)
class Frontier:
    """What other aims are expected to bring. Unless it is a preview's, it is rough away from the chosen plan.

    Attributes:
        points: Pairs of a mean cost and an answered share, the cheapest first.
        chosen: The pair of this plan.
        rows: For each point, those two, the best fixed subset within its cost, and each class's fate.
    """

    points: Sequence[tuple[float, float]]
    chosen: tuple[float, float]
    rows: Sequence[Mapping[str, Any]]

    @classmethod
    def of(cls, policy: PolicyRecord) -> "Frontier":
        assert policy.forecast is not None
        rule, (cost, answered) = policy.settings["rule"], policy.forecast
        points = [(own[0], own[1]) for own in rule["frontier"] or [policy.forecast]]
        rows = [
            {"mean_cost": point[0], "answered": point[1]}
            | ({"best_subset": own["subset"], "subset_answered": own["subset_answered"]} if own else {})
            | {
                f"{fate} {name}": own[fate][name]
                for name in own.get("missed", ())
                for fate in ("missed", "declined")
            }
            for point, own in zip(points, rule.get("points") or [{}] * len(points), strict=True)
        ]
        return cls(points, (cost, answered), rows)

    @property
    def table(self) -> "pandas.DataFrame":
        import pandas

        return pandas.DataFrame(self.rows)

    def cells(self) -> list[list[str]]:
        """A header, and a row for each point."""
        names = self._shown()
        lines = [["", *(name if " " in name else name.replace("_", " ") for name in names)]]
        for point, row in zip(self.points, self.rows, strict=True):
            lines.append(
                ["this plan" * (point == self.chosen), *(_cell(name, row.get(name)) for name in names)]
            )
        return lines

    def plot(self) -> "Figure":
        from routecert.report.drawing import BLUE, GREY, RED, SERIES, house_style, new_figure, percent

        table, by_class = self.table, [name for name in self._shown() if " " in name]
        with house_style():
            figure = new_figure(4.4 if by_class else 2.4)
            top, *below = figure.subplots(1 + bool(by_class), sharex=True, squeeze=False)[:, 0]
            top.plot(table.mean_cost, table.answered, color=BLUE, marker="o", label="the plan")
            if "subset_answered" in table:
                top.plot(
                    table.mean_cost,
                    table.subset_answered.astype(float),
                    "s--",
                    color=GREY,
                    label="best fixed subset",
                )
            top.plot(*self.chosen, "o", color=RED, markersize=9, label="this plan")
            top.set(ylabel="Answered", title="Predicted frontier", ylim=(0, 1.05))
            for number, name in enumerate(by_class):
                below[0].plot(
                    table.mean_cost, table[name], "-:"[number % 2], color=SERIES[number // 2], label=name
                )
                below[0].set(ylabel="Of each true class")
            for axes in (top, *below):
                axes.yaxis.set_major_formatter(percent)
                axes.legend()
            figure.axes[-1].set(xlabel="Mean cost")
        return figure

    def __repr__(self) -> str:
        cells = self.cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        return "\n".join("  ".join(map(str.rjust, line, widths)) for line in cells)

    def _repr_html_(self) -> str:
        from routecert.report.drawing import house_style, inline_svg

        rows = (
            "".join(
                f"<{'td' if number else 'th'}>{escape(cell)}</{'td' if number else 'th'}>" for cell in line
            )
            for number, line in enumerate(self.cells())
        )
        with house_style():
            return f"{inline_svg(self.plot())}<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"

    def _shown(self) -> list[str]:
        """Of many classes, none."""
        names = list(self.rows[0])
        return names if len(names) <= 4 + 2 * _MOST_CLASSES else names[:4]


def _cell(name: str, value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or "-"
    return shown(value) if name == "mean_cost" else f"{value:.1%}"
