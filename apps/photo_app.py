"""What the apps share: flags, images in and out, and errors.

An app streams, so that a small image starts at once and a large one takes little memory. It compiles a function and
holds its images in memory only to run many times on small ones, or when a flag asks for a schedule or for a GPU.
"""

import argparse
import sys
import warnings
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import halide as hl
import numpy as np
from numpy.typing import DTypeLike

import schedopt
from schedopt import images
from schedopt.arrays import batches
from schedopt.arrays.destinations import check_replaced_inputs
from schedopt.bridge.runtime.resident import peak_resident_bytes
from schedopt.files import check_destination, replacing, tidy_on_signals
from schedopt.large_images import ImageFile, check_planes, temporary_array, write_planes
from schedopt.units import format_bytes, parse_limit
from schedopt_pipelines import Built

MAX_FRAMES = 16
LARGE_PIXELS = 16_000_000  # in all the frames together
# The moves open to a pipeline that keeps its plain stage-per-pass schedule.
_PLAIN = {"given": [], "reordered": ["order"]}
_MANY = "; for several images, a folder or a pattern such as 'out/{name}.png'"
_KEPT_PLANS = 16
_STATUS = {schedopt.UsageError: 2, schedopt.MemoryLimitError: 3}


Planner = Callable[..., Any]  # schedopt.compile, with the options that the flags give


class Job:
    """One run of an app, with its images in memory. Arrays are C x H x W, which is (x, y, c) to Halide."""

    def __init__(self, flags: argparse.Namespace, files: list[ImageFile], output: Path, planner: Planner) -> None:
        self.flags, self._files, self._output, self._planner = flags, files, output, planner
        self._plan: Any = None
        images.check_one_size([file.path for file in files], [file.size for file in files])
        dtype, channels = np.result_type(*(file.dtype for file in files)), 3 if any(f.bands > 2 for f in files) else 1
        check_planes(output, (channels, *files[0].size[::-1]), dtype)

        def planar(samples: np.ndarray) -> np.ndarray:
            return images.Image.of(samples).with_depth(dtype).with_channels(channels).pixels.transpose(2, 0, 1)

        self._alpha = files[0].alpha()
        self.frames = self._read([file.planes(planar) for file in files])

    @property
    def extents(self) -> tuple[int, ...]:
        return self.frames[0].shape[::-1]

    def build(self, builder: Callable[..., Built], **options: Any) -> Built:
        """Builds a built-in pipeline for the frames. Images of one size and kind share it, and so share its plan."""
        is_scheduled = self.flags.schedule.lower() in _PLAIN
        kind = {"size": self.extents[:2], "dtype": self.frames[0].dtype, "channels": self.extents[2]}
        return _built(builder, scheduled=is_scheduled, **kind, **options)

    def blank(self, dtype: DTypeLike | None = None) -> np.ndarray:
        """Returns a new array of the frames' shape, and by default of their type."""
        return np.empty(self.frames[0].shape, dtype or self.frames[0].dtype)

    def prepare(self, built: Built, inputs: Mapping[str, np.ndarray], output: np.ndarray) -> None:
        """Does what must come before the frames are read."""

    def apply(self, built: Built, inputs: Mapping[str, np.ndarray], output: np.ndarray | None = None) -> np.ndarray:
        """Runs the pipeline into `output`, by default a new array like the frames."""
        output = self.blank() if output is None else output
        self.prepare(built, inputs, output)
        self._realize(built, inputs, output)
        return output

    def write(self, pixels: np.ndarray) -> None:
        del self.frames  # Encoding then takes no more memory than the run did.
        write_planes(self._output, pixels, self._alpha, like=self._files[0])
        if self.flags.save_schedule:
            with replacing(self.flags.save_schedule) as temporary:
                temporary.write_text(self._plan.schedule, encoding="utf-8")

    def account(self) -> str:
        is_saved = self.flags.schedule.lower().endswith(".sched")
        stages = "the stages that the file does not place" if is_saved else "every stage"
        return _saving(
            self._plan.before_bytes,
            self._plan.peak_bytes,
            min((item.limit for item in self._plan.covers), default=None),
            stages,
        )

    def _read(self, planes: list[np.ndarray]) -> list[np.ndarray]:
        for file in self._files:
            file.decode()
        return [planes.pop(0).copy() for _ in self._files]

    def _realize(self, built: Built, inputs: Mapping[str, np.ndarray], output: np.ndarray) -> None:
        function = self._planner(built.pipeline)
        function(**inputs, out=output)
        if function.variant is None:
            raise schedopt.MemoryLimitError(
                f"no whole schedule fits {self.flags.memory_limit}; give a limit in bytes, without --save-schedule"
            )
        self._plan = function.variant


