"""What the apps share: flags, images in and out, and errors.

Files hold interleaved pixels, and the pipelines take planes. Each conversion replaces its source, so that it needs no
more memory than the run itself, which holds the inputs and the output.
"""

import argparse
import sys
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import halide as hl
import numpy as np

import schedopt
from schedopt.bridge.device import prepare_to_run
from schedopt.bridge.environment import target_name
from schedopt.files import check_destination, replacing
from schedopt.images import Image, check_image_destination, read_frames, write_image
from schedopt.units import format_bytes, parse_limit
from schedopt_pipelines import Built

MAX_FRAMES = 16
# The moves open to a pipeline that keeps its plain stage-per-pass schedule.
_PLAIN = {"given": [], "reordered": ["order"]}
_STATUS = {schedopt.UsageError: 2, schedopt.MemoryLimitError: 3}


@dataclass(frozen=True)
class Job:
    flags: argparse.Namespace
    frames: list[np.ndarray]  # each C x H x W, which is (x, y, c) to Halide
    search: dict[str, Any]  # memory_limit, target, moves and schedule, for optimize_schedule

    @property
    def extents(self) -> tuple[int, ...]:
        return self.frames[0].shape[::-1]

    @property
    def options(self) -> dict[str, Any]:
        """For the `build` of a built-in pipeline."""
        scheduled = self.flags.schedule.lower() in _PLAIN
        return {
            "size": self.extents[:2],
            "scheduled": scheduled,
            "dtype": self.frames[0].dtype,
            "channels": self.extents[2],
        }

    def realize(
        self, plan: schedopt.Plan, built: Built, inputs: Mapping[str, np.ndarray], output: np.ndarray | None = None
    ) -> np.ndarray:
        """Runs the plan into `output`, by default a new array like the frames."""
        output = np.empty_like(self.frames[0]) if output is None else output
        buffers = {name: hl.Buffer(array) for name, array in inputs.items()}
        for name, buffer in buffers.items():
            buffer.set_host_dirty()
            built.inputs[name].set(buffer)  # The plan's pipeline reads the original's ImageParams.
        result = hl.Buffer(output)
        plan.pipeline.realize(result, hl.Target(self.flags.target))
        result.copy_to_host()
        return output


class App:
    def __init__(self, description: str | None, *, takes_frames: bool = False) -> None:
        self._most = MAX_FRAMES if takes_frames else 1
        self._parser = argparse.ArgumentParser(description=description)
        add = self._parser.add_argument
        add("inputs", nargs="+" if takes_frames else 1, metavar="INPUT", help="a PNG, JPEG or TIFF file")
        add("-o", "--output", required=True, help="its extension chooses the format")
        add("--memory-limit", metavar="SIZE", help="for the buffers between input and output, such as 256MiB or 10%%")
        add("--target", default=hl.get_jit_target_from_environment().to_string(), help="such as host-opencl")
        add("--schedule", default="optimized", help="optimized (the default), given, reordered or a .sched file")
        add("--save-schedule", metavar="FILE", help="write the schedule found, as a .sched file")

    def number(self, flag: str, default: float, low: float, high: float, meaning: str) -> None:
        """Adds a flag. It takes whole numbers only if its default is an int."""

        def number(text: str) -> float:
            if not low <= (value := type(default)(text)) <= high:
                raise argparse.ArgumentTypeError(f"{text} is not from {low:g} to {high:g}")
            return value

        self._parser.add_argument(
            flag, type=number, default=default, metavar="N", help=f"{meaning} (default {default})"
        )

    def run(self, process: Callable[[Job], tuple[np.ndarray, schedopt.Plan]]) -> None:
        flags = self._parser.parse_intermixed_args()
        if len(flags.inputs) > self._most:
            self._parser.error(
                f"{len(flags.inputs)} images are past the limit of {self._most}; keep the most different"
            )
        warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
        try:
            _run(flags, process)
        except (schedopt.SchedoptError, hl.HalideError, MemoryError) as error:
            print(f"error: {str(error).removeprefix('Error: ').strip() or 'out of memory'}", file=sys.stderr)
            sys.exit(_STATUS.get(type(error), 1))


def _run(flags: argparse.Namespace, process: Callable[[Job], tuple[np.ndarray, schedopt.Plan]]) -> None:
    check_image_destination(flags.output)
    if flags.save_schedule:
        check_destination(flags.save_schedule)
    search = _search(flags)
    frames, first = _read_planes(flags.inputs)
    pixels, plan = process(Job(flags, frames, search))
    del frames
    pixels = np.ascontiguousarray(pixels.transpose(1, 2, 0))
    write_image(flags.output, replace(first, pixels=pixels))
    if flags.save_schedule:
        with replacing(flags.save_schedule) as temporary:
            temporary.write_text(str(plan.schedule), encoding="utf-8")
    print(f"Wrote {flags.output}.\n{_saving(plan, 'schedule' in search)}")


def _saving(plan: schedopt.Plan, has_file: bool) -> str:
    before, after = plan.before.peak_bytes, plan.after.peak_bytes
    stages = "the stages that the file does not place" if has_file else "every stage"
    limit = "" if plan.memory_limit is None else f", within the limit of {format_bytes(plan.memory_limit)}"
    return (
        f"Predicted peak {format_bytes(before)} -> {format_bytes(after)}{limit}: "
        f"{format_bytes(abs(before - after))} {'saved' if after <= before else 'added'} against storing {stages}."
    )


def _search(flags: argparse.Namespace) -> dict[str, Any]:
    if flags.memory_limit is not None:
        parse_limit(flags.memory_limit, 0)
    prepare_to_run(target_name(flags.target))
    search, name = {"memory_limit": flags.memory_limit, "target": flags.target}, flags.schedule.lower()
    if name in _PLAIN:
        search["moves"] = _PLAIN[name]
    elif name.endswith(".sched"):
        search["schedule"] = schedopt.Schedule.load(flags.schedule)
    elif name != "optimized":
        raise schedopt.UsageError(
            f"there is no schedule {flags.schedule!r}; choose optimized, given or reordered, or name a .sched file"
        )
    return search


def _read_planes(paths: list[str]) -> tuple[list[np.ndarray], Image]:
    """Also gives the first image less its pixels: the output takes its alpha and colour profile."""
    images = read_frames(paths)
    first = Image(np.empty(0), None if images[0].alpha is None else images[0].alpha.copy(), images[0].profile)
    return [images.pop(0).pixels.transpose(2, 0, 1).copy() for _ in paths], first
