"""Plots in the page's style, as SVG whose text the browser draws, so that any script shows.

    with new_figure() as figure:
        axes = figure.subplots()
        axes.plot(steps, losses, color=colour(0))
        return plot(figure, "Loss by step", legend=[Key(domain, colour(0))])

Users' names belong in `legend`, which is part of the page. Pass one through `label` to draw it inside a plot.
"""

import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import matplotlib.style
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from dgdeploy.reports.blocks import Key, Plot, data_uri
from dgdeploy.tables import printable

INK, MUTED, FAINT, RULE = "#1b2430", "#586374", "#aab2bf", "#e3e7ed"
ACCENT, ALERT = "#2563b0", "#c0392b"
COLOURS = (ACCENT, "#e08a00", "#15936b", "#c9447f", "#7a5cc7", "#3fb1d9", "#8c5a33", "#9aa81f", INK, "#f0705a")
MARKERS = {"o": "●", "^": "▲", "s": "■", "D": "◆"}  # matplotlib's name -> the legend's symbol
NARROW, WIDE = 5.4, 11.0  # inches, which fill half and all of the page
RASTER_DPI = 130  # for images, and for artists drawn with rasterized=True

STYLE: dict[str, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "dgdeploy",  # the same plot gives the same bytes
    "text.parse_math": False,
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "text.color": INK,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.edgecolor": FAINT,
    "axes.labelcolor": MUTED,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": RULE,
    "xtick.color": FAINT,
    "ytick.color": FAINT,
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": MUTED,
    "lines.linewidth": 1.8,
    "lines.markersize": 4,
    "legend.frameon": False,
}


@contextmanager
def new_figure(*, wide: bool = False, height: float = 3.4) -> Iterator[Figure]:
    """Draw, and call `plot`, inside the block: the style holds only there, whatever the user's own settings are."""
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")  # only measured
        yield Figure((WIDE if wide else NARROW, height), layout="constrained")


def plot(figure: Figure, description: str, *, caption: str = "", legend: Sequence[Key] = ()) -> Plot:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", dpi=RASTER_DPI, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    uri = data_uri(svg.getvalue(), "image/svg+xml")
    return Plot(uri, description, caption, legend, wide=figure.get_figwidth() > NARROW)


def wide_plot(draw: Callable[[bool], Plot]) -> Plot:
    """`draw(wide)` is called for the page's full width, and again for a phone's."""
    return replace(draw(True), phone_uri=draw(False).uri)


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def marker(index: int) -> str:
    """With `colour`, it tells 40 series apart."""
    return list(MARKERS)[index // len(COLOURS) % len(MARKERS)]


def key(name: str, index: int) -> Key:
    """The legend's entry for a series drawn with `colour(index)` and `marker(index)`."""
    return Key(name, colour(index), MARKERS[marker(index)])


def label(name: str, most: int = 28) -> str:
    """A user's name, safe to draw, and with its middle left out if it is long."""
    text = printable(name)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"


def percent_ticks(*axes: Axis) -> None:
    for axis in axes:
        axis.set_major_formatter(lambda share, _: f"{round(100 * share, 4) + 0:g}%")


def log_ticks(axis: Axis) -> None:
    """Call it after setting a log scale, whose own labels are mathtext."""
    low, high = sorted(axis.get_view_interval())
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 200 * low else (1,)))
    axis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axis.set_minor_formatter(NullFormatter())
