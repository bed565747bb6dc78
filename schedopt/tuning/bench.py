"""Runs heats on this machine. It compiles on several cores at once, and times only while nothing is compiled."""

import contextlib
import math
import os
import platform
import queue
import re
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock

from schedopt.bridge.device import prepare_to_run
from schedopt.bridge.environment import default_threads, target_name
from schedopt.bridge.runtime.child import Child
from schedopt.bridge.runtime.job import Job
from schedopt.bridge.runtime.profiler import compile_for_profiling, sampled
from schedopt.bridge.runtime.rivals import Rivals
from schedopt.errors import RunError
from schedopt.results.tuning import Processor
from schedopt.tuning.heats import Entrant, Heat, HeatResult, Timing

_MOST_LANES = 8  # Each holds a copy of the inputs and outputs.
_MOST_ENTRIES = 300  # Halide leaks a little with each pipeline, so a child is not kept for ever.
_PROFILE_SECONDS = 0.4
_FEWEST_TURNS, _FEWEST_TURNS_IN_A_REMATCH = 3, 7
_PATIENCE, _LEAST_PATIENCE = 8, 10.0  # as a multiple of what the yardstick took to start, and in seconds


@cache
def this_processor() -> Processor:
    listing = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", listing.read_text(encoding="utf-8") if listing.is_file() else "")
    name = named[1] if named else platform.processor() or platform.machine()
    return Processor(name.strip(), os.cpu_count() or 1, target_name("host"))


def lane_count() -> int:
    return min(_MOST_LANES, default_threads())


def run_on_worker(heat: Heat) -> HeatResult:
    """Runs one heat for an executor. Workers on one machine take turns, or they would spoil each other's times."""
    deadline = time.monotonic() + heat.seconds_in_all
    user = os.getuid() if hasattr(os, "getuid") else ""  # On Windows each user has a temporary folder.
    with FileLock(Path(tempfile.gettempdir(), f"schedopt-timing{user}.lock")), Bench() as bench:
        return bench.run(heat, deadline)


class _Lane:
    """One child process. It keeps the yardstick compiled from one heat to the next."""

    def __init__(self) -> None:
        self.child: Child | None = None
        self.yardstick: Job | None = None
        self.entered: dict[int, float] = {}  # the compile seconds of the entrants that it holds
        self.entries, self.patience = 0, math.inf


class Bench:
    """`close` may be called from another thread, and ends the heat that is running."""

    def __init__(self) -> None:
        self._lanes = {is_first: [_Lane() for _ in range(lane_count())] for is_first in (True, False)}
        self._first: Job | None = None
        self._children: list[Child] = []
        self._is_closed, self._lock = False, threading.Lock()

    def __enter__(self) -> "Bench":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for child in self._children:
                child.close()

    def run(self, heat: Heat, deadline: float | None = None) -> HeatResult:
        prepare_to_run(heat.yardstick.target)
        deadline = deadline or time.monotonic() + heat.seconds_in_all
        outcomes: dict[int, Timing | str] = {}
        waiting = queue.SimpleQueue[tuple[int, Entrant | None]]()
        for item in enumerate(heat.entrants, 1):
            waiting.put(item)

        def attempt(number: int, step: Callable[..., object], *args: Any) -> None:
            try:
                step(*args)
            except RunError as error:
                if time.monotonic() < deadline:
                    outcomes[number] = str(error)

        def compile_some(lane: _Lane) -> None:
            with contextlib.suppress(queue.Empty):
                while time.monotonic() < deadline - heat.seconds_each * len(heat.entrants) / 2:
                    number, entrant = waiting.get_nowait()
                    attempt(number, self._enter, lane, heat.yardstick, number, entrant, deadline)

        def race(lane: _Lane, number: int) -> None:
            outcomes[number] = self._race(lane, heat, number, deadline)

        lanes = self._lanes_for(heat.yardstick)[: len(heat.entrants)]
        with ThreadPoolExecutor(len(lanes) + 1) as pool:
            profiler = pool.submit(self._profiler, heat.yardstick, deadline) if heat.profiles else None
            list(pool.map(compile_some, lanes))
        for lane in lanes:
            for number in list(lane.entered):
                if lane.child and lane.child.is_alive:
                    attempt(number, race, lane, number)
            lane.entered.clear()
        shares = {}
        if child := profiler and profiler.result():
            with contextlib.suppress(RunError), child:
                child.begin("the profiled run", deadline - time.monotonic())
                shares = {name: row.share for name, row in sampled(child, _PROFILE_SECONDS).items()}
        return HeatResult(
            this_processor(), platform.node(), tuple(map(outcomes.get, range(1, len(heat.entrants) + 1))), shares
        )

    def _lanes_for(self, yardstick: Job) -> list[_Lane]:
        """The first yardstick keeps its lanes. The others, which are parts or crops of it, share a second set."""
        self._first = self._first or yardstick
        return self._lanes[yardstick is self._first]

    def _child(self, threads: int) -> Child:
        with self._lock:
            if self._is_closed:
                raise RunError("the run was stopped")
            self._children.append(Child("the run", 1, threads))
            return self._children[-1]

    def _enter(self, lane: _Lane, yardstick: Job, number: int, entrant: Entrant | None, deadline: float) -> None:
        if lane.child and (not lane.child.is_alive or (lane.entries > _MOST_ENTRIES and not lane.entered)):
            lane.child.close()
            lane.child = None
        if not lane.child:
            lane.child, lane.yardstick, lane.entries = self._child(yardstick.case.threads), None, 0
            lane.entered.clear()
        if lane.yardstick is not yardstick:
            started = time.monotonic()
            lane.child.begin("the run", deadline - started)
            lane.child.start(Rivals, yardstick)
            lane.yardstick, lane.patience = yardstick, max(_LEAST_PATIENCE, _PATIENCE * (time.monotonic() - started))
        lane.child.begin("compiling", min(lane.patience, deadline - time.monotonic()))
        lane.entries += 1
        seconds = lane.child.method(Rivals.enter, number, *entrant) if entrant else 0.0
        lane.entered[number] = seconds

    def _race(self, lane: _Lane, heat: Heat, number: int, deadline: float) -> Timing:
        child, entered = lane.child, number if heat.entrants[number - 1] else 0
        assert child is not None
        child.begin("the run", min(lane.patience + heat.seconds_each, deadline - time.monotonic()))
        turns = _FEWEST_TURNS_IN_A_REMATCH if heat.is_rematch else _FEWEST_TURNS
        times, others = child.method(
            Rivals.race, entered, heat.seconds_each, heat.to_beat if entered else math.inf, turns
        )
        heaps = [child.method(Rivals.heap_of, each) for each in (entered, 0) if heat.is_rematch or not entered]
        child.method(Rivals.leave, entered)
        return Timing(tuple(times), tuple(others), lane.entered[number] or child.method(Rivals.compile_seconds), *heaps)

    def _profiler(self, job: Job, deadline: float) -> Child | None:
        """Tuning can do without a profile, so a failure here only leaves it out."""
        with contextlib.suppress(RunError):
            (child := self._child(job.case.threads)).begin("the profiled run", deadline - time.monotonic())
            compile_for_profiling(child, job)
            return child
        return None
