"""The look of every figure, and its two outputs: a PDF for a paper and SVG for the page."""

import io
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from seqknobs.files.writing import atomic

if TYPE_CHECKING:
    from matplotlib.figure import Figure

INK, GREY = "#1c1f23", "#8a9099"
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
"""Okabe and Ito's palette, which colour-blind readers can tell apart."""
TEXT_WIDTH = 6.9
"""Inches across a two-column paper."""

_STYLE: dict[str, Any] = {
    "font.size": 7.5,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "text.parse_math": False,
    "text.color": INK,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-4, 5),
    "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
    "grid.color": "#eceef1",
    "grid.linewidth": 0.6,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "legend.frameon": False,
    "legend.fontsize": 7,
    "lines.linewidth": 1.2,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "svg.fonttype": "none",
}


def write_figure(draw: "Callable[[Figure], None]", folder: Path, name: str) -> Markup:
    """Has `draw` size and fill a new figure, writes it as NAME.pdf, and returns it as SVG for the page."""
    from matplotlib import style
    from matplotlib.figure import Figure

    # Starting from the defaults keeps a user's matplotlibrc, with usetex perhaps, out of it.
    with style.context(_STYLE | {"svg.hashsalt": name}, after_reset=True), warnings.catch_warnings():
        # The browser draws the page's text with its own fonts; only the PDF shows a box for such a glyph.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figure = Figure()
        draw(figure)
        with atomic(folder / f"{name}.pdf") as path:
            figure.savefig(path, metadata={"CreationDate": None})
        svg = io.StringIO()
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return Markup("<svg" + svg.getvalue().partition("<svg")[2])


def text_width(text: str, size: float) -> float:
    """In points, as is `size`."""
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    return text_to_path.get_text_width_height_descent(text, FontProperties(size=size), ismath=False)[0]
