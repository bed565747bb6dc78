"""All that a plan depends on. It holds no arrays, so equal requests share one plan."""

import pickle
from dataclasses import dataclass, field

from schedopt.ir.case import Scalar
from schedopt.streaming.binding import Binding, Element
from schedopt.streaming.dataflow import Dataflow
from schedopt.streaming.storage import ArrayLayout


@dataclass(frozen=True)
class StreamRequest:
    flow: Dataflow
    layouts: tuple[tuple[Element, ArrayLayout], ...]
    params: tuple[tuple[str, Scalar], ...] = field(compare=False)
    param_bits: bytes  # As numbers, -0.0 would equal 0.0 and a NaN would not equal itself.
    memory_limit: int | str | None
    threads: int
    target: str
    workers: int = 0  # if there are any, a tile holds whole chunks of its outputs, so that no two write the same one
    is_lazy: bool = False  # tiles are Dask's tasks: each is read alone, and an update carries whole rows of its Func
    chunks: tuple[tuple[str, tuple[int, ...]], ...] = ()  # tile extents that the caller has fixed, by output

    @classmethod
    def of(cls, binding: Binding, memory_limit: int | str | None, threads: int, target: str) -> "StreamRequest":
        layouts = tuple((element, storage.layout) for element, storage in binding.arrays.items())
        bits = pickle.dumps(list(binding.params.values()))
        return cls(binding.flow, layouts, tuple(binding.params.items()), bits, memory_limit, threads, target)
