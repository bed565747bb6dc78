"""Reads `axes`, which says which dimension of a pipeline each axis of an array is.

The answer for one array is its *order*: its axes, rearranged so that those which are mapped over come first and the
pipeline's dimensions follow in reverse. `array.transpose(order)` is thus what a call without `axes` would take.
"""

import numbers
import re
from collections.abc import Mapping, Sequence
from typing import Any

from schedopt.errors import UsageError
from schedopt.ir.case import Hints
from schedopt.ir.graph import Graph
from schedopt.schedule.names import base_name
from schedopt.streaming.leading_axes import Leading

Order = tuple[int, ...]
_Dims = list[int | None]  # the dimension of each of an array's last axes, or None for one that is mapped over
_FEW_CHANNELS = 4


def orders_of(
    graph: Graph, hints: Hints, shapes: Mapping[str, tuple[int, ...]], axes: Any
) -> tuple[dict[str, Order], Leading]:
    """Returns the order of the array of each input and output, and the axes that it is mapped over."""
    orders, frames = {}, {}
    for name, shape in shapes.items():
        is_own = isinstance(axes, Mapping)
        stated = axes.get(name) if is_own else axes
        order = None if stated is None else _order(graph, name, shape, stated, is_own=is_own)
        if order is None:
            _refuse_channels_last(graph, hints, name, shape)
        orders[name] = order or tuple(range(len(shape)))
        frames[name] = tuple(shape[axis] for axis in orders[name][: len(shape) - _rank(graph, name)])
    whole = next((frames[name] for name in graph.outputs if name in frames), ())
    for name, own in frames.items():
        pairs = zip(own[::-1], whole[::-1], strict=False)
        if own != whole and (name in graph.outputs or len(own) > len(whole) or any(a not in (1, b) for a, b in pairs)):
            raise UsageError(
                f"{base_name(name)} has {_rank(graph, name)} dimensions and an array of the shape {shapes[name]}, "
                f"which leaves {own} to map over, but the output's leaves {whole}; give them the same leading axes"
            )
    return orders, {name: tuple(extent > 1 for extent in own[::-1]) for name, own in frames.items() if own}


def _rank(graph: Graph, name: str) -> int:
    return len(graph.funcs[name].args) if name in graph.outputs else graph.inputs[name].dimensions


def _refuse_channels_last(graph: Graph, hints: Hints, name: str, shape: tuple[int, ...]) -> None:
    """Refuses what is plainly a photograph, whose channels would be taken for columns."""
    rank = _rank(graph, name)
    if len(shape) < 3 or not shape[-1] <= _FEW_CHANNELS < min(shape[-3:-1]):
        return
    stated = [sizes[name][2][1] for sizes in (hints.constrained, hints.estimated) if rank == 3 and name in sizes]
    if rank == 2 or shape[-1] in stated:
        raise UsageError(
            f"the array for {base_name(name)} has the shape {shape}, so its last axis would be the pipeline's first "
            "dimension, but it looks like channels; name the axes by the output's Vars, as in axes='yxc'"
        )


def _order(graph: Graph, name: str, shape: Sequence[int], axes: Any, *, is_own: bool) -> Order | None:
    """Returns None if `axes` does not speak of this array. `is_own` says that it was given for this one alone."""
    rank = _rank(graph, name)
    labels = _labels(graph, axes)
    dims = _named_dims(graph, name, rank, labels, is_own) if any(isinstance(at, str) for at in labels) else labels
    if sorted(dim for dim in dims if dim is not None) != list(range(rank)):
        if is_own:
            raise UsageError(f"axes={axes!r} does not name each of the {rank} dimensions of {base_name(name)} once")
        return None
    if len(shape) < len(dims):  # It lacks the axes that are mapped over, so it serves for all of them.
        dims = [dim for dim in dims if dim is not None]
    dims = [None] * (len(shape) - len(dims)) + dims
    mapped = [axis for axis, dim in enumerate(dims) if dim is None]
    return (*mapped, *(dims.index(dim) for dim in reversed(range(rank))))


def _labels(graph: Graph, axes: Any) -> list[Any]:
    if isinstance(axes, str):
        is_one_name = any(axes in graph.funcs[name].args for name in graph.outputs)
        labels: list[Any] = re.findall(r"[^\s,]+" if is_one_name or re.search(r"[\s,]", axes) else ".", axes)
    elif isinstance(axes, Sequence):
        labels = [label.name() if hasattr(label, "name") else label for label in axes]
    else:
        raise UsageError(f"axes should be a string such as 'yxc', a list of Vars or a mapping, not {axes!r}")
    named = [label for label in labels if label is not None]
    is_uniform = any(all(isinstance(label, kind) for label in named) for kind in (str, numbers.Integral))
    if not is_uniform or len(set(named)) < len(named):
        raise UsageError(f"axes should name each axis once, as in 'yxc' for a photograph, and cannot be {axes!r}")
    return labels


def _named_dims(graph: Graph, name: str, rank: int, labels: list[Any], is_own: bool) -> _Dims:
    """The output's Vars come first. Other names fill an input's further dimensions, and the rest are mapped over."""
    outputs = [graph.funcs[output].args for output in graph.outputs]
    fitting = [args for args in outputs if set(args) <= set(labels)]
    if not is_own and not any(fitting) and any(outputs):
        listed = " or ".join(dict.fromkeys(", ".join(args) for args in outputs if args))
        raise UsageError(f"axes should name each of the output's Vars, which are {listed}, but it has only {labels}")
    args = graph.funcs[name].args if name in graph.outputs else max(fitting or outputs, key=len)
    known = [var for var in args if var in labels]
    others = [label for label in reversed(labels) if label not in args and label is not None]
    ranks = [rank] if is_own else [item.dimensions for item in graph.inputs.values() if item.dimensions <= len(labels)]
    used = [*known, *others][: max([len(known), *ranks])]
    if rank != len(known) and (name in graph.outputs or rank != len(used)):
        return []
    return [used.index(label) if label in used else None for label in labels if label not in used[rank:]]
