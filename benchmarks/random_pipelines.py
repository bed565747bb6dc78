"""Plans seeded random pipelines, and holds each plan to the pipeline as written. Exits with 1 if any case is at fault.

python -m benchmarks.random_pipelines [--seeds 0:3000] [--log FILE]

The truth is Halide's own: the pipeline as written is realized on the least input that Halide says it needs, and the
plan on that same input. Some cases also run in place, streamed or compiled. Nothing here uses schedopt's verify. The
log gets one line for each case, and a run with the same log goes on where the last one stopped.
"""

import argparse
import math
import os
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import halide as hl
import numpy as np

import schedopt
from benchmarks.tables import finish, print_table, progress
from schedopt.bridge.runtime.allocator import counting_heap
from schedopt.bridge.runtime.child import Child, limited
from tests.support.random_algorithms import Algorithm

FAULTS = ("wrong value", "crash", "larger input", "wrong refusal", "passed limit")
OTHERS = ("ok", "limit not met", "invalid")  # a case is invalid if Halide cannot run it as written
_CPU_SECONDS, _WAIT_SECONDS = 120, 4 * 3600
_CASES_A_CHILD = 100
_MISCOMPILED_AS_WRITTEN = {2322, 10459}  # We give what plain arithmetic gives, and the pipeline as written does not.
_FEW_POINTS = 200
_MOST_SECONDS = 1.0  # for a run of the pipeline as written
_BOXES = (
    ((0, 1), (0, 1), (0, 1), (0, 1)),
    ((0, 5), (0, 3), (0, 3), (0, 2)),
    ((3, 37), (-2, 19), (1, 3), (0, 2)),
    ((0, 139), (0, 37), (0, 5), (0, 2)),
)

Box = list[tuple[int, int]]


