"""A profile, and its forms as a table, as plain data and as the bars of the page."""

import io
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import NamedTuple

from rich.console import Console, Group, RenderableType
from rich.text import Text

from schedopt.report.account import PlanFacts, setting
from schedopt.report.data import Data, case_data
from schedopt.report.tables import table
from schedopt.results.footprint import Footprint
from schedopt.results.measurement import Measurement
from schedopt.results.profile import Finding, FuncProfile
from schedopt.units import format_bytes, format_seconds

_HEADINGS = ("Func", "time", "share", "predicted time", "peak", "predicted peak", "mallocs")
_TEXT_WIDTH = 160


@dataclass(frozen=True)
class Profile:
    """The seconds of the Funcs and of the overheads add up to those of a run without the profiler."""

    funcs: tuple[FuncProfile, ...]  # the slowest first
    overheads: dict[str, float]  # seconds that belong to no Func
    findings: tuple[Finding, ...]
    measured: Measurement
    predicted: Footprint

    @property
    def seconds(self) -> float:
        return self.measured.seconds

    def __str__(self) -> str:
        text = io.StringIO()
        Console(file=text, width=_TEXT_WIDTH, color_system=None, force_jupyter=False).print(profile_table(self))
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines())

    def __repr__(self) -> str:
        return f"<Profile: {len(self.funcs)} Funcs in {format_seconds(self.seconds)}>"


class TimeBars(NamedTuple):
    """One list of bars on the page."""

    title: str
    seconds: Mapping[str, float]  # by Func

    @property
    def slowest_first(self) -> list[tuple[str, float]]:
        return sorted(self.seconds.items(), key=lambda item: -item[1])


def predicted_bars(plan: PlanFacts, name: str) -> list[TimeBars]:
    before = "every Func stored whole" if plan.time.before_is_root else "as written"
    return [TimeBars(f"{before}, predicted", plan.time.before), TimeBars(f"{name}, predicted", plan.time.after)]


def profile_bars(profile: Profile) -> list[TimeBars]:
    return [
        TimeBars("measured", {func.name: func.seconds for func in profile.funcs} | profile.overheads),
        TimeBars("predicted", {func.name: func.predicted_seconds for func in profile.funcs}),
    ]


def profile_table(profile: Profile) -> RenderableType:
    def time(seconds: float) -> tuple[str, str]:
        return format_seconds(seconds), f"{seconds / profile.seconds:.0%}"

    rows = [
        (
            func.name,
            *time(func.seconds),
            format_seconds(func.predicted_seconds),
            *(format_bytes(size) if size else "" for size in (func.peak_bytes, func.predicted_bytes)),
            f"{func.allocations:,}" if func.allocations else "",
        )
        for func in profile.funcs
    ]
    overheads = [(f"({name})", *time(seconds)) for name, seconds in profile.overheads.items()]
    findings = [str(finding) for finding in profile.findings] or ["Nothing is plainly wrong."]
    return Group(
        Text(f"A run {setting(profile.predicted)}: {profile.measured}.\n"),
        table(_HEADINGS, [*rows, *overheads], right=range(1, len(_HEADINGS))),
        Text("\n".join(["", *findings])),
    )


def profile_data(profile: Profile) -> Data:
    return {
        "seconds": profile.seconds,
        "peak_bytes": profile.measured.peak_bytes,
        "case": case_data(profile.predicted.case),
        "funcs": [asdict(func) for func in profile.funcs],
        "overheads": profile.overheads,
        "findings": [asdict(finding) for finding in profile.findings],
    }
