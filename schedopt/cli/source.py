"""The pipeline, sizes and inputs that a command line names."""

import difflib
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from schedopt.api.schedule import Schedule, directives_of
from schedopt.bridge.environment import target_name, threads_for
from schedopt.bridge.loading.load import Loaded, load_hlpipe, load_python
from schedopt.bridge.runtime.binding import bind
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.errors import UsageError
from schedopt.files import user_path
from schedopt.images import read_frames, read_image
from schedopt.ir.case import Case, extents
from schedopt.problem.problem import Problem
from schedopt.recursion import deep
from schedopt.runs.photos import arrays_for, as_rgb8, scaled
from schedopt.runs.samples import are_photographs, sample_arrays
from schedopt.schedule.names import base_name
from schedopt.sizing.sizes import LeadingExtents, read_size
from schedopt_pipelines import EXAMPLES, PHOTO, Built


class Source:
    """A built-in, FILE.hlpipe, FILE.py:NAME or MODULE:NAME, with the texts of the flags that say how it is run.

    `snapshot` is the pipeline as written, and `base` is what searches and saved schedules start from.
    """

    @deep
    def __init__(
        self,
        name: str,
        sizes: Sequence[str] | None = None,
        params: Sequence[str] | None = None,
        target: str | None = None,
        threads: int | None = None,
        images: Sequence[Path] | None = None,
        schedule: Path | None = None,
        *,
        unscheduled: bool = False,
        saved: Schedule | None = None,
    ) -> None:
        """`params` holds a generator's parameters as well as scalar Params, and `schedule` is a partial schedule.

        Where no flag says otherwise, the sizes, Params, threads and target are those that `saved`, or else
        `schedule`, was made for. With `unscheduled`, `base` is the bare algorithm.
        """
        self.name, self.example, self._unscheduled = name, EXAMPLES.get(name), unscheduled
        self.schedule = Schedule.load(schedule) if schedule else None
        made_for = next((item.made_for for item in (saved, self.schedule) if item and item.made_for), None)
        self.target = made_for.target if made_for and target is None else target
        self.threads = threads_for(self.target, made_for.threads if made_for and threads is None else threads)
        self.sizes: list[Any] = [read_size(text) for text in sizes or ()]
        paths = list(map(user_path, images or ()))
        self._images = read_frames(paths) if paths and (self.example or are_photographs(paths)) else []
        texts = dict(map(_read_assignment, params or ()))
        keeps_sizes = made_for is not None and not self.sizes and not paths
        if self.example:
            self._photo_sizes = self._built_in_sizes(made_for.cases if made_for and keeps_sizes else ())
            builds = [self.example.build(size, scheduled=False) for size in self._photo_sizes]
            self.sizes = list(map(_sizes_of, builds))
            loaded = Loaded(Snapshot.of(self.example.build(self._photo_sizes[0]).pipeline))
        else:
            loaded = _load(name, target_name(self.target), {**(made_for.generator_params if made_for else {}), **texts})
        self.snapshot, self.declared_inputs, self.settings = loaded
        self.params = {key: _read_number(key, text) for key, text in texts.items() if key not in self.settings}
        self._saved_cases = made_for.cases_for(self.snapshot.graph) if made_for else []
        if keeps_sizes:
            self.sizes = [{**case.outputs, **case.inputs} for case in self._saved_cases]
        elif self.sizes and len(self.sizes) != len(self._saved_cases):
            del self._saved_cases[1:]  # Other sizes take the Params of the first.
        if self._images and not self.example:
            self._size_by_images()
        elif paths and not self.example:
            if self.sizes:
                raise UsageError("only photographs are scaled to --size; leave it out, and the arrays set the size")
            self._size_by(sample_arrays(self.snapshot, paths))

    @cached_property
    @deep
    def base(self) -> Snapshot:
        snapshot = self.snapshot.unscheduled() if self._unscheduled else self.snapshot
        if self.schedule is not None:
            snapshot = self.schedule.base_of(snapshot)
            self.schedule.check_base(snapshot)
        return snapshot

    @deep
    def problem(self, snapshot: Snapshot | None = None) -> Problem:
        """Returns the Problem for `base` with the partial schedule, or for another schedule of the same algorithm."""
        params = [{**case.params, **self.params} for case in self._saved_cases] or self.params
        partial = directives_of(None if snapshot else self.schedule)
        return Problem(snapshot or self.base, self.sizes or None, params, self.target, self.threads, partial)

    def variant(self, name: str) -> Snapshot:
        """Returns a built-in under one of its other schedules, bound to the same pixels."""
        assert self.example is not None
        size = self._photo_sizes[0]
        if name == "expert":
            built = self.example.expert(size, target_name(self.target))
        else:
            built = self.example.variants[name](size)
        snapshot = Snapshot.of(built.pipeline)
        bind(snapshot, self.snapshot.bound_arrays())
        return snapshot

    def bind_photo(self) -> None:
        """Binds a built-in to the images given, or else to the photograph that ships with it.

        With several sizes, nothing is bound, and runs are on noise.
        """
        if not self.example or len(self._photo_sizes) > 1:
            return
        photos = [scaled(image, self._photo_sizes[0]) for image in self._images or [read_image(PHOTO)]]
        if len(photos) > 1:
            bind(self.snapshot, arrays_for(self.snapshot, photos))
        else:
            bind(self.snapshot, self.example.make_inputs(as_rgb8(photos[0].pixels)))

    def fit_images(self, case: Case) -> None:
        """Binds the images again at just the extents of `case`, since an input of any other size would get noise."""
        if self._images and not self.example:
            bind(self.snapshot, arrays_for(self.snapshot, self._images, case))

    @deep
    def bind_inputs(self, problem: Problem) -> None:
        """Binds the pixels that runs of `problem` should have."""
        self.fit_images(problem.cases[0])
        self.bind_photo()

    def _built_in_sizes(self, saved: Sequence[Case]) -> list[tuple[int, int]]:
        assert self.example is not None
        for size in self.sizes:
            if not isinstance(size, LeadingExtents) or len(size) < 2 or size[2:] not in ((), (3,)):
                raise UsageError(f"a built-in pipeline takes a size of 2 dimensions, such as 1920x1080, not {size}")
        if saved:
            return [_picture_size(case) or self.example.default_size for case in saved]
        natural = self._images[0].size if self._images else self.example.default_size
        return [(size[0], size[1]) for size in self.sizes or [natural]]

    def _size_by_images(self) -> None:
        """Binds the images, scaled to --size if there is one. Without it, they set the size."""
        if len(self.sizes) == 1 and isinstance(self.sizes[0], LeadingExtents) and len(self.sizes[0]) > 1:
            self._images = [scaled(image, (self.sizes[0][0], self.sizes[0][1])) for image in self._images]
        self._size_by(arrays_for(self.snapshot, self._images))

    def _size_by(self, arrays: Mapping[str, Any]) -> None:
        bind(self.snapshot, arrays)
        self.sizes = self.sizes or [{name: box for name, box in self.snapshot.hints().bound.items() if name in arrays}]


