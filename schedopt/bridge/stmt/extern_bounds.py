"""Asks an extern stage what region it needs, as Halide does before it computes anything."""

import ctypes
import faulthandler
import multiprocessing
from collections.abc import Sequence
from functools import lru_cache
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from schedopt.bridge.native import library_of
from schedopt.bridge.runtime.buffers import RawBuffer
from schedopt.bridge.stmt.evaluate import Shape, Value
from schedopt.ir.expr import Type

_PATIENCE_SECONDS = 2
# ("buffer", type code, bits, min, extent, min, extent, ...) or (a NumPy type's name, value)
_Argument = tuple[Any, ...]


def answer_query(symbol: str, arguments: Sequence[Value], scalar_types: Sequence[Type]) -> bool:
    """Fills in the Shapes among `arguments`. If the stage gives no answer, each input gets the output's region."""
    shapes = [argument for argument in arguments if isinstance(argument, Shape)]
    fields = [value for shape in shapes for dim in shape.dims for value in dim[:2]]
    samples = np.broadcast_arrays(0, *fields)
    answers = []
    for index in np.ndindex(samples[0].shape):
        values, types = iter(int(sample[index]) for sample in samples[1:]), iter(scalar_types)
        question = tuple(
            ("buffer", item.type_code, item.bits, *(next(values) for _ in range(2 * len(item.dims))))
            if isinstance(item, Shape)
            else (str(next(types)).replace("handle", "uint"), np.max(item).item())
            for item in arguments
        )
        answer = _ask(symbol, question)
        if answer is None:
            _copy_output_region(shapes)
            return False
        answers.append(answer)
    columns = iter(np.array(answers, dtype=np.int64).T)
    for dim in (dim for shape in shapes for dim in shape.dims):
        dim[:2] = [next(columns).reshape(samples[0].shape)[()] for _ in range(2)]
    return True


def _copy_output_region(shapes: Sequence[Shape]) -> None:
    region = shapes[-1].dims
    for shape in shapes[:-1]:
        shape.dims = [list(region[axis]) if axis < len(region) else [0, 1, 1] for axis in range(len(shape.dims))]


@lru_cache(maxsize=4096)
def _ask(symbol: str, question: tuple[_Argument, ...]) -> list[int] | None:
    """Returns the stage's answer, or None. It is asked in a forked process, since native code may crash or hang."""
    if library_of(symbol) is None or "fork" not in multiprocessing.get_all_start_methods():
        return None
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_call, args=(symbol, question, sender))
    child.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(_PATIENCE_SECONDS) else None
    except EOFError:
        return None
    finally:
        child.kill()
        child.join()


def _call(symbol: str, question: tuple[_Argument, ...], reply: Connection) -> None:
    faulthandler.disable()  # a crash here is an answer, not a report for the user
    arguments: list[Any] = []
    dims = []
    for kind, *rest in question:
        if kind != "buffer":
            arguments.append(np.ctypeslib.as_ctypes_type(np.dtype(kind))(rest[0]))
            continue
        code, bits, *box = rest
        fields = [value for low, extent in zip(box[::2], box[1::2], strict=True) for value in (low, extent, 0, 0)]
        dims.append((ctypes.c_int32 * len(fields))(*fields))
        arguments.append(
            ctypes.pointer(RawBuffer(code=code, bits=bits, lanes=1, dimensions=len(box) // 2, dim=dims[-1]))
        )
    if ctypes.CDLL(None)[symbol](*arguments) == 0:
        reply.send([value for fields in dims for index, value in enumerate(fields) if index % 4 < 2])
