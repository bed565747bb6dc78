"""Runs compiled code on arrays of known shapes and strides, frame by frame, and on copies where it must."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from schedopt.calling.code import Buffer, Call, Code
from schedopt.calling.conversion import check_values
from schedopt.calling.variants import FEW_CHANNELS
from schedopt.ir.case import Box, extents
from schedopt.ir.expr import Type


class Passage(NamedTuple):
    """How one array reaches the code."""

    what: str
    buffer: Buffer  # as the code sees it
    box: Box  # of the array; the buffer of an output may be larger
    order: tuple[int, ...]
    alignment: int
    is_copied: bool

    @property
    def copy_bytes(self) -> int:
        return self._span()[1] * self.buffer.type.size + self.alignment if self.is_copied else 0

    def scratch(self) -> np.ndarray:
        """Returns an array with the buffer's strides and alignment, in NumPy's order of axes."""
        dtype, room = np.dtype(str(self.buffer.type)), np.zeros(self.copy_bytes, np.uint8)
        first = self._span()[0] * dtype.itemsize
        first += -(address_of(room) + first) % self.alignment
        strides = [stride * dtype.itemsize for stride in self.buffer.strides or ()]
        return np.ndarray(extents(self.buffer.box)[::-1], dtype, room, first, strides[::-1])

    def within(self, scratch: np.ndarray) -> np.ndarray:
        """Returns the part of the scratch array that stands for the caller's."""
        sides = zip(self.box, self.buffer.box, strict=True)
        index: Any = (*[slice(low - start, low - start + n) for (low, n), (start, _) in sides][::-1], ...)
        return scratch[index]

    def _span(self) -> tuple[int, int]:
        """Returns the elements that lie before the first one, and the elements in all."""
        reaches = [step * (n - 1) for step, n in zip(self.buffer.strides or (), extents(self.buffer.box), strict=True)]
        return -sum(min(0, reach) for reach in reaches), 1 + sum(map(abs, reaches))


def address_of(array: np.ndarray) -> int:
    return int(array.__array_interface__["data"][0])


class Job:
    """Everything about a call that the shapes, strides and types of its arrays decide."""

    def __init__(
        self, code: Code, inputs: Sequence[Passage], params: Sequence[Type], outputs: Sequence[Passage], keeps: bool
    ) -> None:
        """With `keeps`, the code leaves some of the outputs' points as they were."""
        self._passages, self._inputs, self._keeps = [*inputs, *outputs], len(inputs), keeps
        self._call = Call(code, [*(item.buffer for item in inputs), *params, *(item.buffer for item in outputs)])
        self._is_direct = not any(item.is_copied or len(item.order) > len(item.box) for item in self._passages)
        self.copy_bytes = sum(item.copy_bytes for item in self._passages)

    def __call__(self, arrays: Sequence[np.ndarray], addresses: list[int], params: Sequence[Any]) -> None:
        """`arrays` are the inputs and then the outputs."""
        count = self._inputs
        if self._is_direct:
            return self._call([*addresses[:count], *params, *addresses[count:]])
        views = [array.transpose(item.order) for array, item in zip(arrays, self._passages, strict=True)]
        frames = views[-1].shape[: views[-1].ndim - len(self._passages[-1].box)]
        copies = {at: item.scratch() for at, item in enumerate(self._passages) if item.is_copied}
        for index in np.ndindex(frames):
            parts = [_frame(view, index, len(item.box)) for view, item in zip(views, self._passages, strict=True)]
            for at in (at for at in copies if at < count or self._keeps):
                item = self._passages[at]
                check_values(parts[at], copies[at].dtype, item.what)
                copy_pixels(item.within(copies[at]), parts[at])
            addresses = [address_of(copies.get(at, part)) for at, part in enumerate(parts)]
            self._call([*addresses[:count], *params, *addresses[count:]])
            for at in (at for at in copies if at >= count):
                copy_pixels(parts[at], self._passages[at].within(copies[at]))
        return None


def _frame(view: np.ndarray, index: tuple[int, ...], rank: int) -> np.ndarray:
    """Returns one frame of an array whose leading axes are broadcast."""
    own = view.shape[: view.ndim - rank]
    place: Any = (*(at % extent for at, extent in zip(index[len(index) - len(own) :], own, strict=True)), ...)
    return view[place]


def copy_pixels(target: np.ndarray, source: np.ndarray) -> None:
    """Copies interleaved channels one by one, since NumPy's inner loop would otherwise run over just those few."""
    axis = min(range(target.ndim), key=lambda axis: abs(target.strides[axis]), default=0)
    if target.ndim > 1 and target.shape[axis] <= FEW_CHANNELS and target.strides != source.strides:
        pairs = zip(np.moveaxis(target, axis, 0), np.moveaxis(source, axis, 0), strict=True)
        for target_plane, source_plane in pairs:
            target_plane[...] = source_plane
    else:
        target[...] = source