class Trial:
    """One case. It is made in a child, and making it fails if Halide cannot run the pipeline as written."""

    def __init__(self, seed: int, is_wary: bool = False) -> None:
        """With `is_wary`, the pipeline as written is run only at the sizes at which it is sure to be quick."""
        self._is_wary = is_wary
        self._seed, self._target = seed, hl.get_host_target()
        self._given, self._written = Algorithm(seed), Algorithm(seed)
        for func in self._written.pinned:
            func.compute_root()
        self._planned = [(0, extent) for extent in self._given.size]
        self._last_points, self._last_seconds = 1, 0.0
        with limited(_CPU_SECONDS):
            self._bind(self._planned)

    def verdict(self) -> tuple[str, str]:
        """Returns one of FAULTS or OTHERS, and the details."""
        if self._seed in _MISCOMPILED_AS_WRITTEN:
            return "invalid", "Halide miscompiles it as written"
        with limited(_CPU_SECONDS), warnings.catch_warnings(action="ignore"):
            try:
                plan, verdict = schedopt.optimize_schedule(self._given.pipeline, **self._given.options), "ok"
            except schedopt.MemoryLimitError as error:
                plan, verdict = error.plan, "limit not met"
            except schedopt.SchedoptError as error:
                return "wrong refusal", str(error)
            except Exception:
                return "crash", traceback.format_exc(-2)
            limit = plan.memory_limit if verdict == "ok" else None
            faults = (self._fault(plan, box, limit) for box in self._boxes())
            return next(filter(None, faults), (verdict, ""))

    def _is_refused_as_written(self, box: Box) -> bool:
        """Halide checks a region before it computes, so a refusal is quick even where a run is too slow."""
        try:
            self._realize(self._written.pipeline, box)
        except hl.HalideError:
            return True
        return False

    def _boxes(self) -> Iterator[Box]:
        """Yields a few small regions, and last the one that was planned for."""
        channels = [(0, extent) for extent in self._given.size[2:] if extent <= 3]
        for box in _BOXES:
            yield [*box[: self._given.rank - len(channels)], *channels]
        yield self._planned

    def _fault(self, plan: Any, box: Box, limit: int | None) -> tuple[str, str] | None:
        # As written, a pipeline can take longer for each point as it grows. If it would be slow, only the plan runs.
        points, started = math.prod(extent for _, extent in box), time.process_time()
        is_quick = self._last_seconds * (points / self._last_points) ** 1.3 < _MOST_SECONDS or box is not self._planned
        is_quick &= not self._is_wary or points < _FEW_POINTS
        try:
            self._bind(box)
            expected = self._realize(self._written.pipeline, box) if is_quick else None
        except (hl.HalideError, ValueError):  # infer_input_bounds raises the second
            return None  # its constraints or its author's splits rule this size out
        self._last_points, self._last_seconds = points, time.process_time() - started
        try:
            with counting_heap() as heap:
                actual = self._realize(plan.pipeline, box)
        except hl.HalideError as error:
            if expected is None and self._is_refused_as_written(box):
                return None
            return "larger input" if "is accessed at" in str(error) else "crash", f"at {box}: {error}"
        if fault := _difference(f"at {box}", expected or actual, actual):
            return fault
        promised = min(plan.after.peak_bytes, limit or plan.after.peak_bytes)
        if box is self._planned and heap.peak_bytes > promised:
            return "passed limit", f"halide_malloc held {heap.peak_bytes:,} B, and {promised:,} B were promised"
        # Halide binds an empty buffer to an input that it never reads, and stream and compile take no empty array.
        takes_arrays = box is self._planned and all(
            np.asarray(image.get()).size for image, _ in self._given.inputs if image.get().defined()
        )
        if self._given.is_streamed and takes_arrays and (fault := self._streaming_fault(box, actual)):
            return fault
        if self._given.is_compiled and takes_arrays and (fault := self._compiled_fault(plan, actual)):
            return fault
        return self._in_place_fault(plan, box, actual) if self._given.is_pointwise else None

    def _streaming_fault(self, box: Box, expected: list[np.ndarray]) -> tuple[str, str] | None:
        buffers = self._outputs(box)
        for limit in (sum(array.nbytes for array in expected) // 3 + 2048, None):
            try:
                schedopt.stream(self._given.pipeline, None, buffers, limit, threads=2)
                return _difference(f"streamed in {limit} B", expected, list(map(np.asarray, buffers)))
            except schedopt.MemoryLimitError:
                continue
            except schedopt.SchedoptError as error:
                return "wrong refusal", f"streamed: {error}"
        return "wrong refusal", "streamed: no limit was given, and one was missed"

    def _compiled_fault(self, plan: Any, expected: list[np.ndarray]) -> tuple[str, str] | None:
        """The outputs have their outermost dimension innermost in memory, so those of few channels are interleaved."""
        outs = [np.moveaxis(np.zeros((*array.shape[1:], len(array)), array.dtype), -1, 0) for array in expected]
        try:
            schedopt.compile(plan, axes=range(self._given.rank)[::-1])(out=outs)
        except schedopt.MemoryLimitError:
            return None
        except schedopt.SchedoptError as error:
            return "wrong refusal", f"compiled: {error}"
        return _difference("compiled", expected, outs)

    def _in_place_fault(self, plan: Any, box: Box, expected: list[np.ndarray]) -> tuple[str, str] | None:
        """The first output overwrites the first input. Only a plan that says so may be wrong then."""
        pixels, buffers = self._written.inputs[0][0].get(), self._outputs(box)
        if not pixels.defined() or np.asarray(pixels).shape != expected[0].shape:
            return None
        if not any(output == "out" and image == "input_a" for image, output in plan.in_place):
            is_plain = len(self._given.outputs) == 1 and not self._given.features & {"author's schedule"}
            return ("wrong refusal", "it cannot run in place") if is_plain else None
        plan.pipeline.realize([pixels, *buffers[1:]], self._target)
        return _difference(f"in place at {box}", expected, list(map(np.asarray, [pixels, *buffers[1:]])))

    def _bind(self, box: Box) -> None:
        """Gives both pipelines the same pixels, and no more of them than the pipeline as written needs."""
        for image, has_boundary in self._written.inputs:
            image.reset()
            if has_boundary:
                image.set(hl.Buffer(image.type(), [extent + 1 for _, extent in box[: image.dimensions()]]))
        self._written.pipeline.infer_input_bounds(self._outputs(box), self._target)
        for (image, _), (twin, _) in zip(self._written.inputs, self._given.inputs, strict=True):
            if image.get().defined():
                pixels = np.asarray(image.get())
                pixels[...] = np.random.default_rng(self._seed).integers(0, 128, pixels.shape, np.uint8)
                twin.set(image.get())

    def _outputs(self, box: Box) -> list[Any]:
        types = [kind for node in self._written.outputs for kind in node.func.types()]
        buffers = [hl.Buffer(kind, [extent for _, extent in box]) for kind in types]
        for buffer in buffers:
            buffer.set_min([low for low, _ in box])
            np.asarray(buffer)[...] = 99
        return buffers

    def _realize(self, pipeline: Any, box: Box) -> list[np.ndarray]:
        buffers = self._outputs(box)
        pipeline.realize(buffers, self._target)
        return [np.array(buffer) for buffer in buffers]


def _difference(where: str, expected: list[np.ndarray], actual: list[np.ndarray]) -> tuple[str, str] | None:
    for index, (wanted, got) in enumerate(zip(expected, actual, strict=True)):
        if len(wrong := np.argwhere(wanted != got)):
            at = tuple(wrong[0])
            return "wrong value", f"{where}: {len(wrong)} in buffer {index}, such as {got[at]} for {wanted[at]}"
    return None


def verdicts(seeds: Iterable[int]) -> Iterator[tuple[int, str, str]]:
    """Yields each seed with its verdict and the details. A child runs the cases, so that a crash ends only one."""
    from benchmarks.random_pipelines import Trial  # under the name that the child knows it by

    pending, slow = list(seeds)[::-1], set()
    while pending:
        with Child("the case", _WAIT_SECONDS, threads=2) as child:
            for _ in range(min(_CASES_A_CHILD, len(pending))):
                seed, if_it_fails = pending.pop(), "invalid"
                child.begin("the case", _WAIT_SECONDS)
                try:
                    child.start(Trial, seed, seed in slow)
                    if_it_fails = "crash"
                    verdict, details = child.method(Trial.verdict)
                    yield seed, verdict, details
                except schedopt.RunError as error:
                    if "took too long" in str(error) and seed not in slow:  # The plan may not have been the cause.
                        slow.add(seed)
                        pending.append(seed)
                    else:
                        yield seed, if_it_fails, str(error)
                if not child.is_alive:
                    break


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", default="0:3000", help="ranges and single seeds, such as 0:100,250")
    parser.add_argument("--log", type=Path, default=Path(os.devnull), help="the seeds in it are not run again")
    arguments = parser.parse_args()
    ends = [[int(end) for end in part.split(":")] for part in arguments.seeds.split(",")]
    seeds = [seed for pair in ends for seed in (range(*pair) if len(pair) > 1 else pair)]
    with arguments.log.open("a+", encoding="utf-8", buffering=1) as log:
        log.seek(0)
        found = {int(fields[0]): fields[1] for line in log if len(fields := line.split("\t")) == 4}
        last = time.monotonic()
        for seed, verdict, details in verdicts(seed for seed in seeds if seed not in found):
            line = f"{seed}\t{verdict}\t{time.monotonic() - last:.1f} s\t{' '.join(details.split())[:600]}"
            found[seed], last = verdict, time.monotonic()
            print(line, file=log)
            if verdict in FAULTS or seed % 100 == 0:
                progress(line)
    counts = Counter(found[seed] for seed in seeds)
    print_table(["cases", *OTHERS, *FAULTS], [[len(seeds), *(counts[name] for name in (*OTHERS, *FAULTS))]])
    finish(f"{name} in {counts[name]}" for name in FAULTS if counts[name])


if __name__ == "__main__":
    main()
