"""Writes the HTML page, and the display of a plan in a notebook."""

from collections.abc import Sequence

import jinja2
from markupsafe import Markup

from schedopt.report import account, tables
from schedopt.report.account import PlanFacts, printable
from schedopt.report.chart import memory_chart
from schedopt.report.frontier_chart import frontier_chart
from schedopt.report.panel import Panel, before_and_after
from schedopt.report.profile import Profile, predicted_bars, profile_bars
from schedopt.results.comparison import Row
from schedopt.units import format_bytes, format_seconds


def _as_text(value: object) -> object:
    if isinstance(value, Markup) or not isinstance(value, str):
        return value
    return "\n".join(map(printable, value.split("\n")))


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("schedopt.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=_as_text,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(bytes=format_bytes, seconds=format_seconds)
_TEMPLATES.globals.update(account=account, tables=tables)


def page_html(
    title: str,
    panels: Sequence[Panel],
    limit: int | None = None,
    frontier: Sequence[PlanFacts] = (),
    comparisons: Sequence[Sequence[Row]] = (),
    profile: Profile | None = None,
) -> str:
    """Returns a page that needs no other file. `comparisons` holds the rows of each size."""
    times = [bars for panel in panels if panel.plan for bars in predicted_bars(panel.plan, panel.name)]
    times = profile_bars(profile) if profile else list({bars.title: bars for bars in times}.values())
    return _TEMPLATES.get_template("page.html").render(
        times=times,
        longest=max((seconds for bars in times for seconds in bars.seconds.values()), default=0) or 1,
        findings=profile.findings if profile else (),
        title=title,
        panels=panels,
        planned=[panel for panel in panels if panel.plan],
        limit=limit,
        chart=Markup(memory_chart(panels, limit, every_name=True).svg()),
        frontier=frontier,
        frontier_chart=Markup(frontier_chart(frontier, limit).svg()) if frontier else "",
        comparisons=comparisons,
    )


def notebook_html(plan: PlanFacts) -> str:
    """Returns a fragment with no script, and no style that reaches outside it."""
    chart = memory_chart(
        before_and_after(plan, "every Func at root" if plan.before_is_root else "before"), plan.memory_limit
    )
    return _TEMPLATES.get_template("notebook.html").render(plan=plan, chart=Markup(chart.svg()))
