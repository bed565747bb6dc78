"""Streams a pipeline from files to files: .npy, Zarr and images."""

import contextlib
import inspect
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from schedopt.api.stream import stream
from schedopt.bridge.loading.photos import MOST_CHANNELS, converted, declared_channels, planes_of
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.bridge.streaming.algorithm import Placed, dtype_of
from schedopt.cli.source import Source
from schedopt.errors import SchedoptWarning, UsageError
from schedopt.files import user_path
from schedopt.images import Image, check_image_destination, check_samples
from schedopt.ir.case import Box, Hints
from schedopt.ir.graph import Input
from schedopt.large_images import ImageFile, check_planes, temporary_array, write_planes
from schedopt.recursion import deep
from schedopt.schedule.names import base_name
from schedopt.sizing.sizes import read_size
from schedopt.streaming import array_files
from schedopt.streaming.binding import find_name
from schedopt.streaming.boxes import shape_of
from schedopt.streaming.job import Streamed
from schedopt.streaming.output_sizes import output_boxes
from schedopt.streaming.storage import whole
from schedopt.units import parse_limit


@deep
def run_files(
    pipeline: str,
    inputs: Sequence[str],
    outputs: Sequence[str],
    memory_limit: str | None,
    size: str | None,
    params: Sequence[str] | None,
    target: str | None,
    threads: int | None,
    *,
    dry_run: bool = False,
) -> Streamed:
    """Takes the texts of the flags of `schedopt run`. No output is replaced until every tile has been computed."""
    limit = None if memory_limit is None else parse_limit(memory_limit, 0)
    extents = None if size is None else read_size(size)
    source = Source(pipeline, None, params, target, threads)
    snapshot, graph = source.snapshot, source.snapshot.graph
    buffers = [buffer for name in graph.outputs for buffer in graph.buffers_of(name)]
    destinations = _assigned(outputs, buffers, "output")
    _check_destinations(destinations, buffers)
    names = sorted(name for name, item in graph.inputs.items() if item.is_buffer)
    files = {
        name: array_files.open_array(path) if _is_array(path) else ImageFile(path)
        for name, path in _assigned(inputs, names, "input").items()
    }
    if source.example and "dtype" in inspect.signature(source.example.build).parameters:
        snapshot, files = _built_for(source, files)
        graph = snapshot.graph
        rebuilt = [buffer for name in graph.outputs for buffer in graph.buffers_of(name)]
        destinations = {new: destinations[old] for old, new in zip(buffers, rebuilt, strict=True)}
    hints = snapshot.hints()
    arrays = {name: _fitted(file, graph.inputs[name], hints) for name, file in files.items()}
    if missing := [
        name for name, item in graph.inputs.items() if item.is_buffer and name not in {*arrays, *hints.bound}
    ]:
        raise UsageError(
            f"no file was given for the input {base_name(missing[0])}; add --input {base_name(missing[0])}=FILE"
        )
    boxes = output_boxes(
        snapshot, {**hints.bound, **{name: whole(item).box for name, item in arrays.items()}}, extents, source.params
    )
    pictures = [file for file in files.values() if isinstance(file, ImageFile)]

    with contextlib.suppress(_Discarded), contextlib.ExitStack() as stack:
        made, finishes = {}, []
        for name in graph.outputs:
            for buffer, kind in zip(graph.buffers_of(name), graph.funcs[name].types, strict=True):
                path, box, dtype = destinations[buffer], boxes[name], dtype_of(kind, name)
                if array_files.is_npy(path):
                    array = stack.enter_context(array_files.new_npy(path, shape_of(box), dtype))
                elif _is_array(path):
                    chunks = _chunks(box, dtype, limit, arrays)
                    array = stack.enter_context(array_files.new_zarr(path, shape_of(box), dtype, chunks))
                else:
                    array, finish = _new_image(path, box, dtype, pictures[0] if pictures else None)
                    finishes.append(finish)
                made[buffer] = Placed(array, tuple(low for low, _ in box) if any(low for low, _ in box) else None)
        run = partial(stream, snapshot, arrays, made, memory_limit, source.params, threads, target=target)
        planned = run(dry_run=True)
        if dry_run:
            raise _Discarded
        for picture in pictures:
            picture.decode()
        done = run()
        for finish in finishes:
            finish()
    return planned if dry_run else replace(done, planning_seconds=planned.planning_seconds + done.planning_seconds)


class _Discarded(Exception):
    """Makes the outputs that have been begun go away, as after a failure."""


def _is_array(path: Path) -> bool:
    return array_files.is_npy(path) or array_files.is_zarr(path)


