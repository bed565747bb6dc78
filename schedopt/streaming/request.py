"""All that a plan depends on. It holds no arrays, so equal requests share one plan."""

import pickle
from dataclasses import dataclass, field, fields
from typing import Any

from schedopt.cache.store import digest_of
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
    schedule: str = ""  # the caller's own, in place of a search
    is_thorough: bool = False  # whether even a short pass gets a search, since the job has been run often enough
    cache: Any = None  # as Store takes it

    @property
    def key(self) -> str:
        """Names the plan for other processes. Equal scripts build pipelines of equal bytes."""
        said = [getattr(self, item.name) for item in fields(self) if item.name != "flow"]
        return digest_of(self.flow.algorithm.data, self.flow.leading, said)

    @classmethod
    def of(cls, binding: Binding, memory_limit: int | str | None, threads: int, target: str) -> "StreamRequest":
        layouts = tuple((element, storage.layout) for element, storage in binding.arrays.items())
        params = {name: 1.0 if name in binding.free else value for name, value in binding.params.items()}
        bits = pickle.dumps(list(params.values()))
        return cls(binding.flow, layouts, tuple(params.items()), bits, memory_limit, threads, target)
