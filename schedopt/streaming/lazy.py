"""Turns a plan into a Dask graph. Each tile is a task that depends on just the chunks that it reads."""

import itertools
import uuid
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import getitem
from typing import Any

import dask.array
import numpy as np
from dask.highlevelgraph import HighLevelGraph

from schedopt.calling.conversion import check_values
from schedopt.ir.case import Box
from schedopt.streaming.binding import Element
from schedopt.streaming.boxes import crop, overlap, shape_of
from schedopt.streaming.handles import Handle, Witness, witnesses_of
from schedopt.streaming.passes import StreamPass, StreamPlan, TileProgram
from schedopt.streaming.places import parts_of
from schedopt.streaming.reading import Gathered, seen_through
from schedopt.streaming.running import TileCall, call_for
from schedopt.streaming.storage import ArrayAccess, read_box

Key = tuple[Any, ...]


class _Mosaic:
    """Some blocks of an array. It reads as zero where it has none."""

    def __init__(self, dtype: np.dtype, blocks: Sequence[tuple[Any, Box]] = ()) -> None:
        self.dtype, self._blocks = dtype, blocks

    def read_into(self, pixels: np.ndarray, box: Box, transfer: int) -> None:
        pixels.fill(0)
        for block, held in self._blocks:
            if (part := overlap(box, held)) is not None:
                crop(pixels, box, part)[...] = crop(np.asarray(block), held, part)


class _BlockKeys:
    """The keys of an array's blocks, by their boxes."""

    def __init__(self, keys: Mapping[Box, Key]) -> None:
        self.keys = keys
        self.sides = [sorted(set(sides)) for sides in zip(*keys, strict=True)]

    @classmethod
    def of(cls, array: dask.array.Array, box: Box) -> "_BlockKeys":
        axes = [
            list(enumerate(zip(itertools.accumulate(sizes, initial=low), sizes, strict=False)))
            for sizes, (low, _) in zip(array.chunks, box[::-1], strict=True)
        ]
        blocks = itertools.product(*axes)
        return cls({tuple(side for _, side in block)[::-1]: (array.name, *(at for at, _ in block)) for block in blocks})

    def under(self, box: Box) -> list[Box]:
        axes = [
            sides[max(0, bisect_right(sides, (low, np.inf)) - 1) : bisect_right(sides, (low + extent - 1, np.inf))]
            for sides, (low, extent) in zip(self.sides, box, strict=False)
        ]
        return [block for block in itertools.product(*axes) if block in self.keys]


@dataclass(frozen=True, eq=False)
class _TileTask:
    call: TileCall
    blocks: Sequence[Sequence[Box] | None]  # for each window, the blocks that are passed, or None for one Handle
    dtypes: Sequence[np.dtype]

    def __call__(self, program: TileProgram, *arguments: Any) -> tuple[np.ndarray, ...]:
        call, given, inputs = self.call, iter(arguments), {}
        for window, blocks, dtype in zip(program.windows, self.blocks, self.dtypes, strict=True):
            source = next(given).open() if blocks is None else _Mosaic(dtype, [(next(given), box) for box in blocks])
            box = call.inputs[window.buffer]
            inputs[window.buffer] = (read_box(seen_through(window, source), box, program.transfer_bytes), box)
        results = [np.empty(shape_of(call.computed), dtype) for dtype in program.written.values()]
        code = program.code()
        code.run(inputs, [(pixels, call.computed) for pixels in results], call.params)
        return tuple(crop(pixels, call.computed, call.kept) for pixels in results)


def _received(dtype: np.dtype, what: str, witnesses: Sequence[Witness], block: Any) -> np.ndarray:
    """Returns a block of an input in the pipeline's type. Dask runs this where it has read the block."""
    for witness in witnesses:
        witness.check()
    check_values(block := np.asarray(block), dtype, what)
    return block.astype(dtype, copy=False)


