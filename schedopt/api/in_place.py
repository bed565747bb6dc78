"""Schedules a pipeline itself, as a generator's generate() must."""

from typing import Any

from schedopt.api.optimize import optimize_schedule
from schedopt.api.plan import Plan
from schedopt.bridge.loading.generators import pipeline_of, target_of
from schedopt.bridge.scheduling.apply import apply_in_place, forget_compiled_code
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.errors import UsageError
from schedopt.recursion import deep


@deep
def optimize_in_place(pipeline: object, *args: Any, **options: Any) -> Plan:
    """Takes the options of optimize_schedule, and applies the plan to `pipeline`. A generator supplies its target."""
    live = pipeline_of(pipeline)
    if len(args) < 3 and options.get("target") is None:
        options["target"] = target_of(pipeline)
    if options.pop("replace_schedule", "never") != "never":
        raise UsageError("Halide cannot undo a schedule in place; use optimize_schedule, or leave the schedule out")
    snapshot = Snapshot.of(live)
    plan = optimize_schedule(snapshot, *args, **options, replace_schedule="never")
    apply_in_place(live, snapshot.graph, plan.schedule.directives)
    forget_compiled_code(pipeline)
    return plan
