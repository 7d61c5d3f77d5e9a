"""A plan in a few lines, which approximate it."""

from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from textwrap import wrap

from routecert.store.formats import Stored
from routecert.task import EMPTY_PATTERN

_WIDTH, _LINE, _GUTTER, _LETTERS = 420, 17, 44, 48
_BOX, _ARROW = 'fill="#f3f7fa" stroke="#aab3bc"', 'fill="none" stroke="#3768a6" stroke-width="1.5"'


@dataclass(frozen=True)
class Order:
    """A case that has the pattern `after` and meets all conditions buys `sources`, and then has `to`.

    Attributes:
        share: Of all held-out cases, those that it applies to.
        agreement: Of those, the share for which the plan does the same. None if there are none.
    """

    after: str
    to: str
    sources: str
    when: tuple[str, ...]
    share: float
    agreement: float | None

    @property
    def action(self) -> str:
        condition = f"when {' and '.join(self.when)}" if self.when else "for everyone"
        is_rough = self.agreement is not None and self.agreement < 1
        return f"order {self.sources} {condition}" + (
            f" (agrees for {self.agreement:.1%})" if is_rough else ""
        )

    def __str__(self) -> str:
        action = self.action
        return (
            f"{action[0].upper()}{action[1:]}."
            if self.after == EMPTY_PATTERN
            else f"With {self.after}: {action}."
        )


@dataclass(frozen=True, repr=False)
class Rules(Stored):
    """They explain the plan. It is the plan that is certified, and not they.

    Attributes:
        agreement: The share of `n_cases` held-out cases for which they give all of the plan's orders.
    """

    orders: tuple[Order, ...]
    agreement: float
    n_cases: int

    def __len__(self) -> int:
        return len(self.orders)

    def __iter__(self) -> Iterator[str]:
        return map(str, self.orders)

    @property
    def closing(self) -> str:
        measured = f"{self.agreement:.1%} of {self.n_cases:,} held-out cases"
        return f"Then answer, or decline if unsure. These rules give the plan's orders for {measured}."

    def __repr__(self) -> str:
        return "\n".join([*self, self.closing])

    def _repr_html_(self) -> str:
        return f"{self.flow_chart()}<p>{escape(self.closing)}</p>"

    def flow_chart(self) -> str:
        """SVG: a box for each pattern, and an arrow from each order to the pattern that it leads to."""
        patterns = dict.fromkeys([order.after for order in self.orders] + [order.to for order in self.orders])
        shapes, y, tops, starts = [], 8, {}, []
        for pattern in sorted(
            patterns or [EMPTY_PATTERN], key=lambda name: (name != EMPTY_PATTERN, name.count("+"))
        ):
            own = [order for order in self.orders if order.after == pattern]
            lines = wrap("A new case" if pattern == EMPTY_PATTERN else f"Has {pattern}", _LETTERS - 8)
            tops[pattern], n_bold = y, len(lines)
            for order in own:
                starts.append((y + _LINE * len(lines) + 13, order))
                lines += wrap(
                    f"{order.action}: {order.share:.0%} of cases", _LETTERS, subsequent_indent="\u2003"
                )
            if all(order.when for order in own):
                lines.append(f"{'otherwise ' * bool(own)}answer or decline")
            height = _LINE * len(lines) + 10
            shapes.append(
                f'<rect x="{_GUTTER}" y="{y}" width="{_WIDTH - _GUTTER - 2}" height="{height}" rx="6" '
                f"{_BOX}/>"
            )
            for number, line in enumerate(lines, 1):
                weight = "bold" if number <= n_bold else "normal"
                place = f'x="{_GUTTER + 10}" y="{y + _LINE * number}"'
                shapes.append(f'<text {place} font-weight="{weight}">{escape(line)}</text>')
            y += height + 14
        for number, (start, order) in enumerate(starts):
            end, bend = tops[order.to] + 13, 5 * number % 25
            shapes.append(
                f'<path d="M{_GUTTER} {start}C{bend} {start} {bend} {end} {_GUTTER - 6} {end}" {_ARROW}/>'
            )
            shapes.append(f'<path d="M{_GUTTER} {end}l-8 -4v8z" fill="#3768a6"/>')
        size = f'viewBox="0 0 {_WIDTH} {y}" style="width:100%;max-width:{_WIDTH}px;height:auto"'
        font = 'font-family="sans-serif" font-size="13" fill="#1c2833"'
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" role="img" aria-label="The plan" {size} '
            f"{font}>{''.join(shapes)}</svg>"
        )