class StreamedJob(Job):
    """One run of an app, with its images in temporary files, of which only some tiles are in memory at a time."""

    def blank(self, dtype: DTypeLike | None = None) -> np.ndarray:
        return temporary_array(self.frames[0].shape, dtype or self.frames[0].dtype)

    def prepare(self, built: Built, inputs: Mapping[str, np.ndarray], output: np.ndarray) -> None:
        if self._plan is None:
            self._plan = self._stream(built, inputs, output, dry_run=True)
            for file in self._files:
                file.decode()

    def account(self) -> str:
        plan = self._plan
        saving = _saving(plan.whole_run_bytes, plan.peak_bytes, plan.memory_limit, "the images and every stage")
        return f"Streamed it in tiles ({plan.tiles:,}) and passes ({plan.passes}).\n{saving}"

    def _read(self, planes: list[np.ndarray]) -> list[np.ndarray]:
        return planes

    def _realize(self, built: Built, inputs: Mapping[str, np.ndarray], output: np.ndarray) -> None:
        self._stream(built, inputs, output)

    def _stream(self, built: Built, inputs: Mapping[str, np.ndarray], output: np.ndarray, **options: Any) -> Any:
        limit, target = self.flags.memory_limit, self.flags.target
        return schedopt.stream(built.pipeline, inputs, output, memory_limit=limit, target=target, **options)


class App:
    def __init__(self, description: str | None, *, takes_frames: bool = False, iterates: bool = False) -> None:
        self._takes_frames, self._iterates = takes_frames, iterates
        self._parser = argparse.ArgumentParser(description=description)
        add = self._parser.add_argument
        add("inputs", nargs="+", metavar="INPUT", help="a PNG, JPEG or TIFF file, or a folder of them")
        add("-o", "--output", required=True, help="its ending chooses the format" + ("" if takes_frames else _MANY))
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

    @tidy_on_signals()
    def run(self, process: Callable[[Job], np.ndarray]) -> None:
        flags = self._parser.parse_intermixed_args()
        warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
        try:
            _run(flags, process, takes_frames=self._takes_frames, iterates=self._iterates)
        except schedopt.SchedoptError as error:
            print(f"error: {error}", file=sys.stderr)
            sys.exit(_STATUS.get(type(error), 1))


def _run(
    flags: argparse.Namespace, process: Callable[[Job], np.ndarray], *, takes_frames: bool, iterates: bool
) -> None:
    if flags.save_schedule:
        check_destination(flags.save_schedule)
    planner = lru_cache(_KEPT_PLANS)(partial(schedopt.compile, **_search(flags)))

    is_batch = not takes_frames and batches.is_batch([flags.inputs], [flags.output])

    def run_task(task: batches.FileTask) -> str:
        try:
            job = _job(flags, task, planner, repeats=is_batch or iterates)
            job.write(process(job))
        except (hl.HalideError, MemoryError) as error:
            raise schedopt.RunError(str(error).removeprefix("Error: ").strip() or "out of memory") from error
        return f"Wrote {task.outputs[0]}.\n{job.account()}"

    if is_batch:
        tasks = batches.tasks_of([flags.inputs], [flags.output], kinds=("picture", "tiff"))
        results = batches.run_tasks(tasks, run_task)
        account = f"Wrote {sum(isinstance(result, str) for result in results):,} of {len(tasks):,} images."
    else:
        frames = tuple(file for text in flags.inputs for file in batches.files_in(text))
        if len(frames) > MAX_FRAMES:
            raise schedopt.UsageError(
                f"{len(frames)} images are past the limit of {MAX_FRAMES}; keep the most different"
            )
        tasks, results, account = [], [], run_task(batches.FileTask(frames, (Path(flags.output),)))
    print(f"{account}\nThe process had at most {format_bytes(peak_resident_bytes())} resident.")
    batches.check_results(tasks, results)


def _job(flags: argparse.Namespace, task: batches.FileTask, planner: Planner, *, repeats: bool) -> Job:
    images.check_image_destination(task.outputs[0])
    files = [ImageFile(path) for path in task.inputs]
    for file in files:
        images.check_photograph(file.array)
    check_replaced_inputs([file.array for file in files], task.outputs)
    is_share = flags.memory_limit is not None and flags.memory_limit.strip().endswith("%")
    is_usual = flags.schedule.lower() == "optimized" and not flags.save_schedule
    can_stream = is_usual and not is_share and not hl.Target(flags.target).has_gpu_feature()
    must_stream = flags.memory_limit is not None or sum(file.size[0] * file.size[1] for file in files) > LARGE_PIXELS
    return (StreamedJob if can_stream and (must_stream or not repeats) else Job)(flags, files, task.outputs[0], planner)


@lru_cache(_KEPT_PLANS)
def _built(builder: Callable[..., Built], **options: Any) -> Built:
    return builder(**options)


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
