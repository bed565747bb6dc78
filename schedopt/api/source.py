"""The pipeline, sizes and inputs that the command line names."""

import difflib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from schedopt.api.schedule import Schedule, directives_of
from schedopt.bridge.environment import target_name
from schedopt.bridge.loading.load import Loaded, load_hlpipe, load_python
from schedopt.bridge.loading.photos import arrays_for, as_rgb8
from schedopt.bridge.runtime.binding import bind
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.errors import UsageError
from schedopt.images import read_frames, read_image, resized
from schedopt.problem.problem import Problem
from schedopt.schedule.names import base_name
from schedopt.sizing.sizes import MAX_EXTENT, LeadingExtents
from schedopt_pipelines import DEFAULT_SIZE, EXAMPLES, PHOTO, Built

_EXTENTS = re.compile(r"\d{1,12}(\s*[x×*,]\s*\d{1,12})*", re.IGNORECASE)  # noqa: RUF001


class Source:
    def __init__(
        self,
        name: str,
        sizes: Sequence[str] | None,
        params: Sequence[str] | None,
        target: str | None,
        threads: int | None,
        images: Sequence[Path] | None = None,
        schedule: Path | None = None,
    ) -> None:
        """`params` holds a generator's parameters as well as scalar Params. `schedule` is a partial schedule."""
        self.name, self.target, self.threads = name, target, threads
        self.example = EXAMPLES.get(name)
        self.sizes: list[Any] = [_size(text) for text in sizes or ()]
        self.schedule = Schedule.load(schedule) if schedule else None
        texts = dict(map(_assignment, params or ()))
        self._images = read_frames(images) if images else []
        if self.example:
            self._photo_sizes = self._built_in_sizes()
            self.sizes = [self._sizes_of(self.example.build(size, scheduled=False)) for size in self._photo_sizes]
            loaded = Loaded(Snapshot.of(self.example.build(self._photo_sizes[0]).pipeline))
        else:
            loaded = _load(name, target_name(target), texts)
        self.snapshot, self.declared_inputs = loaded.snapshot, loaded.inputs
        self.params = {key: _number(key, text) for key, text in texts.items() if key not in loaded.settings}
        if self._images and not self.example:
            self._bind_images()

    def problem(self, snapshot: Snapshot | None = None) -> Problem:
        sizes = self.sizes or None
        return Problem(
            snapshot or self.snapshot, sizes, self.params, self.target, self.threads, directives_of(self.schedule)
        )

    def variant(self, name: str) -> Snapshot:
        assert self.example is not None
        snapshot = Snapshot.of(self.example.variants[name](self._photo_sizes[0]).pipeline)
        bind(snapshot, self.snapshot.bound_arrays())
        return snapshot

    def bind_photo(self) -> None:
        """A built-in runs on the images given, else on the photograph that ships with it; several sizes get noise."""
        if not self.example or len(self._photo_sizes) > 1:
            return
        photos = [resized(image.pixels, self._photo_sizes[0]) for image in self._images or [read_image(PHOTO)]]
        if len(photos) > 1:
            bind(self.snapshot, arrays_for(self.snapshot.graph, photos))
        else:
            bind(self.snapshot, self.example.make_inputs(as_rgb8(photos[0])))

    def _built_in_sizes(self) -> list[tuple[int, int]]:
        for size in self.sizes:
            if not isinstance(size, LeadingExtents) or len(size) < 2 or size[2:] not in ((), (3,)):
                raise UsageError(f"a built-in pipeline takes a size of 2 dimensions, such as 1920x1080, not {size}")
        natural = self._images[0].pixels.shape[1::-1] if self._images else DEFAULT_SIZE
        return [(size[0], size[1]) for size in self.sizes or [natural]]

    @staticmethod
    def _sizes_of(built: Built) -> dict[Any, Any]:
        outputs = [base_name(output.name()) for output in built.pipeline.outputs()]
        hints = Snapshot.of(built.pipeline).hints()
        return dict(zip(outputs, built.output_sizes, strict=True)) | {
            name: hints.estimated[name] for name in built.inputs
        }

    def _bind_images(self) -> None:
        photos = [image.pixels for image in self._images]
        if len(self.sizes) == 1 and isinstance(self.sizes[0], LeadingExtents) and len(self.sizes[0]) > 1:
            photos = [resized(photo, (self.sizes[0][0], self.sizes[0][1])) for photo in photos]
        arrays = arrays_for(self.snapshot.graph, photos)
        bind(self.snapshot, arrays)
        self.sizes = self.sizes or [{name: array.shape[::-1] for name, array in arrays.items()}]


def _load(name: str, target: str, params: Mapping[str, str]) -> Loaded:
    source, colon, attribute = name.rpartition(":")
    if name.lower().endswith(".hlpipe"):
        return Loaded(load_hlpipe(Path(name).expanduser()))
    if colon or name.endswith(".py"):
        return load_python(source if colon else name, attribute if colon else "", target, params)
    near = "".join(f"did you mean {match}? " for match in difflib.get_close_matches(name, EXAMPLES, 1))
    raise UsageError(
        f"there is no built-in pipeline {name!r}; {near}`schedopt list` names them, and your own is given as "
        "FILE.py:NAME, MODULE:NAME or FILE.hlpipe"
    )


def _size(text: str) -> LeadingExtents | dict[str, tuple[int, ...]]:
    if "=" in text:
        pairs = [part.partition("=") for part in re.split(r",(?=[^,=]+=)", text)]
        return {name.strip(): tuple(_extents(value)) for name, _, value in pairs}
    return _extents(text)


def _extents(text: str) -> LeadingExtents:
    found = LeadingExtents(map(int, re.findall(r"\d+", text))) if _EXTENTS.fullmatch(text.strip()) else None
    if not found or not all(1 <= extent <= MAX_EXTENT for extent in found):
        raise UsageError(f"cannot read the size {text!r}; write extents from 1 to {MAX_EXTENT:,}, as in 1920x1080")
    return found


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not (name and equals):
        raise UsageError(f"cannot read the parameter {text!r}; write NAME=VALUE, as in radius=3")
    return name, value


def _number(name: str, text: str) -> float:
    number = {"true": "1", "false": "0"}.get(text.lower(), text)
    try:
        return int(number) if number.lstrip("+-").isdigit() else float(number)
    except ValueError:
        raise UsageError(f"cannot read the parameter '{name}={text}'; write NAME=NUMBER, as in radius=3") from None
