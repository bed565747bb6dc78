"""compile: a pipeline as a function on NumPy arrays."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from schedopt.api.schedule_text import text_of
from schedopt.bridge.environment import MAX_THREADS, default_threads, target_name, threads_for
from schedopt.bridge.serialized.parameters import Settings
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.calling.axes import checked_axes, orders_of
from schedopt.calling.function import Function
from schedopt.compiling.source import PipelineSource, Request
from schedopt.errors import UsageError
from schedopt.ir.constraints import fields_of
from schedopt.problem.options import LAST_RESORT, Options
from schedopt.recursion import deep
from schedopt.sizing.signatures import python_names, signature_of
from schedopt.sizing.sizes import read_cases, read_threads

if TYPE_CHECKING:
    from schedopt.problem.problem import Candidate


@deep
def compile(
    pipeline: object,
    axes: Any = None,
    memory_limit: int | str | None = None,
    *,
    sizes: Any = None,
    params: Any = None,
    target: object = None,
    threads: int | None = None,
    moves: Iterable[str] | None = None,
    locality: float = 0.0,
    effort: float = 1,
    schedule: object = None,
    verify: bool = False,
    cache: str | os.PathLike[str] | bool | None = None,
    reassociate: bool = False,
    replace_schedule: str = LAST_RESORT,
) -> Function:
    """Returns a function that takes the pipeline's inputs and Params, and returns its outputs as NumPy arrays.

    `pipeline` is a Pipeline, a Func, a list of Funcs, or a Plan, whose schedule is then kept. `axes` names the arrays'
    axes by the output's Vars, as in "yxc". It plans for the first call's arrays, or for `sizes`. `params` gives
    defaults. The machine code is kept in `cache`, by default the user's cache folder; False keeps nothing. The other
    options are those of optimize_schedule, and `memory_limit` holds at every size.
    """
    has_own_schedule = True
    if (candidate := getattr(pipeline, "candidate", None)) is not None:
        memory_limit = getattr(pipeline, "memory_limit", None) if memory_limit is None else memory_limit
        moves = () if moves is None and memory_limit is None else moves
        target = candidate.problem.target if target is None else target
        threads = candidate.problem.threads if threads is None else threads
        pipeline, has_own_schedule = candidate.snapshot, candidate.problem.is_author_scheduled
    options = Options(memory_limit, moves, locality, effort, verify, reassociate, replace_schedule)
    snapshot = pipeline if isinstance(pipeline, Snapshot) else Snapshot.of(pipeline)
    graph, hints, target = snapshot.graph, snapshot.hints(), target_name(target)
    if "user_context" in target.split("-"):
        raise UsageError("a function on NumPy arrays has no user_context to pass; leave that out of the target")
    if not isinstance(params, Mapping | None):
        raise UsageError(f"params should map each Param or its name to its default, not be {params!r}")
    names, cases = python_names(graph), read_cases(graph, sizes, params)
    handles = {name: 0 for name, item in graph.inputs.items() if item.type.code == "handle"}
    values = {
        names[name]: value for name, value in (handles | {**hints.values, **cases[0].params}).items() if name in names
    }
    signature = signature_of(graph, hints, names)
    axes = checked_axes(signature, axes, names)
    orders = orders_of(signature, {}, axes)[0]  # A bound Buffer is a default, so it takes the caller's order of axes.
    arrays = {names[name]: array for name, array in snapshot.bound_arrays().items() if name in graph.inputs}
    bound = {name: array.transpose(np.argsort(orders[name])).copy() for name, array in arrays.items()}
    boxes = {names[name]: box for name, box in hints.bound.items() if name in graph.inputs}
    stated = [replace(case, boxes={names[name]: box for name, box in case.boxes.items()}, params={}) for case in cases]
    request = Request(
        data=snapshot.data,
        settings=Settings.of(snapshot.parameters),
        options=options,
        target=target,
        threads=read_threads(threads_for(target, threads), default_threads(), MAX_THREADS),
        keeps_threads=threads is not None or memory_limit is not None,
        has_own_schedule=(has_own_schedule and graph.is_scheduled) or schedule is not None,
        schedule=text_of(schedule),
        sizes=None if sizes is None else stated,
        params=values,
        origins={field: low for field, low in fields_of(boxes).items() if ".min." in field and low},
        axes=axes,
        cache=cache,
    )
    return Function(PipelineSource(request, graph), axes, bound | values, has_limit=memory_limit is not None)


def function_like(candidate: "Candidate", axes: Any, search: Options | None, limit: int | None) -> Function:
    """Returns a function for a candidate's sizes and machine. It keeps that schedule, unless it is to `search` anew."""
    from schedopt.schedule.text.format import format_directives

    problem = candidate.problem
    options = {"moves": () if limit is None else None} if search is None else vars(search)
    options = {name: value for name, value in options.items() if name not in ("memory_limit", "arena")}
    case = problem.cases[problem.largest_case]
    params = {name: value for name, value in case.params.items() if name not in case.assumed}
    return compile(
        candidate.snapshot if search is None else problem.snapshot, axes, limit,
        sizes={**case.outputs, **case.inputs}, params=params,
        target=problem.target, threads=problem.threads, **options,
        schedule=None if search is None or not problem.pinned else "\n".join(format_directives(problem.pinned)),
    )  # fmt: skip
