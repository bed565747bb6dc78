"""Reads `axes`, which says which dimension of a pipeline each axis of an array is.

The answer for one array is its *order*: its axes, rearranged so that those which are mapped over come first and the
pipeline's dimensions follow in reverse. `array.transpose(order)` is thus what a call without `axes` would take.
"""

import numbers
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from schedopt.calling.signature import Output, Signature
from schedopt.calling.variants import FEW_CHANNELS
from schedopt.errors import UsageError

Order = tuple[int, ...]
_Dims = list[int | None]  # the dimension of each of an array's last axes, or None for one that is mapped over
_CHANNEL_VARS = ("c", "ch", "channel")


def checked_axes(signature: Signature, axes: Any, synonyms: Mapping[str, str] | None = None) -> Any:
    """Returns `axes` as plain data: None, a list of labels, or a mapping from the signature's names to such lists."""
    if not isinstance(axes, Mapping):
        found: Any = None if axes is None else _labels(signature, axes)
    else:
        names, found = [item.name for item in signature.arrays], {}
        for key, value in axes.items():
            name = key.name() if hasattr(key, "name") else key
            if (name := name if name in names else (synonyms or {}).get(name, name)) not in names:
                raise UsageError(f"axes names {name!r}, but the inputs and outputs are {', '.join(names)}")
            found[name] = _labels(signature, value)
    for item in signature.arrays:
        _order(signature, item.name, item.rank or 0, found)
    return found


def orders_of(
    signature: Signature, shapes: Mapping[str, tuple[int, ...]], axes: Any
) -> tuple[dict[str, Order], tuple[int, ...]]:
    """Returns the order of each input's and output's array, and the extents that are mapped over.

    `axes` has been checked. An array that `shapes` leaves out is taken to have all the axes that are mapped over.
    """
    orders, frames = {}, {}
    for name, shape in shapes.items():
        if (order := _order(signature, name, len(shape), axes)) is None:
            _refuse_channels_last(signature, name, shape)
        orders[name] = order or tuple(range(len(shape)))
        frames[name] = tuple(shape[axis] for axis in orders[name][: len(shape) - (signature.buffer(name).rank or 0)])
    outputs = [item.name for item in signature.outputs if item.name in shapes]
    whole = frames[outputs[0]] if outputs else ()
    for name, own in frames.items():
        try:
            both = np.broadcast_shapes(own, whole)
        except ValueError:
            both = None
        if both is None or (outputs and (own if name in outputs else both) != whole):
            raise UsageError(
                f"{_shown(name)} has {signature.buffer(name).rank} dimensions and an array of the shape "
                f"{shapes[name]}, which leaves {own} to map over, but another array leaves {whole}; "
                "give them the same leading axes"
            )
        whole = both
    for item in (item for item in signature.arrays if item.name not in shapes):
        count = len(whole) + (item.rank or 0)
        orders[item.name] = _order(signature, item.name, count, axes) or tuple(range(count))
    return orders, whole


def _shown(name: str) -> str:
    return name.partition("$")[0]


def _refuse_channels_last(signature: Signature, name: str, shape: tuple[int, ...]) -> None:
    """Refuses what is plainly a photograph, whose channels would be taken for columns."""
    item = signature.buffer(name)
    if len(shape) < 3 or not shape[-1] <= FEW_CHANNELS < min(shape[-3:-1]):
        return
    is_colour = any(output.vars[2:3] and output.vars[2] in _CHANNEL_VARS for output in signature.outputs)
    stated = (signature.constraints.fixed(name, 2).extent, *item.estimates[2:3])
    if item.rank == 2 or (item.rank == 3 and (is_colour or shape[-1] in stated)):
        raise UsageError(
            f"the array for {_shown(name)} has the shape {shape}, so its last axis would be the pipeline's first "
            "dimension, but it looks like channels; name the axes by the output's Vars, as in axes='yxc'"
        )


