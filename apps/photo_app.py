"""What the apps share: flags, images in and out, and errors.

An app streams when it has a limit in bytes or a large image. Otherwise, or when a flag asks for a particular schedule
or for a GPU, it holds the images in memory and runs the pipeline once.
"""

import argparse
import sys
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import halide as hl
import numpy as np
from numpy.typing import DTypeLike

import schedopt
from schedopt import images
from schedopt.bridge.runtime.resident import peak_resident_bytes
from schedopt.files import check_destination, replacing
from schedopt.large_images import ImageFile, check_planes, temporary_array, write_planes
from schedopt.units import format_bytes, parse_limit
from schedopt_pipelines import Built

MAX_FRAMES = 16
LARGE_PIXELS = 16_000_000  # in all the frames together
# The moves open to a pipeline that keeps its plain stage-per-pass schedule.
_PLAIN = {"given": [], "reordered": ["order"]}
_STATUS = {schedopt.UsageError: 2, schedopt.MemoryLimitError: 3}


class Job:
    """One run of an app, with its images in memory. Arrays are C x H x W, which is (x, y, c) to Halide."""

    def __init__(self, flags: argparse.Namespace, search: dict[str, Any]) -> None:
        self.flags, self._search = flags, search
        self._plan: Any = None
        self.frames = self._read()

    @property
    def extents(self) -> tuple[int, ...]:
        return self.frames[0].shape[::-1]

    @property
    def options(self) -> dict[str, Any]:
        """The arguments for the `build` of a built-in pipeline."""
        return {
            "size": self.extents[:2],
            "scheduled": self.flags.schedule.lower() in _PLAIN,
            "dtype": self.frames[0].dtype,
            "channels": self.extents[2],
        }

    def blank(self, dtype: DTypeLike | None = None) -> np.ndarray:
        """Returns a new array of the frames' shape, and by default of their type."""
        return np.empty(self.frames[0].shape, dtype or self.frames[0].dtype)

    def prepare(self, built: Built, inputs: Mapping[str, np.ndarray], output: np.ndarray) -> None:
        """Plans the pipeline, if that has not been done. The frames can be read only after this."""
        self._plan = self._plan or schedopt.optimize_schedule(built.pipeline, sizes=self.extents, **self._search)

    def apply(self, built: Built, inputs: Mapping[str, np.ndarray], output: np.ndarray | None = None) -> np.ndarray:
        """Runs the pipeline into `output`, by default a new array like the frames."""
        output = self.blank() if output is None else output
        self.prepare(built, inputs, output)
        self._realize(built, inputs, output)
        return output

    def write(self, pixels: np.ndarray) -> None:
        del self.frames  # so that interleaving and encoding take no more memory than the run did
        interleaved = np.ascontiguousarray(pixels.transpose(1, 2, 0))
        images.write_image(self.flags.output, replace(self._first, pixels=interleaved))
        if self.flags.save_schedule:
            with replacing(self.flags.save_schedule) as temporary:
                temporary.write_text(str(self._plan.schedule), encoding="utf-8")

    def account(self) -> str:
        stages = "the stages that the file does not place" if "schedule" in self._search else "every stage"
        return _saving(self._plan.before.peak_bytes, self._plan.after.peak_bytes, self._plan.memory_limit, stages)

    def _read(self) -> list[np.ndarray]:
        """Also keeps the first image's alpha and colour profile, for the output."""
        frames = images.read_frames(self.flags.inputs)
        alpha = None if frames[0].alpha is None else frames[0].alpha.copy()
        self._first = images.Image(np.empty(0), alpha, frames[0].profile)
        return [frames.pop(0).pixels.transpose(2, 0, 1).copy() for _ in self.flags.inputs]

    def _realize(self, built: Built, inputs: Mapping[str, np.ndarray], output: np.ndarray) -> None:
        buffers = {name: hl.Buffer(array) for name, array in inputs.items()}
        for name, buffer in buffers.items():
            buffer.set_host_dirty()
            built.inputs[name].set(buffer)  # The plan's pipeline reads the original's ImageParams.
        result = hl.Buffer(output)
        self._plan.pipeline.realize(result, hl.Target(self.flags.target))
        result.copy_to_host()


