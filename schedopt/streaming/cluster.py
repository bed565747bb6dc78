"""Hands the tiles of a pass to the workers of an executor.

A worker opens Zarr arrays and mapped files itself. What only this process has, such as an array in memory, travels
with each task instead, and its results come back. A task reads nothing that any task writes, and writes whole chunks,
so one that is lost with its worker can simply be run again.
"""

import itertools
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from schedopt.bridge.environment import default_threads
from schedopt.calling.mapped_files import mapping_of
from schedopt.errors import UsageError
from schedopt.ir.case import Box
from schedopt.streaming.binding import Element
from schedopt.streaming.boxes import shape_of
from schedopt.streaming.handles import Handle
from schedopt.streaming.passes import PassTile, StreamPass, TileProgram
from schedopt.streaming.reading import seen_through
from schedopt.streaming.running import Traffic, call_for, run_tiles
from schedopt.streaming.storage import ArrayAccess, read_box

_TASKS_A_WORKER = 2  # few, since the first tile of each decodes the chunks of its halo afresh
_MOST_TILES_A_TASK = 32
_one_task = threading.Lock()  # the limit holds for a worker process, however many threads it has


@dataclass(frozen=True)
class Workers:
    """An executor, and how many processes it has."""

    executor: Executor
    count: int
    threads: int  # that each gives to Halide

    @classmethod
    def of(cls, executor: Any) -> "Workers":
        if hasattr(executor, "get_executor"):  # a Dask client
            threads = list(executor.nthreads().values()) or [1]
            return cls(executor.get_executor(pure=False), len(threads), min(threads))
        if not isinstance(executor, Executor):
            kind = type(executor).__name__
            raise UsageError(f"executor should be a Dask Client or a concurrent.futures.Executor, not a {kind}")
        if isinstance(executor, ThreadPoolExecutor):
            return cls(executor, 1, default_threads())
        return cls(executor, getattr(executor, "_max_workers", None) or os.cpu_count() or 1, 1)


@dataclass(frozen=True)
class _Task:
    program: TileProgram
    tiles: Sequence[PassTile]
    arrays: Mapping[Element, Handle]  # the outputs that are not among them are returned


def run_on_workers(
    workers: Workers, item: StreamPass, arrays: Mapping[Element, ArrayAccess], advance: Callable[[int], object]
) -> Traffic:
    traffic, running = Traffic(), set[Future[Any]]()

    def finish_some() -> None:
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            running.remove(future)
            count, moved, results = future.result()
            for element, (pixels, box) in results.items():
                arrays[element].write(pixels, box, item.program.transfer_bytes)
            traffic.add(moved)
            advance(count)

    try:
        for task in _tasks(workers, item, arrays):
            running.add(workers.executor.submit(_run_task, task))
            if len(running) >= 2 * workers.count:
                finish_some()
        while running:
            finish_some()
    finally:
        wait(running)  # nothing may still be writing when an error reaches the caller
    return traffic


def _tasks(workers: Workers, item: StreamPass, arrays: Mapping[Element, ArrayAccess]) -> Iterator[_Task]:
    program = item.program
    elements = {*program.written, *(window.array for window in program.windows)}
    handles = {element: Handle.shared(arrays[element], writes=element in program.written) for element in elements}
    shared = {element: handle for element, handle in handles.items() if handle is not None}
    sent = [window for window in program.windows if window.array not in shared]
    windows = [
        replace(found, array=(found.buffer, 0), maps=()) if found in sent else found for found in program.windows
    ]
    batch = min(_MOST_TILES_A_TASK, -(-item.count // (workers.count * _TASKS_A_WORKER)))
    tiles = item.tiles()
    while some := list(itertools.islice(tiles, batch if len(shared) == len(elements) else 1)):
        carried = {}
        if sent:
            boxes = call_for(program, program.code(), some[0]).inputs
            for window in sent:
                box = boxes[window.buffer]
                pixels = read_box(seen_through(window, arrays[window.array]), box, program.transfer_bytes)
                carried[window.buffer, 0] = Handle(ArrayAccess(pixels, box))
        yield _Task(replace(program, windows=tuple(windows)), some, shared | carried)


def _run_task(task: _Task) -> tuple[int, Traffic, dict[Element, tuple[np.ndarray, Box]]]:
    program, box = task.program, task.tiles[0].box
    with _one_task:
        results = {
            element: (np.empty(shape_of(box), dtype), box)
            for element, dtype in program.written.items()
            if element not in task.arrays
        }
        arrays = {element: handle.open() for element, handle in task.arrays.items()}
        arrays |= {element: ArrayAccess(*result) for element, result in results.items()}
        traffic = run_tiles(program, task.tiles, arrays, overlaps=program.pipeline.threads > 1)
        for element in program.written:
            if (file := mapping_of(arrays[element].array)) is not None:
                file.flush()  # another machine sees only what has reached the file
    return len(task.tiles), traffic, results
