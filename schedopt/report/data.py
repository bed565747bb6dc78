"""Turns results into the plain data that --json prints."""

from dataclasses import asdict
from typing import Any

from schedopt.ir.arena import Arena
from schedopt.ir.case import Case, extents
from schedopt.report.account import PlanFacts
from schedopt.results.comparison import Row
from schedopt.results.footprint import Footprint
from schedopt.results.measurement import Measurement
from schedopt.results.tuning import Tuning

Data = dict[str, Any]


def case_data(case: Case) -> Data:
    return {
        "outputs": {name: extents(box) for name, box in case.outputs.items()},
        "inputs": {name: extents(box) for name, box in case.inputs.items()},
        "params": dict(case.params),
        "threads": case.threads,
    }


def totals_data(footprint: Footprint) -> Data:
    fields = ("peak_bytes", "heap_bytes", "stack_bytes", "device_bytes", "reuse_distance", "work")
    return {
        "kind": "predicted",
        **{field: getattr(footprint, field) for field in fields},
        "case": case_data(footprint.case),
    }


def footprint_data(footprint: Footprint) -> Data:
    return {
        **totals_data(footprint),
        "steps": footprint.steps,
        "lifetimes": [asdict(life) for life in footprint.lifetimes],
        "live_at_peak": [allocation._asdict() for allocation in footprint.live_at_peak],
        "levels": [asdict(level) for level in footprint.levels],
    }


def arena_data(arena: Arena | str) -> Data:
    """Returns the keys that describe an arena, or that say why there can be none."""
    if isinstance(arena, str):
        return {"arena_bytes": None, "arena": None, "arena_obstacle": arena}
    fields = ("bytes", "alignment", "lower_bound", "stack_bytes", "threads", "notes")
    layout = {field: getattr(arena, field) for field in fields} | {"buffers": list(map(asdict, arena.buffers))}
    return {"arena_bytes": arena.bytes, "arena": layout, "arena_obstacle": None}


def plan_data(plan: PlanFacts) -> Data:
    return {
        "before": footprint_data(plan.before),
        "after": footprint_data(plan.after),
        "time_ratio": plan.time_ratio,
        "predicted_seconds": asdict(plan.time),
        "lower_bound": plan.lower_bound,
        "optimal": plan.optimal,
        "memory_limit": plan.memory_limit,
        "moves": plan.moves,
        "in_place": plan.in_place,
        "schedule": str(plan.schedule),
        "notes": plan.notes,
        "stored": [asdict(item) for item in plan.stored],
        "recomputed": [asdict(item) for item in plan.recomputed],
        "inlined": [asdict(item) for item in plan.inlined],
        "cases": [{**asdict(item), "case": case_data(item.case), "regret": item.regret} for item in plan.cases],
        "flips": [{end: case_data(getattr(flip, end)) for end in ("first", "second", "at")} for flip in plan.flips],
        **arena_data(plan.arena_or_obstacle),
    }


def measured_data(measured: Measurement) -> Data:
    return asdict(measured) | {name: getattr(measured, name) for name in ("seconds", "spread", "peak_is_measured")}


def tuning_data(tuning: Tuning) -> Data:
    times = {"before": measured_data(tuning.before), "after": measured_data(tuning.after)}
    return asdict(tuning) | times | {"speedup": tuning.speedup}


def row_data(row: Row) -> Data:
    return {
        "schedule": row.name,
        "predicted": row.predicted and totals_data(row.predicted),
        "measured": row.measured and measured_data(row.measured),
        "outputs": row.match and row.match.verdict,
        "largest_difference": row.match and min(row.match.largest_difference, 1e308),
        "relative_difference": row.match and min(row.match.relative_difference, 1e308),
        "schedule_seconds": row.schedule_seconds,
        "error": row.error,
    }
