"""A compiled pipeline as a function on NumPy arrays."""

import inspect
import itertools
import os
import re
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from schedopt.calling.arguments import array_of, scalar_of
from schedopt.calling.jobs import address_of
from schedopt.calling.library import packed
from schedopt.calling.mapped_files import overlap_in_memory
from schedopt.calling.preparing import Preparation, Prepared, Source
from schedopt.calling.variants import Variant
from schedopt.errors import UsageError

_KEPT_CALLS = 256
_preparing = threading.RLock()  # Planning is rare, and two threads would only do the same twice.


def _new_lock() -> None:
    global _preparing
    _preparing = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_lock)


class Function:
    """Takes a pipeline's inputs and Params by position or by name, and returns its outputs as new arrays."""

    def __init__(self, source: Source, axes: Any, defaults: Mapping[str, Any], has_limit: bool) -> None:
        signature = source.signature
        self._source, self._defaults, self._has_limit = source, dict(defaults), has_limit
        self._axes = axes
        self._names = [item.name for item in signature.arguments]
        self._params = signature.arguments[len(signature.inputs) :]
        # Under a limit, any Param may choose a specialization that takes more memory.
        self._deciding = [at for at, item in enumerate(self._params) if item.decides_regions or has_limit]
        self._buffers = [name for output in signature.outputs for name in output.buffers]
        self._alignment = max([8, *signature.constraints.alignments.values()])
        self._new = np.zeros if any(output.keeps_contents for output in signature.outputs) else np.empty
        self._calls: dict[object, Prepared] = {}
        self.variant: Variant | None = None  # that the last call ran: its `schedule` and `peak_bytes`; None if streamed
        self.__name__ = self.__qualname__ = signature.outputs[0].name
        self.__signature__, self.__doc__ = self._python_signature(), self._docstring()

    def __call__(self, /, *given: Any, out: Any = None, shape: Any = None, **named: Any) -> Any:
        values = given if len(given) == len(self._names) and not named else self._values(given, named)
        count = len(values) - len(self._params)
        pairs = zip(self._names, values[:count], strict=False)
        inputs = [value if type(value) is np.ndarray else array_of(name, value) for name, value in pairs]
        params = list(map(scalar_of, self._params, values[count:]))
        outs = [] if out is None else self._outs(out, inputs)
        arrays = inputs + outs
        addresses = list(map(address_of, arrays))
        key = (
            *[(array.shape, array.strides, array.dtype) for array in arrays],
            *[address % self._alignment for address in addresses],
            *[params[at] for at in self._deciding],
            shape is None or repr(shape),
        )
        run, results, self.variant = self._calls.get(key) or self._prepared(key, inputs, params, outs, shape)
        if out is None:
            outs = [self._new(*result) for result in results]
            arrays, addresses = inputs + outs, addresses + list(map(address_of, outs))
        run(arrays, addresses, params)
        return out if out is not None else outs[0] if len(outs) == 1 else tuple(outs)

    def save(self, path: str | os.PathLike[str], target: str | None = None) -> None:
        """Writes one shared library that `schedopt.load` turns back into this function.

        `target` may list several, as in "x86-64-linux-avx2,x86-64-linux". The first that a processor can run is used.
        """
        from schedopt.files import check_destination, replacing, user_path

        check_destination(path)
        data = self.library(user_path(path).stem, target)
        with replacing(path) as temporary:
            temporary.write_bytes(data)

    def library(self, name: str, target: str | None = None) -> bytes:
        """Returns what `save` writes."""
        with _preparing:
            library, manifest = self._source.library(re.sub(r"\W", "_", name, flags=re.ASCII), target)
        values = {item.name: self._defaults[item.name] for item in self._params if item.name in self._defaults}
        return packed(library, {**manifest, "axes": self._axes, "defaults": values})

    def __reduce__(self) -> tuple[Any, ...]:
        return Function, (self._source, self._axes, self._defaults, self._has_limit)

    def __repr__(self) -> str:
        return f"<schedopt function {self.__name__}{self.__signature__}>"

    def _values(self, given: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        values = dict(zip(self._names, given, strict=False))
        for name in named:
            if name in values or name not in self._names:
                trouble = "was given twice" if name in values else "is no argument"
                raise UsageError(f"{name} {trouble}; {self.__name__} takes {', '.join(self._names) or 'none'}")
        if len(given) > len(values):
            listed = ", ".join(self._names) or "none"
            raise UsageError(f"{self.__name__} got {len(given)} arguments, but takes {listed}; name an output as out=")
        values = {**self._defaults, **values, **named}
        try:
            return [values[name] for name in self._names]
        except KeyError as error:
            raise UsageError(f"{self.__name__} needs a value for {error.args[0]}") from None

    def _outs(self, out: Any, inputs: list[np.ndarray]) -> list[np.ndarray]:
        """Returns the arrays to fill. An input that shares memory with one is replaced by a copy."""
        given = list(out) if isinstance(out, list | tuple) else [out]
        if len(given) != len(self._buffers):
            raise UsageError(f"out should have an array for each of {', '.join(self._buffers)}, but has {len(given)}")
        outs = [array if type(array) is np.ndarray else array_of("out", array) for array in given]
        for array, view in zip(given, outs, strict=True):
            is_view = view is array or np.shares_memory(view, array_of("out", array)) or not view.size
            if not is_view or not view.flags.writeable:
                raise UsageError(f"out should be an array that can be written, and this {type(array).__name__} is not")
        if any(overlap_in_memory(*pair) for pair in itertools.combinations(outs, 2)):
            raise UsageError("two arrays in out overlap; give each output its own")
        for at, array in enumerate(inputs):
            if any(overlap_in_memory(array, view) for view in outs):
                if self._has_limit:
                    raise UsageError(
                        f"out overlaps {self._names[at]}, and a copy of that would not keep the memory limit; "
                        "give out an array of its own"
                    )
                inputs[at] = array.copy(order="K")
        return outs

    def _prepared(self, key: object, inputs: Any, params: Sequence[Any], outs: Any, shape: Any) -> Prepared:
        values = {item.name: value for item, value in zip(self._params, params, strict=True)}
        with _preparing:
            if len(self._calls) >= _KEPT_CALLS:
                del self._calls[next(iter(self._calls))]
            prepared = self._calls[key] = Preparation(self._source, self._axes, inputs, values, outs, shape).prepared()
        return prepared

    def _python_signature(self) -> inspect.Signature:
        parameters = []
        for item in self._source.signature.arguments:
            kind = np.ndarray if item.rank is not None else float if item.type.is_float else int
            default = self._defaults.get(item.name, inspect.Parameter.empty)
            default = ... if isinstance(default, np.ndarray) else default
            parameters.append(
                inspect.Parameter(item.name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default, annotation=kind)
            )
        parameters += [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in ("out", "shape")
        ]
        # A Param with no value may follow one that has one, which a `def` could not say.
        return inspect.Signature(parameters, __validate_parameters__=False)

    def _docstring(self) -> str:
        signature = self._source.signature
        made = [
            f"{item.name}[{', '.join(item.vars)}] of {', '.join(map(str, item.types))}" for item in signature.outputs
        ]
        taken = [
            f"{item.name}: " + (f"one {item.type}" if item.rank is None else f"{item.rank}-D array of {item.type}")
            for item in signature.arguments
        ]
        order = "the dimensions in reverse" if self._axes is None else repr(self._axes)
        return "\n".join(
            [
                f"Computes {' and '.join(made)}.\n",
                *taken,
                "out: arrays to fill, in place of new ones",
                "shape: of the results, where the inputs do not decide it\n",
                f"The axes of the arrays are {order}, and further axes are mapped over.",
            ]
        )
