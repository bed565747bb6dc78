"""Hands the tiles of a pass to the workers of an executor.

A worker opens Zarr arrays and mapped files itself. What only this process has, such as an array in memory, travels
with each task instead, and its results come back. A task reads nothing that any task writes, and writes whole chunks,
so one that is lost with its worker can simply be run again.
"""

import contextlib
import io
import itertools
import os
import pickle
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from schedopt.bridge.environment import default_threads
from schedopt.bridge.streaming.tile_code import compiled
from schedopt.errors import UsageError
from schedopt.ir.case import Box
from schedopt.streaming.binding import Element
from schedopt.streaming.boxes import shape_of
from schedopt.streaming.passes import PassTile, StreamPass, TileProgram
from schedopt.streaming.reading import seen_through
from schedopt.streaming.running import Traffic, call_for, run_tiles
from schedopt.streaming.storage import ArrayAccess, address_of, mapping_of, read_box

_TASKS_A_WORKER = 2  # few, since the first tile of each decodes the chunks of its halo afresh
_MOST_TILES_A_TASK = 32
_HANDLE_BYTES = 64 << 10  # an array that pickles to more than this carries its elements along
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
class MappedFile:
    """A view of a memmap, as another process can open it."""

    path: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype

    @classmethod
    def of(cls, array: Any) -> "MappedFile | None":
        file = mapping_of(array)
        if file is None or file.mode == "c" or not file.filename or not os.path.isfile(file.filename):  # noqa: PTH113
            return None
        offset = file.offset + address_of(array) - address_of(file)
        return cls(str(file.filename), offset, array.shape, array.strides, array.dtype)

    def open(self, writes: bool) -> np.ndarray:
        file = np.memmap(self.path, np.uint8, "r+" if writes else "r")
        return np.ndarray(self.shape, self.dtype, file, self.offset, self.strides)


@dataclass(frozen=True)
class _Task:
    program: TileProgram
    tiles: Sequence[PassTile]
    arrays: Mapping[Element, tuple[Any, Box]]  # the outputs that are not among them are returned


def run_on_workers(
    workers: Workers, item: StreamPass, arrays: Mapping[Element, ArrayAccess], advance: Callable[[int], object]
) -> Traffic:
    traffic, running = Traffic(), set[Future[Any]]()

    def finish_some() -> None:
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            running.remove(future)
            count, moved, results = future.result()
            for element, (pixels, box) in results.items():
                arrays[element].write(pixels, box)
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
    handles = {element: _handle(arrays[element].array, element in program.written) for element in elements}
    shared = {element: (handle, arrays[element].box) for element, handle in handles.items() if handle is not None}
    sent = [window for window in program.windows if window.array not in shared]
    windows = [
        replace(found, array=(found.buffer, 0), maps=()) if found in sent else found for found in program.windows
    ]
    batch = min(_MOST_TILES_A_TASK, -(-item.count // (workers.count * _TASKS_A_WORKER)))
    tiles = item.tiles()
    while some := list(itertools.islice(tiles, batch if len(shared) == len(elements) else 1)):
        carried = {}
        if sent:
            boxes = call_for(program, compiled(program.pipeline, program.target), some[0]).inputs
            for window in sent:
                box = boxes[window.buffer]
                carried[window.buffer, 0] = (read_box(seen_through(window, arrays[window.array]), box), box)
        yield _Task(replace(program, windows=tuple(windows)), some, shared | carried)


def _run_task(task: _Task) -> tuple[int, Traffic, dict[Element, tuple[np.ndarray, Box]]]:
    program, box = task.program, task.tiles[0].box
    with _one_task:
        results = {
            element: (np.empty(shape_of(box), dtype), box)
            for element, dtype in program.written.items()
            if element not in task.arrays
        }
        arrays = {
            element: ArrayAccess(
                array.open(element in program.written) if isinstance(array, MappedFile) else array, held
            )
            for element, (array, held) in {**task.arrays, **results}.items()
        }
        traffic = run_tiles(program, task.tiles, arrays, overlaps=program.threads > 1)
        for element in program.written:
            if (file := mapping_of(arrays[element].array)) is not None:
                file.flush()  # another machine sees only what has reached the file
    return len(task.tiles), traffic, results


def _handle(array: Any, writes: bool) -> Any:
    """Returns what a worker can open in place of the array, or None if the array lives in this process alone."""
    if isinstance(array, np.ndarray):
        return MappedFile.of(array)
    probe = _HandleProbe(file := _CappedFile())
    with contextlib.suppress(Exception):  # whatever stops pickling, the array can still be read and written from here
        probe.dump(array)
        is_handle = not probe.stores.get("local") and file.tell() < np.prod(array.shape) * array.dtype.itemsize
        if probe.stores.keys() == {"shared"} or (is_handle and not writes):
            return array
    return None


class _CappedFile(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > _HANDLE_BYTES:
            raise pickle.PicklingError("the array carries its elements")
        return super().write(data)


class _HandleProbe(pickle.Pickler):
    """Pickles an array only to see which Zarr stores it refers to."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, protocol=5)
        self.stores: dict[str, bool] = {}

    def persistent_id(self, item: Any) -> Any:
        kinds = {kind.__name__ for kind in type(item).__mro__ if kind.__module__.startswith(("zarr.", "fsspec."))}
        if kinds & {"MemoryStore", "ZipStore", "MemoryFileSystem"}:
            self.stores["local"] = True
        elif kinds & {"LocalStore", "FsspecStore", "ObjectStore"}:
            self.stores["shared"] = True
        if isinstance(item, np.ndarray) and item.nbytes > _HANDLE_BYTES:
            raise pickle.PicklingError("the array carries its elements")
        return "code" if isinstance(item, type) or "local" in self.stores else None
