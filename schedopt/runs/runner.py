"""Streams a pipeline from one set of files to another. Files of one shape and type share a plan."""

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from schedopt.api.stream import stream
from schedopt.arrays.destinations import check_destinations, check_replaced_inputs
from schedopt.arrays.file_array import FileArray
from schedopt.arrays.formats import created, locate, open_array
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.bridge.streaming.algorithm import Placed
from schedopt.calling.signature import dtype_of
from schedopt.errors import MemoryLimitError
from schedopt.ir.case import Box, Case, extents
from schedopt.ir.graph import Graph
from schedopt.runs.inputs import FittedInput, fit_input, input_names
from schedopt.runs.outputs import OutputLayout
from schedopt.runs.sampling import sampling_of
from schedopt.runs.segments import with_cause, within_reach
from schedopt.sizing.sizes import read_cases
from schedopt.streaming.job import Streamed
from schedopt.streaming.output_sizes import output_boxes
from schedopt.units import parse_limit


def output_names(graph: Graph) -> list[str]:
    """A Tuple has one output for each element."""
    return [buffer for name in graph.outputs for buffer in graph.buffers_of(name)]


@dataclass(frozen=True, eq=False)
class FileRunner:
    """Inputs and outputs are given by their places in `input_names` and `output_names`."""

    pipeline_for: Callable[[Sequence[FileArray]], Snapshot]  # A built-in is built for the files' depth.
    memory_limit: str | None = None
    size: Any = None
    params: Mapping[str, Any] = field(default_factory=dict)
    target: str | None = None
    threads: int | None = None
    axes: Mapping[int, Sequence[str]] = field(default_factory=dict)
    as_stored: bool = False
    _known_boxes: dict[object, dict[str, Box]] = field(default_factory=dict, init=False)

    def run(self, inputs: Mapping[int, Path], outputs: Sequence[Path], *, dry_run: bool = False) -> Streamed:
        """No output is replaced until every one has been computed and encoded."""
        check_destinations(outputs)
        with contextlib.suppress(_Discarded), contextlib.ExitStack() as writing, contextlib.ExitStack() as reading:
            # The inputs are closed first, since Windows cannot replace a file that is open.
            files = {
                at: within_reach(reading.enter_context(open_array(path)), self._limit) for at, path in inputs.items()
            }
            check_replaced_inputs(list(files.values()), outputs)
            done = self._stream(self.pipeline_for(list(files.values())), files, outputs, writing, dry_run)
            if dry_run:
                raise _Discarded
        return done

    @property
    def _limit(self) -> int | None:
        """The limit in bytes. A share of the pipeline's peak is not known until that has been planned."""
        return None if self.memory_limit is None or "%" in self.memory_limit else parse_limit(self.memory_limit, 0)

    def _stream(
        self,
        snapshot: Snapshot,
        files: Mapping[int, FileArray],
        outputs: Sequence[Path],
        writing: contextlib.ExitStack,
        dry_run: bool,
    ) -> Streamed:
        graph = snapshot.graph
        lends_alpha = not self.as_stored and all(locate(path).format in ("picture", "tiff") for path in outputs)
        fitted, case, layouts = self._fit(snapshot, files, outputs, lends_alpha=lends_alpha)
        if lends_alpha and any(layout.model and layout.model.alpha and not layout.takes_alpha for layout in layouts):
            fitted, case, layouts = self._fit(snapshot, files, outputs, lends_alpha=False)
        owners = [(name, buffer) for name in graph.outputs for buffer in graph.buffers_of(name)]
        made, results = [], {}
        for (name, buffer), layout in zip(owners, layouts, strict=True):
            image = next((image for image, item in fitted.items() if item is layout.model), "")
            header = layout.header(partial(sampling_of, graph, case, name, image))
            made.append(writing.enter_context(created(layout.path, header, self._limit)))
            part, mins = layout.arranged(made[-1]), [low for low, _ in case.outputs[name]]
            results[buffer] = Placed(_for_stream(part), tuple(mins) if any(mins) else None)
        sources = {name: _for_stream(item.arranged) for name, item in fitted.items()}
        # The arrays are in order already. Saying so keeps `stream` from taking a narrow one for a photograph.
        ranks = {
            name: len(box) for name, box in {**case.inputs, **case.outputs}.items() if name in {*fitted, *graph.outputs}
        }
        options: dict[str, Any] = {
            "target": self.target,
            "axes": {name: range(rank)[::-1] for name, rank in ranks.items()},
        }
        run = partial(stream, snapshot, sources, results, self.memory_limit, self.params, self.threads, **options)
        try:
            planned = run(dry_run=True)
        except MemoryLimitError as error:
            raise with_cause(error, list(files.values()), self._limit) from None
        if dry_run:
            return planned
        for item in fitted.values():
            item.array.load()
        done = run()
        for layout, file in zip(layouts, made, strict=True):
            layout.copy_alpha(file)
            file.encode()
        return replace(done, planning_seconds=planned.planning_seconds + done.planning_seconds)

    def _fit(
        self, snapshot: Snapshot, files: Mapping[int, FileArray], outputs: Sequence[Path], *, lends_alpha: bool
    ) -> tuple[dict[str, FittedInput], Case, list[OutputLayout]]:
        graph, hints, names = snapshot.graph, snapshot.hints(), input_names(snapshot.graph)
        fit = partial(fit_input, as_stored=self.as_stored, lends_alpha=lends_alpha)
        fitted = {
            names[at]: fit(file, graph, hints, graph.inputs[names[at]], self.axes.get(at))
            for at, file in sorted(files.items())
        }
        boxes = {**hints.bound, **{name: item.box for name, item in fitted.items()}}
        if (key := (snapshot.data, *boxes.items())) not in self._known_boxes:
            self._known_boxes[key] = output_boxes(snapshot, boxes, self.size, self.params)
        case = Case(self._known_boxes[key], boxes, {**hints.values, **read_cases(graph, None, self.params)[0].params})
        model = max(fitted.values(), key=lambda item: (len(item.mapped), math.prod(item.array.shape)), default=None)
        kinds = [(name, kind) for name in graph.outputs for kind in graph.funcs[name].types]
        layouts = [
            OutputLayout.of(path, graph.funcs[name].args, extents(case.outputs[name]), dtype_of(kind, name), model)
            for path, (name, kind) in zip(outputs, kinds, strict=True)
        ]
        return fitted, case, layouts


class _Discarded(Exception):
    """Makes the outputs that have been begun go away, as after a failure."""


def _for_stream(array: FileArray) -> Any:
    """`stream` fits its tiles to a mapped file's strides. Other arrays stay wrapped, so errors name their files."""
    return array.data if isinstance(array.data, np.ndarray) else array
