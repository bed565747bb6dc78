"""Checks what a caller passes to a compiled function. Each error names the argument."""

import numbers
import operator
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from schedopt.calling.signature import Argument, Signature, dtype_of
from schedopt.calling.variants import Situation
from schedopt.errors import UsageError
from schedopt.ir.case import MAX_EXTENT, Scalar
from schedopt.ir.constraints import fields_of, value_of

_FLOATS = {16: "e", 32: "f", 64: "d"}
Shapes = Mapping[str, tuple[int, ...]]


def array_of(name: str, value: Any) -> np.ndarray:
    """Returns a view of anything that NumPy or DLPack can show."""
    if isinstance(value, np.ma.MaskedArray):
        raise UsageError(f"{name} has a mask, which a pipeline cannot see; pass {name}.filled() or {name}.data")
    if hasattr(value, "_get_raw_halide_buffer_t"):
        raise UsageError(f"{name} is an hl.Buffer, whose mins would be lost; pass np.asarray of it")
    try:
        is_tensor = hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)
        return np.from_dlpack(value) if is_tensor else np.asarray(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise UsageError(f"{name} cannot be read as an array on the CPU: {error}") from None


def scalar_of(item: Argument, value: Any) -> Scalar:
    """Returns the value of a Param, as a plain Python number."""
    if type(value) not in (int, float) and getattr(value, "shape", None) == ():
        value = np.asarray(value).item()
    if isinstance(value, numbers.Real):
        low = -(1 << item.type.bits - 1) if item.type.code == "int" else 0
        try:
            if item.type.code == "float":
                struct.pack(f"={_FLOATS[item.type.bits]}", value)
                return float(value)
            if low <= int(value) == value < low + (1 << item.type.bits):  # type: ignore[call-overload]
                return int(value)  # type: ignore[call-overload]
        except (OverflowError, ValueError, struct.error):
            pass
    raise UsageError(f"{item.name} is a {item.type}, which cannot hold {value!r:.80}")


def stated_shapes(signature: Signature, shape: Any, given: Shapes) -> Shapes:
    """Reads `shape`, which is one for all the outputs, a list with one for each, or a mapping from their names."""
    names = [output.name for output in signature.outputs]
    if not isinstance(shape, Mapping):
        is_list = isinstance(shape, list | tuple) and len(shape) == len(names) and np.iterable(shape[0])
        shape = {} if shape is None else dict(zip(names, shape if is_list else [shape] * len(names), strict=True))
    found = {}
    for name, sides in shape.items():
        if name not in names:
            raise UsageError(f"shape names {name!r}, but the outputs are {', '.join(names)}")
        try:
            found[name] = tuple(map(operator.index, sides if np.iterable(sides) else [sides]))
        except TypeError:
            raise UsageError(f"shape should be whole numbers, such as (1080, 1920), not {sides!r}") from None
        if given.get(name, found[name]) != found[name]:
            raise UsageError(f"shape is {found[name]}, but out has the shape {given[name]}; pass only one of them")
    return found


def check_arrays(signature: Signature, arrays: Mapping[str, np.ndarray], shapes: Shapes) -> None:
    """`arrays` goes by the names of buffers, and `shapes` by those of inputs and outputs."""
    for item in signature.inputs:
        if arrays[item.name].dtype.kind not in "biuf":
            raise UsageError(f"{item.name} should be an array of numbers, but it holds {arrays[item.name].dtype}")
    for name, shape in shapes.items():
        if len(shape) < (rank := signature.buffer(name).rank or 0):
            raise UsageError(f"{name} has {rank} dimensions, but was given the shape {shape}")
        if not all(0 <= extent <= MAX_EXTENT for extent in shape):
            raise UsageError(f"{name} was given the shape {shape}, but an axis has from 0 to {MAX_EXTENT:,} points")
    for output in signature.outputs:
        for name, kind in zip(output.buffers, output.types, strict=True):
            if name in arrays and (arrays[name].dtype, arrays[name].shape) != (
                dtype_of(kind, name),
                shapes[output.name],
            ):
                raise UsageError(
                    f"out should hold {kind} in the shape {shapes[output.name]} for {name}, "
                    f"not {arrays[name].dtype} in the shape {arrays[name].shape}"
                )


def check_constraints(signature: Signature, situation: Situation, shapes: Shapes) -> None:
    outputs = {name: situation.outputs[item.name] for item in signature.outputs for name in item.buffers}
    known = {**situation.params, **fields_of({**situation.inputs, **outputs})}
    for field, expr in signature.constraints.fields.items():
        if field in known and (demanded := value_of(expr, known)) not in (None, known[field]):
            name, part, dim = field.rsplit(".", 2)
            raise UsageError(
                f"the pipeline fixes the {part} of dimension {dim} of {name} at {demanded}, but it is {known[field]} "
                f"in an array of the shape {shapes[name]}; the last axis is dimension 0, unless `axes` names them"
            )
