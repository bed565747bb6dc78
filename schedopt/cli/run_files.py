"""Reads the flags of `schedopt run` into a runner and the files that it is to work on."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from schedopt.arrays.batches import FileTask, is_batch, tasks_of
from schedopt.arrays.file_array import FileArray
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.cli.source import Source
from schedopt.errors import UsageError
from schedopt.files import user_path
from schedopt.runs.dimensions import read_axes
from schedopt.runs.inputs import input_names
from schedopt.runs.runner import output_names
from schedopt.schedule.names import base_name
from schedopt.streaming.binding import find_name


class NamedFiles(NamedTuple):
    places: tuple[int, ...]  # of the inputs that get files
    tasks: list[FileTask]
    is_batch: bool


def named_files(snapshot: Snapshot, inputs: Sequence[str], outputs: Sequence[str]) -> NamedFiles:
    sources, results = input_names(snapshot.graph), output_names(snapshot.graph)
    written, read = _assigned(outputs, results, "output"), _assigned(inputs, sources, "input")
    if missing := [base_name(name) for at, name in enumerate(results) if at not in written]:
        raise UsageError(f"no file was given for the output {missing[0]}; add -o {missing[0]}=FILE")
    if missing := [
        base_name(name) for at, name in enumerate(sources) if at not in read and name not in snapshot.hints().bound
    ]:
        raise UsageError(f"no file was given for the input {missing[0]}; add --input {missing[0]}=FILE")
    lists, patterns = list(read.values()), [texts[0] for _, texts in sorted(written.items())]
    if is_batch(lists, patterns):
        return NamedFiles(tuple(read), tasks_of(lists, patterns), True)
    return NamedFiles(
        tuple(read), [FileTask(tuple(Path(texts[0]) for texts in lists), tuple(map(Path, patterns)))], False
    )


def stated_axes(snapshot: Snapshot, texts: Sequence[str]) -> Mapping[int, Sequence[str]]:
    """AXES is for every input that has as many dimensions as an output, or else for all. NAME=AXES is for one."""
    graph, names = snapshot.graph, input_names(snapshot.graph)
    found: dict[int, Sequence[str]] = {}
    ranks = {len(graph.funcs[name].args) for name in graph.outputs}
    alike = [at for at, name in enumerate(names) if graph.inputs[name].dimensions in ranks] or range(len(names))
    for key, _, text in sorted((text.rpartition("=") for text in texts), key=lambda parts: bool(parts[0])):
        found |= dict.fromkeys([names.index(find_name(key, names, "input"))] if key else alike, read_axes(text))
    return found


def pipeline_for(source: Source) -> Callable[[Sequence[FileArray]], Snapshot]:
    """A built-in is built at the depth of its deepest input, and for one channel if that is what measurements have."""
    example = source.example
    if example is None or "dtype" not in (options := inspect.signature(example.build).parameters):
        return lambda _: source.snapshot

    @cache
    def built(*, is_deep: bool, is_grey: bool) -> Snapshot:
        channels = {"channels": 1} if is_grey and "channels" in options else {}
        dtype = np.uint16 if is_deep else np.uint8
        return Snapshot.of(example.build(example.default_size, scheduled=False, dtype=dtype, **channels).pipeline)

    def is_grey(file: FileArray) -> bool:
        if not any(file.axes):
            return file.ndim == 3 and file.shape[0] == 1
        return not file.metadata.is_photograph and 3 not in (
            file.header.extent("c"),
            file.header.extent("s") - (file.metadata.alpha is not None),
        )

    return lambda files: built(is_deep=any(file.dtype.itemsize > 1 for file in files), is_grey=all(map(is_grey, files)))


def _assigned(texts: Sequence[str], names: Sequence[str], kind: str) -> dict[int, list[str]]:
    """Matches FILE and NAME=FILE to the places of the names. Files with no name take the remaining places in order.

    An input may get several files. So do those with no name, if only one input is left for them.
    """
    found: dict[int, list[str]] = {}
    unnamed = []
    for text in texts:
        key, equals, path = text.partition("=")
        is_known = any(key in (name, base_name(name)) for name in names)
        is_name = key.replace(".", "_").replace("$", "_").isidentifier() and not user_path(text).exists()
        if not equals or not (is_known or (is_name and (kind == "input" or len(names) > 1))):
            unnamed.append(text)
        elif (at := names.index(find_name(key, names, kind))) in found and kind == "output":
            raise UsageError(f"two files were given for the output {key}; keep one")
        else:
            found.setdefault(at, []).append(path)
    rest = [at for at in range(len(names)) if at not in found]
    if kind == "input" and len(rest) == 1 and unnamed:
        return found | {rest[0]: unnamed}
    if len(unnamed) > len(rest):
        listed = ", ".join(map(base_name, names)) or "none"
        raise UsageError(f"{len(texts)} {kind} files were given, but the pipeline's {kind}s are: {listed}")
    return found | {at: [text] for at, text in zip(rest, unnamed, strict=False)}
