"""Compiles the pipeline as written and the candidate, each once and in a child of its own, and runs both.

For each trial, the pipeline as written says through bounds queries how little input it needs. Both sides then get
exactly that much, so a plan that reads further fails here as it would for its user.

The code that the user would get is run first. A schedule may change how its floats are rounded, so if the outputs
differ, both sides are compiled again with strict_float. A difference that remains is a wrong result.
"""

import contextlib
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from schedopt.analysis.inlined_size import oversized
from schedopt.bridge.runtime.child import Child, borrowed
from schedopt.bridge.runtime.stand_in import stand_in, stand_in_target
from schedopt.bridge.runtime.trial_runner import Outputs, Portable, TrialRunner
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.errors import RunError
from schedopt.ir.case import Box, Case, contains, extents, format_extents
from schedopt.ir.gpu import gpu_api
from schedopt.ir.graph import Graph
from schedopt.problem.problem import Candidate, Problem
from schedopt.recursion import deep
from schedopt.schedule.names import base_name
from schedopt.verify.difference import Rounding, difference
from schedopt.verify.trials import Pixels, Trial, cropped, noise, points_of, trials_for

_QUICK_TO_COMPILE = 3000  # operations in a stage of the pipeline as written
_WAIT_SECONDS = 7200  # the children limit their own CPU time, so this only ends a deadlock
_TRIAL_SECONDS, _OPTIONAL_SECONDS = 4.0, 0.5  # the most CPU time that a trial is expected to take
_MOST_POINTS, _MOST_OPTIONAL_POINTS = 1 << 26, 1 << 23  # in one buffer
_QUERIES = 5


@deep
def verify(candidate: Candidate, *, may_need_more: bool = False) -> tuple[str, ...]:
    """Runs `candidate` beside the pipeline as written, and returns notes on what was not run.

    Raises RunError if their outputs differ, if the candidate fails, or if it needs a larger buffer. With
    `may_need_more`, which suits a schedule that the user wrote, a size at which it needs more is passed over.
    """
    problem = candidate.problem
    if reason := _why_nothing_can_run(problem.graph):
        return (f"nothing was verified: {reason}",)
    target, notes = stand_in_target(problem.target)
    on_cpu = stand_in_target(problem.target, on_device=False)[0]
    try:
        return (*notes, *_compared(candidate, target, on_cpu, may_need_more))
    except _DifferenceError as error:
        if "strict_float" in target or not any(node.type.is_float for node in candidate.graph.nodes):
            raise RunError(str(error)) from None
    try:
        return (*notes, *_compared(candidate, f"{target}-strict_float", f"{on_cpu}-strict_float", may_need_more))
    except _DifferenceError as error:
        raise RunError(str(error)) from None


class _DifferenceError(RunError):
    """Both sides ran, and their outputs differ."""


def _compared(candidate: Candidate, target: str, on_cpu: str, may_need_more: bool) -> list[str]:
    """Runs all the trials on one build of each side, and returns the notes."""
    problem, reason = candidate.problem, ""
    with ThreadPoolExecutor(1) as pool, _child("the plan", candidate.snapshot, target) as plan:
        compiling = pool.submit(plan.start, TrialRunner, _portable(candidate.snapshot, target))
        for reference in _references(problem):
            with _child("the pipeline as written", reference, on_cpu) as written:
                try:
                    written.start(TrialRunner, _portable(reference, on_cpu))
                except RunError as error:
                    reason = str(error)
                    continue
                compiling.result()
                trials = _SideBySide(candidate, written, plan, _rounding(candidate, target), may_need_more)
                try:
                    return trials.run()
                except _DifferenceError as error:
                    found = error  # raised below, so that both children are kept for the next build
                    break
        else:
            plan.close()
            return [f"nothing was verified: {reason}"]
    raise found


def _references(problem: Problem) -> Iterator[Snapshot]:
    """Yields the pipeline as written, and then what stands in for it if Halide cannot compile that quickly.

    With no schedule, Halide would compute a whole histogram or scan again for each pixel that reads it. A Func with
    updates goes through memory wherever it is, so putting those at root saves that time and changes no expression.
    """
    if problem.graph.is_scheduled:
        yield problem.snapshot
        return
    reference, funcs = problem.reference, problem.graph.funcs
    updated = {label for name, label in reference.labels.of.items() if name in funcs and len(funcs[name].stages) > 1}
    roots = [item for item in reference.directives if item.name == "compute_root" and item.func in updated]
    written = Candidate(problem, roots)
    if not oversized(written.graph, _QUICK_TO_COMPILE):
        yield written.snapshot
    yield reference.snapshot


