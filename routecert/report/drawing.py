"""The look of every figure, and its files. A figure is as wide as a phone can still read."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from routecert.store.files import atomic_path

WIDTH = 3.8  # inches
INK, MUTED, PALE = "#1c2833", "#5b6875", "#dce6ef"
TEAL, RED, GREY, AMBER, BLUE = "#14807a", "#c8382f", "#aab3bc", "#e0a030", "#3768a6"
SERIES = (BLUE, AMBER, "#8a5aa8", "#4aa3d0", "#7a9a3a", "#b5651d", "#d070a0", MUTED, TEAL)
_STYLE: dict[str, Any] = {
    "font.size": 8.5,
    "font.sans-serif": ["DejaVu Sans", "Arial"],
    "text.parse_math": False,  # a `$` in a name is a dollar sign
    "text.color": INK,
    "axes.labelcolor": MUTED,
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "axes.axisbelow": True,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "grid.color": "#edf0f3",
    "legend.frameon": False,
    "legend.fontsize": 8,
    "legend.handlelength": 1.5,
    "legend.handletextpad": 0.5,
    "legend.columnspacing": 1.1,
    "svg.fonttype": "none",
    "svg.hashsalt": "routecert",
    "pdf.fonttype": 42,
    "savefig.dpi": 180,
}
_UNDATED: dict[str, dict[str, Any]] = {
    "svg": dict.fromkeys(("Date", "Creator", "Format", "Type")),
    "pdf": {"CreationDate": None},
    "png": {},
}


@contextmanager
def house_style() -> Iterator[None]:
    """Figures must be both built and saved inside this."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the page uses the browser's fonts
        yield


def new_figure(height: float) -> Figure:
    return Figure(figsize=(WIDTH, height), layout="constrained")


def percent(tick: float, _position: float) -> str:
    return f"{round(100 * tick, 8):g}%"


def short(name: str, inches: float) -> str:
    """The name, without as much of its middle as it takes to fit this width at 8 points."""
    shown = name = " ".join(name.split())
    kept, font = min(len(name) // 2, 40), FontProperties(size=8)
    while kept > 1 and text_to_path.get_text_width_height_descent(shown, font, False)[0] > 72 * inches:
        kept -= 1
        shown = f"{name[:kept]}…{name[-kept:]}"
    return shown


def inline_svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata=_UNDATED["svg"])
    figure.set_layout_engine("none")  # it is laid out now, and later saves need not repeat that
    return "<svg" + text.getvalue().partition("<svg")[2]


def save_figure(figure: Figure, path: Path) -> None:
    kind = path.suffix[1:]
    with atomic_path(path) as partial:
        figure.savefig(partial, format=kind, metadata=_UNDATED[kind])
