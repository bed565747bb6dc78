"""stream and to_dask: run a pipeline tile by tile, over arrays that may be larger than memory."""

import os
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from schedopt.api.schedule_text import text_of
from schedopt.api.targets import runnable_target
from schedopt.bridge.environment import MAX_THREADS, default_threads, is_gpu
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.errors import SchedoptError, SchedoptWarning, UsageError
from schedopt.problem.options import check_switch
from schedopt.recursion import deep
from schedopt.schedule.names import base_name
from schedopt.sizing.sizes import read_threads
from schedopt.streaming.binding import Binding, bind_arrays, by_output, unwritten_outputs
from schedopt.streaming.cluster import Workers
from schedopt.streaming.job import Streamed, carry_out, release_if_large, summary_of
from schedopt.streaming.kept_plans import note_run, plan_of
from schedopt.streaming.labelled import with_labels
from schedopt.streaming.request import StreamRequest
from schedopt.streaming.running import Traffic
from schedopt.units import parse_limit

_LAZY_WORKERS = 4  # to_dask does not know the number of workers, so it makes enough chunks for this many.


@deep
def stream(
    pipeline: object,
    inputs: Any,
    outputs: Any,
    memory_limit: int | str | None = None,
    params: Any = None,
    threads: int | None = None,
    executor: Any = None,
    progress: bool | Callable[[int, int], object] | None = None,
    *,
    target: object = None,
    dry_run: bool = False,
    axes: Any = None,
    schedule: object = None,
    cache: str | os.PathLike[str] | bool | None = None,
) -> Streamed:
    """Runs a pipeline tile by tile, with the result of one whole run, and returns what it did.

    `inputs` maps names to arrays. `outputs` is one array, a list of them, or such a mapping, and their shapes give the
    sizes. An array is anything with a shape, a dtype and slicing. Its axes are the pipeline's dimensions in reverse,
    unless `axes` names them by the output's Vars, as in "yxc". Further axes are mapped over.

    `memory_limit` covers the tiles of inputs and outputs too. With an `executor`, which is a Dask Client or a
    concurrent.futures.Executor, it holds for each worker process. `progress` is True for a bar, or a function of the
    tiles done and their total; by default a terminal gets a bar. With `dry_run`, the job is only planned.
    `schedule` is a Plan, a Schedule or its text, which the tiles then follow. Plans and code are kept in `cache`, by
    default the user's cache folder; False keeps nothing.

    Raises MemoryLimitError, before any work, if the job cannot fit.
    """
    started = time.perf_counter()
    check_switch("dry_run", dry_run)
    if progress is not None and not callable(progress):
        check_switch("progress", progress)
    workers = None if executor is None else Workers.of(executor)
    binding = bind_arrays(_snapshot(pipeline), inputs, outputs, params, axes)
    request = _request(binding, memory_limit, workers.threads if workers and threads is None else threads, target)
    plan = plan_of(replace(request, workers=workers.count if workers else 0, schedule=text_of(schedule), cache=cache))
    if skipped := set.intersection(*(set(item.skipped) for item in plan.passes)):
        warnings.warn(f"the tiles do not follow all of the schedule: {'; '.join(sorted(skipped))}", SchedoptWarning, 3)
    if dry_run:
        release_if_large(plan)  # The caller may decode a file before the run itself.
        return summary_of(plan, Traffic(), time.perf_counter() - started, 0.0)
    done = carry_out(plan.with_params(binding.params), binding.arrays, workers, progress, started)
    note_run(plan, done.running_seconds)
    return done


@deep
def to_dask(
    pipeline: object,
    inputs: Any,
    shape: Any = None,
    params: Any = None,
    chunks: Any = None,
    *,
    memory_limit: int | str | None = None,
    threads: int | None = None,
    target: object = None,
    axes: Any = None,
    cache: str | os.PathLike[str] | bool | None = None,
) -> Any:
    """Returns the pipeline's output as a lazy dask.array, or a tuple with one for each output and Tuple element.

    `shape` is that of the outputs in NumPy's order, or a mapping from their names to shapes; by default it is the
    largest input's. `chunks` is anything that Dask takes, or such a mapping; by default they are chosen.
    `memory_limit` holds for each task. If an input is an xarray object, so are the results.
    """
    try:
        from dask.array.core import normalize_chunks

        from schedopt.streaming.lazy import lazy_arrays
    except ImportError as error:
        raise SchedoptError("to_dask needs Dask; run: pip install 'schedopt[dask]'") from error
    snapshot = _snapshot(pipeline)
    binding = bind_arrays(snapshot, inputs, unwritten_outputs(snapshot, shape, inputs), params, axes)
    results = binding.flow.results
    outputs = [element for element in binding.arrays if element[0] in results]
    asked, wanted, sizes = by_output(snapshot, chunks), {}, []
    for name, output in results.items():
        if asked.get(output) is not None:
            array, order = binding.arrays[name, 0].array, binding.arrays[name, 0].order
            try:
                wanted[name] = normalize_chunks(asked[output], array.shape, dtype=array.dtype)
            except (ValueError, TypeError) as error:
                raise UsageError(f"the chunks {chunks!r} do not suit the shape {array.shape}: {error}") from None
            sizes.append((name, tuple(max(wanted[name][axis]) for axis in reversed(order))))
    request = _request(binding, memory_limit, threads, target)
    plan = plan_of(replace(request, workers=_LAZY_WORKERS, is_lazy=True, chunks=tuple(sizes), cache=cache))
    arrays = []
    for (name, element), array in zip(
        outputs, lazy_arrays(plan.with_params(binding.params), binding.arrays, outputs), strict=True
    ):
        array = array.rechunk(wanted[name]) if name in wanted else array
        label = base_name(results[name])
        arrays.append(with_labels(array, label, binding.arrays[name, element], binding.inputs))
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


def _snapshot(pipeline: object) -> Snapshot:
    return pipeline if isinstance(pipeline, Snapshot) else Snapshot.of(pipeline)


def _request(binding: Binding, memory_limit: int | str | None, threads: int | None, target: object) -> StreamRequest:
    if memory_limit is not None:
        parse_limit(memory_limit, 0)
    if is_gpu(name := runnable_target(target)):
        raise UsageError(f"tiles run on the CPU, and the target {name} is for a GPU; pass target='host'")
    return StreamRequest.of(binding, memory_limit, read_threads(threads, default_threads(), MAX_THREADS), name)
