"""The memory chart: for each schedule, the curve of live bytes over one bar for each buffer's lifetime."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Polygon, Rectangle
from matplotlib.ticker import MaxNLocator

from schedopt.report.account import change, printable, setting
from schedopt.report.drawing import ALARM, INK, MUTED, Drawing, count_in_bytes, styled
from schedopt.report.panel import Panel
from schedopt.results.footprint import Lifetime
from schedopt.units import format_bytes

_PALETTE = LinearSegmentedColormap.from_list("", ["#6f9ff0", "#52c3c9", "#8fd07a", "#f4cd5a", "#f5966b", "#d98ad0"])
# These lengths are in inches.
_WIDTH, _LEFT, _RIGHT = 11.5, 0.75, 0.2
_HEADING, _CURVE, _GAP, _FOOT = 0.68, 2.1, 0.12, 0.55
_ROW, _THIN_ROWS = 0.14, 0.9
_LETTER = 0.058  # the mean width of a letter in a label
_NAMED, _ALL_NAMED = 12, 30  # With more than _ALL_NAMED bars, only the largest _NAMED get a name.
_BACKED = {"fc": "white", "ec": "none", "pad": 1, "alpha": 0.9}
_LABEL: dict[str, Any] = {"fontsize": 7.5, "va": "center", "clip_on": True}


@styled()
def memory_chart(panels: Sequence[Panel], limit: int | None = None, *, every_name: bool = False) -> Drawing:
    """Draws the panels two abreast. Of many buffers only the largest are named, unless `every_name` is set."""
    chart = _Chart(panels, limit, every_name)
    for index, panel in enumerate(panels):
        chart.add(index, panel)
    return Drawing(chart.figure, chart.tips)


class _Chart:
    """A figure being drawn, with the scales and colours that its panels share."""

    def __init__(self, panels: Sequence[Panel], limit: int | None, every_name: bool) -> None:
        self.first, self.limit = panels[0], limit
        self.steps = max(len(panel.footprint.steps) for panel in panels)
        highest = max(1, *(panel.footprint.peak_bytes for panel in panels), *(max(panel.live) for panel in panels))
        # A limit far above every curve would flatten them.
        self.top = 1.14 * (max(highest, limit) if limit is not None and limit <= 4 * highest else highest)
        self.colours, self.every_name = _colours(panels), every_name
        self.columns = min(2, len(panels))
        self.width = _WIDTH / self.columns - _LEFT - _RIGHT
        self.bars_height = max(6 * _ROW, *(sum(self._row_heights(panel)) for panel in panels))
        self.height = _HEADING + _CURVE + _GAP + self.bars_height + _FOOT
        self.figure = Figure((_WIDTH, self.height * math.ceil(len(panels) / self.columns)))
        self.tips: dict[str, str] = {}

    def add(self, index: int, panel: Panel) -> None:
        row, column = divmod(index, self.columns)
        left, top = column * _WIDTH / self.columns + _LEFT, row * self.height + _HEADING
        curve = self._axes(left, top, _CURVE)
        bars = self._axes(left, top + _CURVE + _GAP, self.bars_height)
        self._heading(curve, panel)
        self._bands(curve, panel)
        self._curve(curve, panel)
        self._bars(bars, panel)
        if self.limit is not None:
            self._limit(curve, self.limit, panel)

    def _axes(self, left: float, top: float, height: float) -> Axes:
        total = self.figure.get_figheight()
        axes = self.figure.add_axes((left / _WIDTH, 1 - (top + height) / total, self.width / _WIDTH, height / total))
        axes.set(xlim=(0, self.steps), xticks=[], yticks=[])
        return axes

    def _tip(self, text: str) -> str:
        gid = f"tip{len(self.tips)}"
        self.tips[gid] = text
        return gid

    def _heading(self, axes: Axes, panel: Panel) -> None:
        footprint, base = panel.footprint, self.first.footprint
        facts = [f"Predicted live bytes {_short(setting(footprint), 42)}"]
        if panel.measured and panel.measured.peak_bytes is not None:
            facts.append(f"measured peak {format_bytes(panel.measured.peak_bytes)}")
        saving = "" if panel is self.first else f" ({change(base.peak_bytes, footprint.peak_bytes)})"
        title = f"{_short(panel.name, 26)}: {format_bytes(footprint.peak_bytes)}{saving}"
        axes.text(0, 1.14, title, transform=axes.transAxes, fontsize=12, fontweight="bold")
        axes.text(0, 1.04, "; ".join(facts), transform=axes.transAxes, color=MUTED)

    def _bands(self, axes: Axes, panel: Panel) -> None:
        """Fills the area under the curve with one band for each buffer."""
        floor = np.zeros(self.steps)
        for life in sorted(panel.buffers, key=lambda life: (-life.end, life.start)):
            below = floor[life.start : life.end + 1]
            edges, levels = _runs(below, life.start)
            xs, ys = np.repeat(edges, 2)[1:-1], np.repeat(levels, 2)
            outline = np.column_stack([[*xs, *xs[::-1]], [*ys, *(ys[::-1] + life.bytes)]])
            height = life.bytes / self.top * _CURVE
            style: dict[str, Any] = {"fc": self.colours[life.name], "ec": "white", "lw": min(0.5, 12 * height)}
            axes.add_artist(Polygon(outline, gid=self._tip(panel.describe(life)), **style))
            widest = int(np.diff(edges).argmax())
            room = (edges[widest + 1] - edges[widest]) / self.steps * self.width
            if height > 0.8 * _ROW and room > (len(name := _short(life.name, 32)) + 1) * _LETTER:
                centre = (edges[widest] + edges[widest + 1]) / 2, levels[widest] + life.bytes / 2
                axes.text(*centre, name, ha="center", gid=self._tip(panel.describe(life)), **_LABEL)
            below += life.bytes

    def _curve(self, axes: Axes, panel: Panel) -> None:
        edges, levels = _runs(np.array(panel.live), 0)
        axes.stairs(levels, edges, color=INK, lw=1, baseline=None, zorder=3)
        axes.set(xlim=(0, self.steps), ylim=(0, self.top))
        count_in_bytes(axes.yaxis, self.top)
        axes.grid(axis="y")
        peak, x = panel.footprint.peak_bytes, panel.peak_step + 0.5
        tip = f"peak {format_bytes(peak)}\nwhile computing {printable(panel.footprint.steps[panel.peak_step])}"
        axes.plot(x, peak, "o", ms=5, color=INK, mec="white", zorder=5, clip_on=False, gid=self._tip(tip))
        side = "left" if x < 0.12 * self.steps else "right" if x > 0.88 * self.steps else "center"
        label = f"peak {format_bytes(peak)}"
        axes.annotate(label, (x, peak), (0, 6), textcoords="offset points", ha=side, bbox=_BACKED, zorder=6)

    def _limit(self, axes: Axes, limit: int, panel: Panel) -> None:
        text = f"limit {format_bytes(limit)}"
        if limit < self.top:
            axes.axhline(limit, color=ALARM, lw=1, ls=(0, (4, 2)), zorder=4)
        else:
            text += ", far above"
        x, side = (0.005, "left") if panel.peak_step > self.steps / 2 else (0.995, "right")
        y = min(limit / self.top + 0.03, 0.94)
        axes.text(x, y, text, transform=axes.transAxes, ha=side, color=ALARM, bbox=_BACKED, zorder=5)

    def _bars(self, axes: Axes, panel: Panel) -> None:
        axes.set(ylim=(self.bars_height + 0.04, 0), xlabel="Funcs computed")
        axes.set_ylabel("lifetimes (bold: at the peak)" if self.bars_height > 1.6 else "lifetimes")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
        if not panel.buffers:
            axes.text(0.5, 0.5, "no intermediate buffers", transform=axes.transAxes, ha="center", color=MUTED)
            return
        axes.axvline(panel.peak_step + 0.5, color=MUTED, lw=0.6, ls=":", zorder=0)
        top = 0.0
        for life, height in zip(panel.buffers, self._row_heights(panel), strict=True):
            corner, length = (life.start, top + 0.1 * height), life.end + 1 - life.start
            style: dict[str, Any] = {"color": self.colours[life.name], "lw": 0.3}
            axes.add_artist(Rectangle(corner, length, 0.8 * height, gid=self._tip(panel.describe(life)), **style))
            if height == _ROW:
                self._name_bar(axes, top + 0.55 * height, life, panel)
            top += height

    def _row_heights(self, panel: Panel) -> list[float]:
        buffers = panel.buffers
        if self.every_name or len(buffers) <= _ALL_NAMED:
            return [_ROW] * len(buffers)
        largest = set(sorted(buffers, key=lambda life: (-life.bytes, life.name not in panel.at_peak))[:_NAMED])
        return [_ROW if life in largest else _THIN_ROWS / (len(buffers) - _NAMED) for life in buffers]

    def _name_bar(self, axes: Axes, y: float, life: Lifetime, panel: Panel) -> None:
        """Writes the name before the bar if there is room, else after it, else on it."""
        letter = _LETTER / self.width * self.steps
        text = f"{_short(life.name, 32)} · {format_bytes(life.bytes)}"
        needed = (len(text) + 2) * letter
        if life.start > needed:
            x, side = life.start - letter, "right"
        else:
            x, side = (life.end + 1 if self.steps - life.end > needed else life.start) + letter, "left"
        weight = "bold" if life.name in panel.at_peak else "normal"
        axes.text(x, y, text, ha=side, fontweight=weight, gid=self._tip(panel.describe(life)), **_LABEL)


def _colours(panels: Sequence[Panel]) -> dict[str, Any]:
    """Gives each buffer a colour along the palette. Larger buffers take more of it, so that they stand apart."""
    sizes = {life.name: life.bytes for panel in panels for life in panel.buffers}
    shares = np.array(list(sizes.values()), float) ** 0.7
    return dict(zip(sizes, _PALETTE((shares.cumsum() - shares / 2) / max(1, shares.sum())), strict=True))


def _runs(values: np.ndarray, start: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the edges and the values of the runs of equal values."""
    starts = np.flatnonzero(np.diff(values, prepend=-1))
    return start + np.append(starts, len(values)), values[starts]


def _short(name: str, most: int) -> str:
    """Shortens a name in the middle, since related names often differ only in their last letters."""
    name = printable(name)
    return name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}"