def _order(signature: Signature, name: str, count: int, axes: Any) -> Order | None:
    """Returns the order of an array with `count` axes, or None if `axes` does not speak of it."""
    is_own, rank = isinstance(axes, Mapping), signature.buffer(name).rank or 0
    if (labels := axes.get(name) if is_own else axes) is None:
        return None
    dims = _named_dims(signature, name, labels, is_own) if any(isinstance(at, str) for at in labels) else labels
    if sorted(dim for dim in dims if dim is not None) != list(range(rank)):
        if is_own or (dims is labels and rank == max(output.rank for output in signature.outputs)):
            raise UsageError(f"the axes {labels} do not name each of the {rank} dimensions of {_shown(name)} once")
        return None
    if count < len(dims):  # It lacks the axes that are mapped over, so it serves for all of them.
        dims = [dim for dim in dims if dim is not None]
    dims = [None] * (count - len(dims)) + dims
    mapped = [axis for axis, dim in enumerate(dims) if dim is None]
    return (*mapped, *(dims.index(dim) for dim in reversed(range(rank))))


def _labels(signature: Signature, axes: Any) -> list[Any]:
    if isinstance(axes, str):
        is_one_name = any(axes in output.vars for output in signature.outputs)
        labels: list[Any] = re.findall(r"[^\s,]+" if is_one_name or re.search(r"[\s,]", axes) else ".", axes)
    elif isinstance(axes, Sequence):
        labels = [label.name() if hasattr(label, "name") else label for label in axes]
    else:
        raise UsageError(f"axes should be a string such as 'yxc', a list of Vars or a mapping, not {axes!r}")
    named = [label for label in labels if label is not None]
    is_uniform = any(all(isinstance(label, kind) for label in named) for kind in (str, numbers.Integral))
    if not is_uniform or len(set(named)) < len(named):
        raise UsageError(f"axes should name each axis once, as in 'yxc' for a photograph, and cannot be {axes!r}")
    return [int(label) if isinstance(label, numbers.Integral) else label for label in labels]


def _named_dims(signature: Signature, name: str, labels: list[Any], is_own: bool) -> _Dims:
    """Names that are no output's Vars fill an input's further dimensions, and the rest of them are mapped over."""
    item, outputs = signature.buffer(name), signature.outputs
    fitting, rank = [output for output in outputs if set(output.vars) <= set(labels)], item.rank or 0
    ranks = [rank] if is_own else [each.rank or 0 for each in signature.inputs if (each.rank or 0) <= len(labels)]
    if not is_own and not fitting and max(output.rank for output in outputs) >= max(ranks, default=0):
        listed = " or ".join(dict.fromkeys(", ".join(output.vars) for output in outputs))
        raise UsageError(f"axes should name each of the output's Vars, which are {listed}, but it has only {labels}")
    model = item if isinstance(item, Output) else max(fitting or outputs, key=lambda output: output.rank)
    known = [var for var in model.vars if var in labels]
    others = [label for label in reversed(labels) if label not in model.vars and label is not None]
    further, mapped = (
        (others[:count], others[count:]) if (count := max([len(known), *ranks]) - len(known)) else ([], others)
    )
    if rank == len(known) and (model is item or not further or _is_read_along(model, name, known)):
        dims = {var: dim for dim, var in enumerate(known)}
    elif model is not item and rank == len(known) + len(further):
        # An output that leaves out some dimensions says nothing of their places, so the reads must.
        read = {var: each.dim for var in known for each in model.followers[model.vars.index(var)] if each.input == name}
        rest = [*(var for var in known if var not in read), *further]
        dims = read | dict(zip(rest, (dim for dim in range(rank) if dim not in read.values()), strict=False))
    else:
        return []
    return [dims.get(label) for label in labels if label in dims or label is None or label in mapped]


def _is_read_along(output: Output, name: str, variables: Sequence[str]) -> bool:
    return all(any(each.input == name for each in output.followers[output.vars.index(var)]) for var in variables)
