"""Turns the arrays of a call into a Job. This is done once for each set of shapes, strides and types."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from schedopt.calling.arguments import check_arrays, check_constraints, stated_shapes
from schedopt.calling.axes import Order, orders_of
from schedopt.calling.code import Buffer, Code, bounds_query
from schedopt.calling.jobs import Job, Passage, address_of
from schedopt.calling.shapes import Required, output_boxes
from schedopt.calling.signature import Signature, dtype_of
from schedopt.calling.variants import Situation, Variant, situation_of
from schedopt.errors import MemoryLimitError, RunError, UsageError
from schedopt.ir.case import MAX_EXTENT, Box, Scalar, contains, extents
from schedopt.ir.expr import Type

Run = Callable[[Sequence[np.ndarray], list[int], Sequence[Any]], None]
_NUMPY_ALIGNMENT = 16


class Source(Protocol):
    """Where a Function gets its code: from a pipeline and the cache, or from a saved library."""

    signature: Signature
    has_own_schedule: bool  # An author's schedule may round its loops up, and so read more than the algorithm does.

    def any_code(self, situation: Situation) -> Code | None:
        """Returns code that is at hand and can answer the call's bounds query."""

    def required(self, situation: Situation) -> Mapping[str, Box]:
        """Answers that query when there is no such code."""

    def variant_for(self, situation: Situation) -> tuple[Variant, Code]:
        """Raises MemoryLimitError if no code does the call within the memory limit."""

    def streaming(self, situation: Situation, orders: Mapping[str, Order], error: MemoryLimitError) -> Run:
        """Returns what does such a call tile by tile, or raises the error."""

    def library(self, name: str, target: str | None) -> tuple[bytes, dict[str, Any]]:
        """Returns a shared library with all the variants, and its manifest."""


class _Array(NamedTuple):
    """An array that the caller gave, or that each call will make."""

    owner: str  # the input or output
    type: Type  # of the pipeline
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype
    address: int


class Prepared(NamedTuple):
    run: Run
    results: list[tuple[tuple[int, ...], np.dtype]]  # the shape and type of each output array
    variant: Variant | None  # None if the call is streamed