def _portable(snapshot: Snapshot, target: str) -> Portable:
    return Portable.of(stand_in(snapshot, target), target)


@contextlib.contextmanager
def _child(doing: str, snapshot: Snapshot, target: str) -> Iterator[Child]:
    """Yields a child to run in. It is a fresh one, and is not kept, if it loads a driver or the user's libraries."""
    is_marked = gpu_api(target) or any(func.extern or func.has_effects for func in snapshot.graph.funcs.values())
    with Child(doing, _WAIT_SECONDS) if is_marked else borrowed(doing, _WAIT_SECONDS) as child:
        yield child


def _why_nothing_can_run(graph: Graph) -> str:
    types = [(name, item.type) for name, item in graph.inputs.items()]
    types += [(name, element) for name in graph.outputs for element in graph.funcs[name].types]
    unfit = [(name, element) for name, element in types if element.code in ("handle", "bfloat")]
    return f"{base_name(unfit[0][0])} is a {unfit[0][1]}, for which no values can be made up" if unfit else ""


def _rounding(candidate: Candidate, target: str) -> Rounding:
    """Returns how the candidate may round floats in a way that strict_float would not undo."""
    nodes = candidate.graph.nodes
    reordered = {directive.func for directive in candidate.directives if directive.name in ("rfactor", "atomic")}
    sums = [
        func
        for name, func in candidate.graph.funcs.items()
        if candidate.labels.of.get(name) in reordered or any(stage.reorders_steps for stage in func.stages)
    ]
    types = [node.type for node in nodes] if gpu_api(target) else [kind for func in sums for kind in func.types]
    if any(kind.is_float for kind in types):
        return Rounding.DIFFERENT
    approximates = any(node.op == "call" and node.name.startswith("fast_") for node in nodes)
    return Rounding.APPROXIMATED if approximates else Rounding.SAME