def _assigned(texts: Sequence[str], names: Sequence[str], kind: str) -> dict[str, Path]:
    """Matches FILE and NAME=FILE to names. The files without a name take the remaining names in order."""
    found: dict[str, Path] = {}
    unnamed = []
    for text in texts:
        key, equals, path = text.partition("=")
        is_known = any(key in (name, base_name(name)) for name in names)
        is_name = key.replace(".", "_").replace("$", "_").isidentifier() and not user_path(text).exists()
        if not equals or not (is_known or (is_name and (kind == "input" or len(names) > 1))):
            unnamed.append(Path(text))
        elif (name := find_name(key, names, kind)) in found:
            raise UsageError(f"two files were given for the {kind} {key}; keep one")
        else:
            found[name] = Path(path)
    rest = [name for name in names if name not in found]
    if len(unnamed) > len(rest):
        listed = ", ".join(map(base_name, names)) or "none"
        raise UsageError(f"{len(texts)} {kind} files were given, but the pipeline's {kind}s are: {listed}")
    return found | dict(zip(rest, unnamed, strict=False))


def _check_destinations(destinations: Mapping[str, Path], buffers: Sequence[str]) -> None:
    if missing := [base_name(buffer) for buffer in buffers if buffer not in destinations]:
        raise UsageError(f"no file was given for the output {missing[0]}; add -o {missing[0]}=FILE")
    places = [os.path.realpath(user_path(path)) for path in destinations.values()]
    for path, place in zip(destinations.values(), places, strict=True):
        if places.count(place) > 1:
            raise UsageError(f"Two outputs would go to {path}. Give each its own file.")
        if _is_array(path):
            array_files.check_array_destination(path)
        else:
            check_image_destination(path, also=(".npy", ".zarr"))


def _built_for(source: Source, files: Mapping[str, Any]) -> tuple[Snapshot, dict[str, Any]]:
    """Returns a built-in at the depth of its deepest input, and the files under its inputs' names."""
    assert source.example is not None
    dtype = np.uint16 if any(file.dtype == np.uint16 for file in files.values()) else np.uint8
    snapshot = Snapshot.of(source.example.build(source.example.default_size, scheduled=False, dtype=dtype).pipeline)
    return snapshot, {find_name(base_name(name), snapshot.graph.inputs, "input"): file for name, file in files.items()}


def _fitted(file: Any, item: Input, hints: Hints) -> Any:
    """Returns the array for an input. Only an image is converted to the input's type and channels."""
    name = base_name(item.name)
    if not isinstance(file, ImageFile):
        channels = item.dimensions == 3 and (hints.constrained[item.name][2][1] or hints.estimated[item.name][2][1])
        if channels and len(file.shape) == 3 and file.shape[2] == channels <= MOST_CHANNELS < file.shape[0]:
            raise UsageError(
                f"the input {name} has its channels in dimension 2, which is NumPy's first axis, but its array has "
                f"the shape {tuple(file.shape)}; save it as array.transpose(2, 0, 1)"
            )
        return file
    if item.dimensions not in (2, 3):
        raise UsageError(
            f"the input {name} has {item.dimensions} dimensions, so {file.path} cannot fill it; use .npy or Zarr"
        )
    dim, channels = declared_channels(hints, item)
    dtype = dtype_of(item.type, name)
    if file.dtype == dtype and (file.bands == channels or (item.dimensions == 3 and file.bands > MOST_CHANNELS)):
        planes = file.planes()
    elif file.bands > MOST_CHANNELS or (file.dtype == dtype and dtype not in (np.uint8, np.uint16)):
        if item.dimensions == 2 or file.dtype != dtype:
            raise UsageError(
                f"{file.path} has {file.bands} channels of {file.dtype}, which the input {name} cannot take"
            )
        planes = file.planes()
    else:
        check_samples(file.path, file.dtype)
        if dtype.itemsize < file.dtype.itemsize:
            warnings.warn(f"{file.path} has 16 bits a channel, and is cut to the {dtype} of {name}", SchedoptWarning, 2)
        planes = file.planes(lambda samples: converted(planes_of(Image.of(samples), channels), item))
    return planes[0] if item.dimensions == 2 else np.moveaxis(planes, 0, 2 - dim)


def _chunks(box: Box, dtype: np.dtype, limit: int | None, inputs: Mapping[str, Any]) -> Sequence[int]:
    alike = (item.chunks for item in inputs.values() if hasattr(item, "chunks") and item.shape == shape_of(box))
    return next(alike, None) or array_files.even_chunks(shape_of(box), dtype.itemsize, limit)


def _new_image(path: Path, box: Box, dtype: np.dtype, like: ImageFile | None) -> tuple[np.ndarray, Callable[[], None]]:
    """Returns the array for an output, and the function that encodes it. The first input lends its alpha."""
    shape = shape_of(box)
    if len(shape) not in (2, 3):
        raise UsageError(f"Cannot write {path}: an image cannot hold {len(shape)} dimensions. Use .npy or .zarr.")
    array = temporary_array(shape, dtype)
    is_interleaved = len(shape) == 3 and shape[2] <= MOST_CHANNELS < shape[0]
    planes = array[None] if len(shape) == 2 else np.moveaxis(array, 2 * is_interleaved, 0)
    check_planes(path, planes.shape, dtype)
    alpha = like.alpha() if like and like.size == planes.shape[:0:-1] and len(planes) in (1, 3) else None
    return array, partial(write_planes, path, planes, alpha, like)