def _read_assignment(text: str) -> tuple[str, str]:
    """Splits NAME=VALUE."""
    name, equals, value = (part.strip() for part in text.partition("="))
    if not (name and equals):
        raise UsageError(f"cannot read the parameter {text!r}; write NAME=VALUE, as in radius=3")
    return name, value


def _read_number(name: str, text: str) -> float:
    """Reads the value of the scalar Param `name`: a number, true or false."""
    number = {"true": "1", "false": "0"}.get(text.lower(), text)
    try:
        return int(number) if number.lstrip("+-").isdigit() else float(number)
    except ValueError:
        raise UsageError(f"cannot read the parameter '{name}={text}'; write NAME=NUMBER, as in radius=3") from None


def _picture_size(case: Case) -> tuple[int, int] | None:
    """Returns the two largest extents of the largest input, in order, which for a built-in are those of --size."""
    pictures = [[extent for extent in extents(box) if extent > 4] for box in case.inputs.values()]
    return max(((found[0], found[1]) for found in pictures if len(found) == 2), default=None)


def _sizes_of(built: Built) -> dict[Any, Any]:
    outputs = [base_name(output.name()) for output in built.pipeline.outputs()]
    hints = Snapshot.of(built.pipeline).hints()
    return dict(zip(outputs, built.output_sizes, strict=True)) | {name: hints.estimated[name] for name in built.inputs}


def _load(name: str, target: str, params: Mapping[str, str]) -> Loaded:
    source, colon, attribute = name.rpartition(":")
    if name.lower().endswith(".hlpipe"):
        return Loaded(load_hlpipe(user_path(name)))
    if name.endswith(".py"):  # On Windows its drive has a colon too.
        return load_python(name, "", target, params)
    if colon:
        return load_python(source, attribute, target, params)
    near = f"did you mean {' or '.join(matches)}? " if (matches := _built_ins_like(name)) else ""
    raise UsageError(
        f"there is no built-in pipeline {name!r}; {near}`schedopt list` names them, and your own is given as "
        "FILE.py:NAME, MODULE:NAME or FILE.hlpipe"
    )


def _built_ins_like(text: str) -> list[str]:
    """Returns the built-in whose name is nearly `text`, or else those with such a word in their name or summary."""
    words = {name: re.findall(r"[a-z]+", f"{name} {example.summary}".lower()) for name, example in EXAMPLES.items()}
    described = [name for name in words if difflib.get_close_matches(text.lower(), words[name], 1, 0.75)]
    nearly, loosely = (difflib.get_close_matches(text, EXAMPLES, 1, cutoff) for cutoff in (0.8, 0.6))
    return nearly or described[:3] or loosely