class _SideBySide:
    def __init__(
        self, candidate: Candidate, written: Child, plan: Child, rounding: Rounding, may_need_more: bool
    ) -> None:
        self._candidate, self._problem = candidate, candidate.problem
        self._written, self._plan = written, plan
        self._rounding, self._may_need_more = rounding, may_need_more
        self._bound, self._hints = self._problem.snapshot.bound_arrays(), self._problem.snapshot.hints()
        self._tried: list[tuple[Case, Pixels]] = []
        self._timings: list[tuple[int, float]] = []  # the points and seconds of each trial that was compared
        self._notes: dict[str, str] = {}  # one of each kind
        self._refusal = "every size was too large"

    def run(self) -> list[str]:
        for trial in trials_for(self._candidate.graph, self._problem.cases, bool(self._bound)):
            for case in trial.cases:
                if self._attempt(trial, case) or not self._written.is_alive:
                    break
            if not self._written.is_alive:
                self._notes["crash"] = f"larger sizes were not verified: at {case}, {self._refusal}"
                break
        return list(self._notes.values()) if self._timings else [f"nothing was verified: {self._refusal}"]

    def _attempt(self, trial: Trial, asked: Case) -> bool:
        """Runs one size. Returns False if the pipeline as written refuses it."""
        try:
            case = self._fitted(asked)
            if (case, trial.pixels) in self._tried or not self._can_afford(trial, case):
                return True
            self._tried.append((case, trial.pixels))
            case = replace(case, strides=asked.strides)
            pixels = {name: self._pixels(name, box, trial.pixels) for name, box in case.inputs.items()}
            expected: Outputs = self._written.method(TrialRunner.run, case, pixels)
        except RunError as error:
            self._refusal = str(error)
            return False
        try:
            actual: Outputs = self._plan.method(TrialRunner.run, case, pixels)
        except RunError as error:
            self._explain_failure(case, error)
            return False
        self._compare(case, expected, actual, trial.pixels)
        self._timings.append((_work(trial, case), expected.seconds + actual.seconds))
        return True

    def _fitted(self, case: Case) -> Case:
        """Returns the least that the pipeline as written needs, starting from the buffers of `case`.

        What it needs can depend on what it is offered, as with a boundary condition, so the query is repeated.
        """
        boxes = self._hints.constraints.settled(_boxes(case), case.params)
        case = Case(
            {name: boxes[name] for name in case.outputs}, {name: boxes[name] for name in case.inputs}, case.params
        )
        enough = None
        for _ in range(_QUERIES):
            needed: Case = self._written.method(TrialRunner.query, case)
            needed = replace(needed, inputs={name: _not_empty(box) for name, box in needed.inputs.items()})
            if needed == case:
                return case
            if not enough and not _grown(case, needed):
                enough = case
            case = needed
        if not enough:
            raise RunError("the pipeline as written asks for more input whatever it is given")
        return enough

    def _can_afford(self, trial: Trial, case: Case) -> bool:
        """Foresees the time from the trials so far. The first two are always run, to give a rate."""
        is_optional = trial.is_optional and bool(self._timings)
        seconds = 0.0
        if len(self._timings) > 1:
            (fewest, least), (most, longest) = min(self._timings), max(self._timings)
            seconds = longest + max(0, longest - least) / max(1, most - fewest) * max(0, _work(trial, case) - most)
        limits = (_OPTIONAL_SECONDS, _MOST_OPTIONAL_POINTS) if is_optional else (_TRIAL_SECONDS, _MOST_POINTS)
        if seconds <= limits[0] and points_of(case) <= limits[1]:
            return True
        if not is_optional:
            self._notes.setdefault("slow", f"sizes from {case} up were not verified, since they would take too long")
        return False

    def _pixels(self, name: str, box: Box, kind: Pixels) -> np.ndarray:
        if kind is Pixels.BOUND and name in self._bound:
            return cropped(self._bound[name], self._hints.bound[name], box)
        return noise(name, np.dtype(str(self._problem.graph.inputs[name].type)), box, kind)

    def _explain_failure(self, case: Case, failure: RunError) -> None:
        """Raises the error for a plan that did not run, unless the user's own directives are the cause."""
        needed = case
        with contextlib.suppress(RunError):
            needed = self._plan.method(TrialRunner.query, case) if self._plan.is_alive else case
        if not (grown := _grown(case, needed)):
            raise RunError(f"at size {_described(case)}, where the pipeline as written runs, {failure}") from None
        name = grown[0]
        self._refusal = (
            f"at size {_described(case)}, the plan needs a larger region of {base_name(name)} than the pipeline as "
            f"given: {_ranges(_boxes(needed)[name])} instead of {_ranges(_boxes(case)[name])}"
        )
        if not self._may_need_more and not self._pinned_directives_need_more(case):
            raise RunError(self._refusal) from None
        self._notes.setdefault("region", f"the schedule given needs a larger {base_name(name)} at size {case}")

    def _pinned_directives_need_more(self, case: Case) -> bool:
        if not self._problem.pinned:
            return False
        needed, has = self._problem.reference.lowered.required(case), _boxes(case)
        return any(not contains(has[name], box) for name, box in needed.items() if name in has)

    def _compare(self, case: Case, expected: Outputs, actual: Outputs, kind: Pixels) -> None:
        graph = self._problem.graph
        for name in graph.outputs:
            buffers = graph.buffers_of(name)
            for index, buffer in enumerate(buffers):
                arrays = expected.arrays[buffer], actual.arrays[buffer]
                if found := difference(*arrays, case.outputs[name], self._rounding):
                    element = f"element {index} of " if len(buffers) > 1 else ""
                    raise _DifferenceError(
                        f"the plan changes the result: at size {_described(case)}, on "
                        f"{kind.value} inputs, {element}{base_name(name)}{found}"
                    )


def _work(trial: Trial, case: Case) -> int:
    """Returns a measure of a trial's work, which leaves out inputs of a fixed size such as weights."""
    return max(trial.points, *(math.prod(extents(box)) for box in case.outputs.values()))


def _boxes(case: Case) -> dict[str, Box]:
    return {**case.inputs, **case.outputs}


def _grown(has: Case, needed: Case) -> list[str]:
    boxes = _boxes(has)
    return [
        name
        for name, box in _boxes(needed).items()
        if min(extents(box), default=1) > 0 and not contains(boxes[name], box)
    ]


def _not_empty(box: Box) -> Box:
    return tuple((low, max(1, extent)) for low, extent in box)


def _ranges(box: Box) -> str:
    return " x ".join(f"[{low}, {low + extent - 1}]" for low, extent in box)


def _described(case: Case) -> str:
    box = max(case.outputs.values(), key=len)
    origin = f" from ({', '.join(str(low) for low, _ in box)})" if any(low for low, _ in box) else ""
    params = ", ".join(f"{base_name(name)} = {value}" for name, value in case.params.items())
    return f"{format_extents(box)}{origin}" + (f" with {params}" if params else "")
