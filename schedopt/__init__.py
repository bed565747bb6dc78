"""schedopt makes a Halide pipeline run in less memory, with the same result, and shows why."""

import importlib
from typing import TYPE_CHECKING, Any

from schedopt.errors import (
    MemoryLimitError,
    PipelineError,
    RunError,
    SchedoptError,
    SchedoptWarning,
    ScheduleError,
    UsageError,
)

if TYPE_CHECKING:
    from schedopt.api.analyze import analyze
    from schedopt.api.best_order import best_order
    from schedopt.api.frontier import frontier
    from schedopt.api.in_place import optimize_in_place
    from schedopt.api.measure import measure
    from schedopt.api.optimize import optimize_schedule
    from schedopt.api.plan import Plan
    from schedopt.api.profile import profile
    from schedopt.api.schedule import Schedule
    from schedopt.api.stream import stream, to_dask
    from schedopt.api.targets import runnable_target
    from schedopt.api.tune import tune
    from schedopt.arrays.formats import create_array, open_array
    from schedopt.calling.function import Function
    from schedopt.calling.saved import load
    from schedopt.compiling.compile import compile
    from schedopt.plugin import plugin_path
    from schedopt.results.footprint import Footprint
    from schedopt.results.measurement import Measurement

__version__ = "0.1.0"

# Each name is loaded on first use, so that `schedopt --help` stays quick and best_order works without halide.
_HOMES = {
    "Footprint": "results.footprint",
    "Function": "calling.function",
    "Measurement": "results.measurement",
    "Plan": "api.plan",
    "Schedule": "api.schedule",
    "analyze": "api.analyze",
    "best_order": "api.best_order",
    "create_array": "arrays.formats",
    "compile": "compiling.compile",
    "frontier": "api.frontier",
    "load": "calling.saved",
    "measure": "api.measure",
    "open_array": "arrays.formats",
    "optimize_in_place": "api.in_place",
    "optimize_schedule": "api.optimize",
    "plugin_path": "plugin",
    "profile": "api.profile",
    "runnable_target": "api.targets",
    "stream": "api.stream",
    "to_dask": "api.stream",
    "tune": "api.tune",
}

__all__ = [
    "Footprint",
    "Function",
    "Measurement",
    "MemoryLimitError",
    "PipelineError",
    "Plan",
    "RunError",
    "SchedoptError",
    "SchedoptWarning",
    "Schedule",
    "ScheduleError",
    "UsageError",
    "analyze",
    "best_order",
    "compile",
    "create_array",
    "frontier",
    "load",
    "measure",
    "open_array",
    "optimize_in_place",
    "optimize_schedule",
    "plugin_path",
    "profile",
    "runnable_target",
    "stream",
    "to_dask",
    "tune",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'schedopt' has no attribute {name!r}")
    return getattr(importlib.import_module(f"schedopt.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
