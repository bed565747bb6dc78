"""Builds arena_driver.c against a library with an arena, and runs it. The tests use this too."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from schedopt.api.plan import Plan
from schedopt.bridge.arena.library import Variant, compile_with_arena
from schedopt.bridge.runtime.aot import Recipe
from schedopt.ir.case import Case


class Verdict(NamedTuple):
    usual_code: int
    arena_code: int
    is_same: bool


class Timing(NamedTuple):
    least_seconds: float
    median_seconds: float
    page_faults: float  # of one call
    resident_kib: float


class ArenaProgram:
    def __init__(self, plan: Plan, folder: Path, runtime: Path | None = None) -> None:
        """`runtime` is an object file with Halide's runtime, which saves compiling one for each library."""
        assert plan.arena
        snapshot, target = plan.candidate.snapshot, plan.candidate.problem.target
        variant = Variant(target + "-no_runtime" * bool(runtime), Recipe.of(snapshot, ()), plan.arena)
        code, header = compile_with_arena("piped", [variant], as_objects=False)
        (folder / "piped.a").write_bytes(code[""])
        (folder / "piped.h").write_bytes(header)
        self._inputs = [argument.name for argument in snapshot.pipeline().infer_arguments()]
        self._outputs = [name for name in snapshot.graph.outputs for _ in snapshot.graph.buffers_of(name)]
        self._program = folder / "driver"
        beside: list[str | Path] = ["-include", runtime.with_name("HalideRuntime.h"), runtime] if runtime else []
        sources: list[str | Path] = [Path(__file__).with_name("arena_driver.c"), folder / "piped.a", *beside]
        subprocess.run(
            ["cc", f"-I{folder}", *sources, "-lpthread", "-ldl", "-lm", "-o", self._program],
            check=True,
        )

    def check(self, cases: Sequence[Case], threads: int) -> list[Verdict]:
        """Runs each case with and without the arena, with `threads` in Halide's pool."""
        lines = self._run([f"check {self._spelled(case)}" for case in cases], threads)
        return [Verdict(int(usual), int(code), same == "1") for usual, code, same in lines]

    def time(self, case: Case, runs: int, *, with_arena: bool) -> Timing:
        request = f"{'arena' if with_arena else 'usual'} {runs} {self._spelled(case)}"
        return Timing(*map(float, self._run([request], case.threads)[0]))

    def _run(self, requests: Sequence[str], threads: int) -> list[list[str]]:
        environment = {**os.environ, "HL_NUM_THREADS": str(threads)}
        done = subprocess.run(
            [self._program],
            input="\n".join(requests),
            env=environment,
            stdout=subprocess.PIPE,
            text=True,
            check=True,
            timeout=600,
        )
        return [line.split() for line in done.stdout.splitlines()]

    def _spelled(self, case: Case) -> str:
        boxes, numbers = {**case.inputs, **case.outputs}, list[float]()
        for name in (*self._inputs, *self._outputs):
            if name in boxes:
                numbers += [
                    n for dim, stride in zip(boxes[name], case.strides_of(name), strict=True) for n in (*dim, stride)
                ]
            elif name in case.params:
                numbers.append(float(case.params[name]))
        return " ".join(map(str, numbers))