class StreamedJob(Job):
    """One run of an app, with its images in temporary files, of which only some tiles are in memory at a time."""

    def __init__(self, flags: argparse.Namespace, files: list[ImageFile]) -> None:
        self._files = files
        self._stream = partial(schedopt.stream, memory_limit=flags.memory_limit, target=flags.target)
        super().__init__(flags, {})

    def blank(self, dtype: DTypeLike | None = None) -> np.ndarray:
        return temporary_array(self.frames[0].shape, dtype or self.frames[0].dtype)

    def prepare(self, built: Built, inputs: Mapping[str, np.ndarray], output: np.ndarray) -> None:
        if self._plan is None:
            self._plan = self._stream(built.pipeline, inputs, output, dry_run=True)
            for file in self._files:
                file.decode()

    def write(self, pixels: np.ndarray) -> None:
        write_planes(self.flags.output, pixels, self._alpha, like=self._files[0])

    def account(self) -> str:
        plan = self._plan
        saving = _saving(plan.whole_run_bytes, plan.peak_bytes, plan.memory_limit, "the images and every stage")
        return f"Streamed it in tiles ({plan.tiles:,}) and passes ({plan.passes}).\n{saving}"

    def _read(self) -> list[np.ndarray]:
        files = self._files
        images.check_one_size(self.flags.inputs, [file.size for file in files])
        for file in files:
            images.check_samples(file.path, file.dtype)
            if file.bands > 4:
                raise schedopt.UsageError(f"Cannot read {file.path}: it has {file.bands} channels. Save it as RGB.")
        dtype, channels = np.result_type(*(file.dtype for file in files)), 3 if any(f.bands > 2 for f in files) else 1
        check_planes(self.flags.output, (channels, *files[0].size[::-1]), dtype)

        def planar(samples: np.ndarray) -> np.ndarray:
            return images.Image.of(samples).with_depth(dtype).with_channels(channels).pixels.transpose(2, 0, 1)

        self._alpha = files[0].alpha()
        return [file.planes(planar) for file in files]

    def _realize(self, built: Built, inputs: Mapping[str, np.ndarray], output: np.ndarray) -> None:
        self._stream(built.pipeline, inputs, output)


class App:
    def __init__(self, description: str | None, *, takes_frames: bool = False) -> None:
        self._most = MAX_FRAMES if takes_frames else 1
        self._parser = argparse.ArgumentParser(description=description)
        add = self._parser.add_argument
        add("inputs", nargs="+" if takes_frames else 1, metavar="INPUT", help="a PNG, JPEG or TIFF file")
        add("-o", "--output", required=True, help="its extension chooses the format")
        add("--memory-limit", metavar="SIZE", help="such as 32MiB, images included, or 10%% of the stages' buffers")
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

    def run(self, process: Callable[[Job], np.ndarray]) -> None:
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


def _run(flags: argparse.Namespace, process: Callable[[Job], np.ndarray]) -> None:
    images.check_image_destination(flags.output)
    if flags.save_schedule:
        check_destination(flags.save_schedule)
    job = _job(flags, _search(flags))
    job.write(process(job))
    resident = format_bytes(peak_resident_bytes())
    print(f"Wrote {flags.output}.\n{job.account()}\nThe process had at most {resident} resident.")


def _job(flags: argparse.Namespace, search: dict[str, Any]) -> Job:
    is_share = flags.memory_limit is not None and flags.memory_limit.strip().endswith("%")
    is_usual = flags.schedule.lower() == "optimized" and not flags.save_schedule
    if is_usual and not is_share and not hl.Target(flags.target).has_gpu_feature():
        files = [ImageFile(path) for path in flags.inputs]
        if flags.memory_limit is not None or sum(file.size[0] * file.size[1] for file in files) > LARGE_PIXELS:
            return StreamedJob(flags, files)
    return Job(flags, search)


def _saving(before: int, after: int, limit: int | None, stored: str) -> str:
    within = "" if limit is None else f", within the limit of {format_bytes(limit)}"
    return (
        f"Predicted peak {format_bytes(before)} -> {format_bytes(after)}{within}: "
        f"{format_bytes(abs(before - after))} {'saved' if after <= before else 'added'} against storing {stored}."
    )


def _search(flags: argparse.Namespace) -> dict[str, Any]:
    if flags.memory_limit is not None:
        parse_limit(flags.memory_limit, 0)
    schedopt.runnable_target(flags.target)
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
