"""The look that all charts share, and their way into the page."""

import io
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec

import matplotlib.style
from matplotlib.figure import Figure

from .source import UnreadableError

P = ParamSpec("P")

RED = "#c62828"
AMBER = "#b26a00"
GREY = "#8a94a0"
BLUE = "#1f66ad"
# No red, which means a failure.
SERIES = [BLUE, "#e08a00", "#1b8a6b", "#8a56b8", "#56a8d8", "#7a5c3e", "#55606c", "#cc79a7"]

_STYLE: dict[str, Any] = {
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.family": "sans-serif",
    "font.size": 9,
    "grid.color": "#e8ebef",
    "legend.frameon": False,
    "lines.markersize": 4,
    "svg.fonttype": "none",
    "svg.hashsalt": "lockstep",
    "text.parse_math": False,  # a name may hold dollar signs
}


def new_figure(height: float) -> Figure:
    return Figure(figsize=(7, height), layout="constrained")


def colour(index: int) -> str:
    return SERIES[index % len(SERIES)]


def as_svg(draw: Callable[P, Figure]) -> Callable[P, str]:
    """Draws in our style, whatever the user's matplotlibrc says."""

    @wraps(draw)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> str:
        text = io.StringIO()
        with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
            # The browser has the glyphs that Matplotlib's font lacks.
            warnings.simplefilter("ignore")
            try:
                draw(*args, **kwargs).savefig(
                    text,
                    format="svg",
                    metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")),
                )
            except (ArithmeticError, ValueError) as error:
                raise UnreadableError(f"its numbers cannot be drawn: {error}") from error
        svg = text.getvalue()
        return svg[svg.index("<svg") :]

    return wrapper