def lazy_arrays(
    plan: StreamPlan, given: Mapping[Element, ArrayAccess], outputs: Sequence[Element]
) -> list[dask.array.Array]:
    token = uuid.uuid4().hex
    builder = _GraphBuilder(plan, {element: item for element, item in given.items() if element not in outputs}, token)
    for item in plan.passes:
        builder.add(item)
    shared = HighLevelGraph.from_collections(f"tiles-{token}", builder.tasks, builder.lazy_inputs)
    arrays = []
    for name, element in outputs:
        grid, layer_name = builder.grids[name, element], f"{name}-{element}-{token}"
        numbers = [{side: at for at, side in enumerate(sides)} for sides in grid.sides]
        layer: dict[Any, Key] = {
            (layer_name, *[*map(getitem, numbers, box)][::-1]): key for box, key in grid.keys.items()
        }
        graph = HighLevelGraph(
            {**shared.layers, layer_name: layer}, {**shared.dependencies, layer_name: {f"tiles-{token}"}}
        )
        chunks = tuple(tuple(extent for _, extent in sides) for sides in reversed(grid.sides))
        access = given[name, element]
        arrays.append(
            dask.array.Array(graph, layer_name, chunks, access.dtype).transpose(np.argsort(access.order).tolist())
        )
    return arrays


class _GraphBuilder:
    def __init__(self, plan: StreamPlan, inputs: Mapping[Element, ArrayAccess], token: str) -> None:
        self.tasks: dict[Any, Any] = {}
        self.grids = {element: _BlockKeys({}) for element in plan.stores}
        self._dtypes = {element: store.dtype for element, store in plan.stores.items()}
        self._dtypes |= {element: item.dtype for element, item in inputs.items()}
        self._token = token
        self.lazy_inputs: list[Any] = []
        self._held: dict[Element, Key] = {}  # A task slices these directly, and so reads no more than its halo.
        for element, item in inputs.items():
            if isinstance(item.array, dask.array.Array):
                receive = partial(_received, item.dtype, item.what, witnesses_of(parts_of(item.array)))
                blocks = item.array.transpose(item.order)
                self.lazy_inputs.append(blocks.map_blocks(receive, meta=np.empty((0,) * blocks.ndim, item.dtype)))
                self.grids[element] = _BlockKeys.of(self.lazy_inputs[-1], item.box)
            else:
                self._held[element] = self._add(element[0], Handle.of(item))

    def add(self, item: StreamPass) -> None:
        """Adds a task for each tile. An update's tiles with the same box each start from the one before."""
        program = item.program
        code, program_key = program.code(), self._add("program", program)
        made: dict[Element, dict[Box, Key]] = {element: {} for element in program.written}
        dtypes = [self._dtypes[window.array] for window in program.windows]
        for tile in item.tiles():
            call, keys = call_for(program, code, tile), []
            blocks: list[list[Box] | None] = []
            for window, dtype in zip(program.windows, dtypes, strict=True):
                if window.array in self._held:
                    blocks.append(None)
                    keys.append(self._held[window.array])
                    continue
                grid, box = self.grids[window.array], call.inputs[window.buffer]
                if call.kept in made.get(window.array, ()):
                    grid = _BlockKeys({call.kept: made[window.array][call.kept]})
                source = seen_through(window, _Mosaic(dtype))
                reads = source.reads(box) if isinstance(source, Gathered) else [box]
                blocks.append(found := list(dict.fromkeys(block for part in reads for block in grid.under(part))))
                keys += map(grid.keys.__getitem__, found)
            key = self._add(item.name, (_TileTask(call, blocks, dtypes), program_key, *keys))
            for number, element in enumerate(program.written):
                made[element][call.kept] = self._add(f"{element[0]}-part", (getitem, key, number))
        self.grids |= {element: _BlockKeys(keys) for element, keys in made.items()}

    def _add(self, name: str, task: Any) -> Key:
        key = (f"{name}-{self._token}", len(self.tasks))
        self.tasks[key] = task
        return key
