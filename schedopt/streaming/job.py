"""Carries out a plan: makes the stores, runs the passes in turn, and says what was done."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from schedopt.bridge.compiler_memory import release_compiler_memory
from schedopt.streaming.binding import Element
from schedopt.streaming.boxes import points, shape_of
from schedopt.streaming.cluster import Workers, run_on_workers
from schedopt.streaming.passes import StreamPlan
from schedopt.streaming.running import Traffic, run_tiles
from schedopt.streaming.storage import ArrayAccess, temporary_array
from schedopt.streaming.tile_code import compiled
from schedopt.units import format_bytes

_LARGE_JOB_BYTES = 32 << 20


@dataclass(frozen=True)
class PassSummary:
    name: str  # the Funcs that it computes, or one update of a Func
    tiles: int
    tile_shape: tuple[int, ...]  # in NumPy's order; an update's RVars come last
    peak_bytes: int
    schedule: str  # of the Funcs inside a tile


@dataclass(frozen=True)
class Streamed:
    """What `stream` did. `peak_bytes` is taken from the lowered code of the largest tiles, and is within the limit."""

    steps: tuple[PassSummary, ...]
    peak_bytes: int
    memory_limit: int | None
    whole_run_bytes: int  # an estimate for one run over whole arrays, with every Func stored
    spilled_bytes: int  # in temporary files
    bytes_read: int  # from the inputs and the stores between passes, halos included
    bytes_written: int
    planning_seconds: float  # compiling included
    running_seconds: float

    @property
    def passes(self) -> int:
        return len(self.steps)

    @property
    def tiles(self) -> int:
        return sum(step.tiles for step in self.steps)

    def __str__(self) -> str:
        limit = "" if self.memory_limit is None else f", within the limit of {format_bytes(self.memory_limit)}"
        spilled = f", {format_bytes(self.spilled_bytes)} in temporary files" if self.spilled_bytes else ""
        lines = [
            f"{_count(self.tiles, 'tile', 'tiles')} in {_count(self.passes, 'pass', 'passes')}, "
            f"with a peak of {format_bytes(self.peak_bytes)}{limit}{spilled}.",
            *(
                f"  {step.name}: {_count(step.tiles, 'tile', 'tiles')} of shape {step.tile_shape}"
                for step in self.steps
            ),
        ]
        if self.bytes_written:
            lines.append(
                f"Read {format_bytes(self.bytes_read)} and wrote {format_bytes(self.bytes_written)} in "
                f"{self.running_seconds:.2f} s, after {self.planning_seconds:.2f} s of planning and compiling."
            )
        return "\n".join(lines)


def summary_of(plan: StreamPlan, traffic: Traffic, planning: float, running: float) -> Streamed:
    return Streamed(
        steps=tuple(
            PassSummary(item.name, item.count, item.sizes[::-1], item.peak_bytes, item.schedule) for item in plan.passes
        ),
        peak_bytes=plan.peak_bytes,
        memory_limit=plan.memory_limit,
        whole_run_bytes=plan.whole_run_bytes,
        spilled_bytes=sum(
            points(store.box) * store.dtype.itemsize for store in plan.stores.values() if store.is_spilled
        ),
        bytes_read=traffic.bytes_read,
        bytes_written=traffic.bytes_written,
        planning_seconds=planning,
        running_seconds=running,
    )


def release_if_large(plan: StreamPlan) -> None:
    if plan.whole_run_bytes > _LARGE_JOB_BYTES:
        release_compiler_memory()


def compile_passes(plan: StreamPlan, *, is_alone: bool) -> None:
    """Compiles the passes that run in this process, all before any tile takes memory."""
    programs = [item.program for item in plan.passes if is_alone or item.program.is_update]
    misses = compiled.cache_info().misses
    for program in programs:
        program.code()
    if compiled.cache_info().misses > misses:
        release_if_large(plan)


def carry_out(
    plan: StreamPlan, given: Mapping[Element, ArrayAccess], workers: Workers | None, progress: Any, started: float
) -> Streamed:
    """Runs the passes. That of an update runs here even if there are workers, since its steps depend on each other."""
    for access in given.values():  # A value that would be lost is refused before anything is written.
        access.check_values(min(item.program.transfer_bytes for item in plan.passes))
    compile_passes(plan, is_alone=workers is None)
    planned, traffic, arrays = time.perf_counter(), Traffic(), dict(given)
    try:
        for element, (box, dtype, is_spilled) in plan.stores.items():
            arrays[element] = ArrayAccess((temporary_array if is_spilled else np.zeros)(shape_of(box), dtype), box)
        with _progress(progress, sum(item.count for item in plan.passes)) as advance:
            for number, item in enumerate(plan.passes):
                if workers and not item.program.is_update:
                    traffic.add(run_on_workers(workers, item, arrays, advance))
                else:
                    traffic.add(run_tiles(item.program, item.tiles(), arrays, advance))
                read_later = {window.array for later in plan.passes[number + 1 :] for window in later.program.windows}
                for element in {window.array for window in item.program.windows} & (plan.stores.keys() - read_later):
                    _close(arrays.pop(element))
    finally:
        for element in plan.stores.keys() & arrays.keys():
            _close(arrays.pop(element))
    return summary_of(plan, traffic, planned - started, time.perf_counter() - planned)


def _close(storage: ArrayAccess) -> None:
    """Lets go of the array, so that a traceback which holds the ArrayAccess does not keep its temporary file."""
    vars(storage).clear()


@contextlib.contextmanager
def _progress(progress: Any, total: int) -> Iterator[Callable[[int], object]]:
    """Yields the function that counts finished tiles."""
    if callable(progress):
        done = 0

        def advance(count: int) -> None:
            nonlocal done
            progress(done := done + count, total)

        yield advance
    elif progress or (progress is None and sys.stderr is not None and sys.stderr.isatty()):
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=progress is None) as bar:
            task = bar.add_task("Streaming", total=total)
            yield lambda count: bar.advance(task, count)
    else:
        yield lambda _: None


def _count(number: int, one: str, several: str) -> str:
    return f"{number:,} {one if number == 1 else several}"
