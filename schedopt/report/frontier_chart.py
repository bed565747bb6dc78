"""The frontier as a chart: what a lower peak costs in time and in reuse distance."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from schedopt.report.account import PlanFacts
from schedopt.report.drawing import ALARM, INK, MUTED, Drawing, count_in_bytes, styled
from schedopt.units import format_bytes

_ACCENT = "#3b74d9"


@styled()
def frontier_chart(plans: Sequence[PlanFacts], limit: int | None) -> Drawing:
    """Plots each plan's time and reuse distance against its peak. Plans are numbered from 1, as in the table."""
    before = plans[0].before
    figure = Figure((11.5, 2.7))
    time, reuse = figure.subplots(1, 2, gridspec_kw={"left": 0.065, "right": 0.98, "bottom": 0.17, "top": 0.86})
    peaks = [before.peak_bytes, *(plan.after.peak_bytes for plan in plans)]
    # With no schedule, the earlier peak is that of every Func at root and the earlier time is not, so it has no point.
    first = int(plans[0].before_is_root)
    times = [1.0, *(plan.time_ratio for plan in plans)]
    distances = [before.reuse_distance, *(plan.after.reuse_distance for plan in plans)]
    tips = {
        f"tip{number}": f"{f'plan {number}' if number else 'before'}\npredicted peak {format_bytes(peak)}\n"
        f"{times[number]:.3g}x the time\nreuse distance {format_bytes(distances[number])}"
        for number, peak in enumerate(peaks)
    }
    right = 1.1 * max(1, *peaks[first:])
    for axes, costs, title in ((time, times, "Predicted time, as a multiple"), (reuse, distances, "Reuse distance")):
        axes.set(xlim=(0, right), ylim=(0, 1.25 * max(costs[first:]) or 1), xlabel="predicted peak")
        axes.set_title(title, loc="left", fontweight="bold", fontsize=10)
        axes.grid(axis="y")
        count_in_bytes(axes.xaxis, right)
        if limit is not None and limit < right:
            axes.axvline(limit, color=ALARM, lw=1, ls=(0, (4, 2)))
            axes.annotate("limit", (limit, 0), (4, 4), textcoords="offset points", color=ALARM)
        for number, point in list(enumerate(zip(peaks, costs, strict=True)))[first:]:
            marker, colour, name, rise = ("o", _ACCENT, str(number), 6) if number else ("s", MUTED, "before", -13)
            axes.plot(*point, marker, color=colour, mec="white", ms=7, clip_on=False, gid=f"tip{number}")
            axes.annotate(name, point, (0, rise), textcoords="offset points", ha="center", color=INK, fontsize=8)
    count_in_bytes(reuse.yaxis, reuse.get_ylim()[1])
    return Drawing(figure, tips)
