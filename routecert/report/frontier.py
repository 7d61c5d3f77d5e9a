"""A plan's predicted frontier, for a notebook."""

from collections.abc import Sequence
from dataclasses import dataclass

from routecert.report.drawing import BLUE, RED, house_style, inline_svg, new_figure, percent


@dataclass(frozen=True)
class Frontier:
    """What other aims are expected to answer. Away from the chosen plan it is rough, and tends to be low.

    Attributes:
        points: Pairs of a mean cost and an answered share, the cheapest first.
        chosen: The pair of the certified plan.
    """

    points: Sequence[tuple[float, float]]
    chosen: tuple[float, float]

    def _repr_html_(self) -> str:
        rows = ["<th>mean cost</th><th>answered</th><th></th>"]
        for point in self.points:
            mark = "this plan" if point == self.chosen else ""
            rows.append(f"<td>{point[0]:.3g}</td><td>{point[1]:.1%}</td><td>{mark}</td>")
        with house_style():
            axes = (figure := new_figure(2.4)).subplots()
            axes.plot(*zip(*self.points, strict=True), color=BLUE, marker="o")
            axes.plot(*self.chosen, "o", color=RED, markersize=9, label="this plan")
            axes.set(xlabel="Mean cost", ylabel="Answered", title="Predicted frontier", ylim=(0, 1.05))
            axes.yaxis.set_major_formatter(percent)
            axes.legend()
            return f"{inline_svg(figure)}<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"