class Preparation:
    """The work of preparing one call. `outs` has an array for each output buffer, or none."""

    def __init__(
        self,
        source: Source,
        axes: Any,
        inputs: Sequence[np.ndarray],
        params: Mapping[str, Scalar],
        outs: Sequence[np.ndarray],
        shape: Any,
    ) -> None:
        self._source, self._params = source, params
        self._signature = signature = source.signature
        self._owners = {item.name: (item.name, item.type) for item in signature.inputs} | {
            name: (output.name, kind)
            for output in signature.outputs
            for name, kind in zip(output.buffers, output.types, strict=True)
        }
        self._given = dict(zip(self._owners, [*inputs, *outs], strict=False))
        self._shapes = {self._owners[name][0]: array.shape for name, array in self._given.items()}
        self._shapes |= stated_shapes(signature, shape, self._shapes)
        check_arrays(signature, self._given, self._shapes)
        self._orders, self._frames = orders_of(signature, self._shapes, axes)
        self._sides = {name: self._by_dim(name, shape) for name, shape in self._shapes.items()}
        at_zero = {item.name: tuple((0, side) for side in self._sides[item.name]) for item in signature.inputs}
        settled = signature.constraints.settled(at_zero, params)  # The pipeline may say where an input starts.
        self._inputs = {
            name: tuple((low, side) for (low, _), side in zip(settled[name], self._sides[name], strict=True))
            for name in at_zero
        }

    def prepared(self) -> Prepared:
        if any(0 in shape for shape in self._shapes.values()):
            return self._for_nothing()
        rough = self._situation(output_boxes(self._signature, self._inputs, self._params, self._sides, None))
        situation, required = rough, self._asker(rough)
        if not self._holds(required(rough.outputs)):
            bare = self._asker(rough._replace(is_bare=True)) if self._source.has_own_schedule else required
            situation = self._situation(output_boxes(self._signature, self._inputs, self._params, self._sides, bare))
            self._check_constraints(situation)
            self._check_holds(bare(situation.outputs))
            # Where only the author's schedule would read past an edge, one of our own does the call.
            situation = situation._replace(is_bare=not self._holds(required(situation.outputs)))
        arrays = self._arrays(situation.outputs)
        self._check_constraints(situation)
        try:
            variant, code = self._source.variant_for(situation)
            job = self._job(variant, code, situation)
            if (cover := variant.cover_of(situation)) and cover.peak + job.copy_bytes > cover.limit:
                raise MemoryLimitError(
                    f"copying these arrays into another layout or type takes {job.copy_bytes:,} B, which passes the "
                    f"memory limit of {cover.limit:,} B; pass dense arrays of the pipeline's own types"
                )
        except MemoryLimitError as error:
            return Prepared(self._source.streaming(situation, self._orders, error), self._results(arrays), None)
        return Prepared(job, self._results(arrays), variant)

    def _asker(self, situation: Situation) -> Required:
        """Returns what answers bounds queries about a call like this one."""
        if (code := self._source.any_code(situation)) is not None:
            return partial(self._query, code)
        return lambda outputs: self._source.required(situation._replace(outputs=outputs))

    def _check_constraints(self, situation: Situation) -> None:
        shapes = {name: array.shape for name, array in self._arrays(situation.outputs).items()}
        check_constraints(self._signature, situation, shapes)

    def _holds(self, needed: Mapping[str, Box]) -> bool:
        return all(contains(box, needed.get(name, box)) for name, box in self._inputs.items())

    def _by_dim(self, owner: str, by_axis: Sequence[int]) -> tuple[int, ...]:
        return tuple(by_axis[axis] for axis in self._orders[owner][::-1][: self._signature.buffer(owner).rank])

    def _arrays(self, outputs: Mapping[str, Box]) -> dict[str, _Array]:
        arrays = {}
        for name, (owner, kind) in self._owners.items():
            if (given := self._given.get(name)) is not None:
                arrays[name] = _Array(owner, kind, given.shape, given.strides, given.dtype, address_of(given))
                continue
            ordered = (*self._frames, *extents(outputs[owner])[::-1])
            shape = tuple(ordered[at] for at in np.argsort(self._orders[owner]))
            strides = tuple(kind.size * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
            arrays[name] = _Array(owner, kind, shape, strides, dtype_of(kind, name), _NUMPY_ALIGNMENT)
        return arrays

    def _results(self, arrays: Mapping[str, _Array]) -> list[tuple[tuple[int, ...], np.dtype]]:
        return [(array.shape, array.dtype) for array in arrays.values() if array.owner not in self._inputs]

    def _situation(self, outputs: Mapping[str, Box]) -> Situation:
        strides = {name: self._by_dim(array.owner, array.strides) for name, array in self._arrays(outputs).items()}
        return situation_of(self._signature, self._inputs, outputs, self._params, strides)

    def _for_nothing(self) -> Prepared:
        """Dask calls a function on empty arrays to learn its type, and that should compile nothing."""
        like = max(map(extents, self._inputs.values()), key=len, default=())
        sides = {
            item.name: self._sides.get(item.name, (*like, *[0] * item.rank))[: item.rank]
            for item in self._signature.outputs
        }
        results = self._results(self._arrays({name: tuple((0, n) for n in each) for name, each in sides.items()}))
        if any(0 not in shape for shape, _ in results):
            name = next(name for name, shape in self._shapes.items() if 0 in shape)
            raise UsageError(f"{name} is empty, with the shape {self._shapes[name]}, but the result would not be")
        return Prepared(lambda *_: None, results, None)

    def _query(self, code: Code, outputs: Mapping[str, Box]) -> dict[str, Box]:
        """Returns what the code needs of each buffer, or nothing if it refuses. The call itself will then say why."""
        boxes, kept = {**self._inputs, **outputs}, {}
        for item in self._signature.inputs:
            if item.decides_regions:  # Halide reads it to answer, so it gets the first frame.
                frames = self._given[item.name].transpose(self._orders[item.name])
                kept[item.name] = np.array(frames[(0,) * (frames.ndim - (item.rank or 0))], str(item.type), order="C")
        names = [item.name for item in self._signature.arguments] + list(self._owners)[len(self._inputs) :]
        kinds: dict[str, Buffer | Type] = {item.name: item.type for item in self._signature.arguments}
        kinds |= {name: Buffer(kind, boxes[owner]) for name, (owner, kind) in self._owners.items()}
        values = {**self._params, **{name: address_of(array) for name, array in kept.items()}}
        try:
            found = bounds_query(code, [kinds[name] for name in names], [values.get(name, 0) for name in names])
        except RunError:
            return {}
        return {self._owners[names[at]][0]: box for at, box in found.items()}

    def _check_holds(self, needed: Mapping[str, Box]) -> None:
        for name, box in self._inputs.items():
            if not contains(box, needed.get(name, box)):
                spans = ", ".join(f"{low}:{low + extent}" for low, extent in needed[name])
                raise UsageError(
                    f"the pipeline reads {name} at [{spans}] in the order of its dimensions, but its array has the "
                    f"shape {self._shapes[name]}; give it a boundary condition, or ask for a smaller output"
                )

    def _job(self, variant: Variant, code: Code, situation: Situation) -> Job:
        """An output is computed into a copy if the code must write a larger one, as an author's vectors may."""
        arrays, own = self._arrays(situation.outputs), {**situation.inputs, **situation.outputs}
        needed = {**own, **self._query(code, situation.outputs), **situation.inputs}
        boxes = {name: needed[array.owner] for name, array in arrays.items()}
        constraints, wanted, alignments = self._signature.constraints.fixing(variant.layout), {}, {}
        for name, array in arrays.items():
            alignments[name] = max(array.type.size, constraints.alignments.get(name, 1))
            strides = self._by_dim(array.owner, array.strides)
            frames = [array.strides[axis] for axis in self._orders[array.owner][: len(array.shape) - len(strides)]]
            is_aligned = not any(place % alignments[name] for place in (array.address, *frames))
            is_plain = all(stride % array.type.size == 0 and abs(stride) <= MAX_EXTENT for stride in strides)
            if is_aligned and is_plain and array.dtype == str(array.type) and boxes[name] == own[array.owner]:
                wanted[name] = tuple(stride // array.type.size for stride in strides)
        allowed = constraints.strides(boxes, situation.params, wanted)
        direct = {name: strides for name, strides in wanted.items() if allowed[name] == strides}
        allowed = constraints.strides(boxes, situation.params, direct)
        passages = [
            Passage(
                f"the input {name}", Buffer(array.type, boxes[name], allowed[name]), own[array.owner],
                self._orders[array.owner], alignments[name], is_copied=direct.get(name) != allowed[name],
            )
            for name, array in arrays.items()
        ]  # fmt: skip
        count, params = len(self._inputs), [item.type for item in self._signature.arguments if item.rank is None]
        keeps = any(output.keeps_contents for output in self._signature.outputs)
        return Job(code, passages[:count], params, passages[count:], keeps)
