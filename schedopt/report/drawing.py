"""The style that the charts share, and their conversion to SVG and PNG."""

import io
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from xml.dom import minidom

import matplotlib.style
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from schedopt.units import format_bytes

INK, MUTED, RULE, ALARM = "#1c2430", "#667085", "#e4e7ec", "#c4320a"

_PNG_DPI = 160
_STYLE = {
    "font.size": 9,
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "text.color": INK,
    "text.parse_math": False,  # Halide puts $ in names.
    "axes.edgecolor": MUTED,
    "axes.labelcolor": MUTED,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.axisbelow": True,
    "grid.color": RULE,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "ytick.major.size": 0,
    "svg.fonttype": "none",
    "svg.hashsalt": "schedopt",  # The same chart gives the same bytes.
}


@contextmanager
def styled() -> Iterator[None]:
    """Ignores the user's matplotlib settings, and leaves them as they were."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


@dataclass(frozen=True)
class Drawing:
    """A finished chart, with the text to show when the pointer is over each shape."""

    figure: Figure
    tips: Mapping[str, str]  # by an artist's gid; the first line names the thing

    @styled()
    def png(self) -> bytes:
        file = io.BytesIO()
        self.figure.savefig(file, format="png", dpi=_PNG_DPI)
        return file.getvalue()

    @styled()
    def svg(self) -> str:
        """Returns one <svg> element, for a file or a page. Each tip becomes the <title> of its shape."""
        file = io.BytesIO()
        self.figure.savefig(file, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
        document = minidom.parseString(file.getvalue())
        for group in document.getElementsByTagName("g"):
            tip = self.tips.get(group.getAttribute("id"))
            if group.hasAttribute("id"):
                group.removeAttribute("id")  # It would repeat in a page with several charts.
            if tip:
                title = group.insertBefore(document.createElement("title"), group.firstChild)
                title.appendChild(document.createTextNode(tip))
        for sheet in document.getElementsByTagName("style"):  # It would apply to the whole page.
            sheet.parentNode.removeChild(sheet)  # type: ignore[union-attr]
        return document.getElementsByTagName("svg")[0].toxml()


def count_in_bytes(axis: Axis, top: float) -> None:
    """Gives the axis ticks that are round numbers in the unit that suits `top`."""
    name = format_bytes(top).split()[1]
    unit = 1024 ** "BKMGT".index(name[0])
    ticks = MaxNLocator(5, steps=[1, 2, 2.5, 5, 10], integer=unit == 1).tick_values(0, top / unit)
    shown = [tick for tick in ticks if 0 <= tick * unit <= top]
    axis.set_ticks([tick * unit for tick in shown], [f"{tick:g} {name}" if tick else "0" for tick in shown])
