"""Runs tiles in this process.

With room for two tiles, the next is read and the last is written while Halide works on the present one:

    reader   read 1 | read 2    | read 3    |
    Halide          | compute 1 | compute 2 | compute 3
    writer                      | write 1   | write 2   | write 3
"""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from schedopt.ir.case import Box
from schedopt.streaming.binding import Element
from schedopt.streaming.boxes import crop, points, shape_of
from schedopt.streaming.passes import PassTile, TileProgram
from schedopt.streaming.reading import TileReader, fits_indices
from schedopt.streaming.storage import ArrayAccess
from schedopt.streaming.tile_code import Crop, TileCode


@dataclass
class Traffic:
    bytes_read: int = 0
    bytes_written: int = 0

    def add(self, other: "Traffic") -> None:
        self.bytes_read += other.bytes_read
        self.bytes_written += other.bytes_written


class TileCall(NamedTuple):
    """A tile, with the boxes that Halide asks for."""

    params: Mapping[str, Any]
    computed: Box
    kept: Box  # a schedule may compute more than the tile, and that belongs to its neighbours
    inputs: Mapping[str, Box]


def call_for(program: TileProgram, code: TileCode, tile: PassTile) -> TileCall:
    params = {**program.params, **tile.params}
    computed, inputs = code.required(tile.box, params)
    kept = tuple(computed[dim] if dim in program.swept else side for dim, side in enumerate(tile.box))
    return TileCall(params, computed, kept, inputs)


def run_tiles(
    program: TileProgram,
    tiles: Iterable[PassTile],
    arrays: Mapping[Element, ArrayAccess],
    advance: Callable[[int], object] = lambda _: None,
    overlaps: bool = True,
) -> Traffic:
    code, traffic = program.code(), Traffic()
    readers = {window.buffer: TileReader(window, arrays[window.array], program) for window in program.windows}
    # What an update has done so far can be read only once the tile before has been written.
    late = [window.buffer for window in program.windows if window.array in program.written]
    early = [buffer for buffer in readers if buffer not in late]

    def read(buffers: list[str], call: TileCall, following: TileCall | None) -> dict[str, Crop]:
        ahead = following.inputs if following else {}
        return {name: (readers[name].read(call.inputs[name], ahead.get(name)), call.inputs[name]) for name in buffers}

    def write(call: TileCall, results: dict[Element, np.ndarray]) -> None:
        while results:
            element, pixels = results.popitem()
            arrays[element].write(crop(pixels, call.computed, call.kept), call.kept, program.transfer_bytes)

    def compute(call: TileCall, inputs: dict[str, Crop]) -> dict[Element, np.ndarray]:
        """Returns the results that are still to be written. The others were computed where they belong."""
        outputs, unwritten = [], {}
        for element, dtype in program.written.items():
            pixels = arrays[element].view(call.kept) if call.kept == call.computed and not late else None
            if pixels is None or not fits_indices(pixels, call.kept, program):
                pixels = unwritten[element] = np.empty(shape_of(call.computed), dtype)
            outputs.append((pixels, call.computed))
            traffic.bytes_written += points(call.kept) * dtype.itemsize
        code.run(inputs | read(late, call, None), outputs, call.params)
        inputs.clear()
        return unwritten

    is_ahead = program.is_roomy and overlaps
    calls = itertools.chain((call_for(program, code, tile) for tile in tiles), [None])
    with _helper(is_ahead) as reader, _helper(is_ahead and not late) as writer:
        reads = (
            (call, reader.submit(read, early, call, following)) for call, following in itertools.pairwise(calls) if call
        )
        writing: Future[None] | None = None
        for call, reading in _one_ahead(reads) if is_ahead else reads:
            results = compute(call, reading.result())
            if writing:
                writing.result()
            writing = writer.submit(write, call, results)
            advance(1)
        if writing:
            writing.result()
    traffic.bytes_read = sum(item.bytes_read for item in readers.values())
    return traffic


def _one_ahead(items: Iterator[Any]) -> Iterator[Any]:
    return (item for item, _ in itertools.pairwise(itertools.chain(items, [None])))


class _AtOnce(Executor):
    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(function(*args, **kwargs))
        return future


def _helper(is_thread: bool) -> contextlib.AbstractContextManager[Executor]:
    return ThreadPoolExecutor(1, "schedopt") if is_thread else _AtOnce()
