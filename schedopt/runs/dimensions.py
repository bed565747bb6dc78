"""Decides which axis of a file each dimension of a pipeline runs along. The other axes are mapped over."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from schedopt.analysis.bodies import Bodies
from schedopt.arrays.file_array import FileArray
from schedopt.arrays.metadata import USUAL_NAMES
from schedopt.errors import UsageError
from schedopt.ir.case import Case, Hints
from schedopt.ir.graph import Graph, Input
from schedopt.runs.photos import MOST_CHANNELS, declared_channels
from schedopt.runs.sampling import region_read
from schedopt.schedule.names import base_name

CHANNEL = "c"
_LARGE = 1024


class Dimension(NamedTuple):
    """A dimension of an input or an output."""

    var: str  # as the pipeline names it, if it does
    role: str  # x, y, CHANNEL, or else a name that no other dimension has
    channels: int | None = None  # as many as the pipeline declares


def dimensions_of(names: Sequence[str], channel: tuple[int, int | None] | None) -> list[Dimension]:
    """`names` are the Vars. Unless they include x and y, the first two that are not for channels take those roles."""
    names = [base_name(name) for name in names]
    roles = list(map(_usual, names))
    at = next((dim for dim, role in enumerate(roles) if role == CHANNEL), None)
    if at is None and channel and roles[channel[0]] not in ("x", "y", "t"):
        at = channel[0]
    if "x" not in roles or "y" not in roles:
        usual = iter("xy")
        roles = ["" if dim == at else next(usual, "") or role.strip("xy") for dim, role in enumerate(roles)]
    count = channel[1] if channel and channel[0] == at else None
    return [
        Dimension(name, CHANNEL, count) if dim == at else Dimension(name, role or f"dim_{dim}")
        for dim, (name, role) in enumerate(zip(names, roles, strict=True))
    ]


def input_dimensions(graph: Graph, hints: Hints, item: Input) -> list[Dimension]:
    """An input has no Vars of its own, so it takes those of an output that is laid out alike."""
    channel: tuple[int, int | None] | None = declared_channels(hints, item)
    alike = [args for name in graph.outputs if len(args := graph.funcs[name].args) == item.dimensions]
    found = dimensions_of(alike[0], channel) if alike else []
    has_channels = any(dimension.role == CHANNEL for dimension in found)
    if channel is None and item.dimensions == 3:
        # A few planes that are read along the last dimension may as well be slices.
        short = _short_dimension(graph, hints, item)
        channel = (short, None) if short == 0 or (short == 2 and has_channels) else None
        found = dimensions_of(alike[0], channel) if alike else []
    if not alike or (channel and has_channels and found[channel[0]].role != CHANNEL):
        return dimensions_of([""] * item.dimensions, channel)
    return found


def with_channels(dimensions: Sequence[Dimension]) -> list[Dimension]:
    """Takes the last of three dimensions for the channels, unless one of them is known to hold those."""
    if any(dimension.role == CHANNEL for dimension in dimensions):
        return list(dimensions)
    return [
        *dimensions_of([dimension.var for dimension in dimensions[:2]], None),
        Dimension(dimensions[2].var, CHANNEL),
    ]


def _short_dimension(graph: Graph, hints: Hints, item: Input) -> int | None:
    """Returns the one dimension along which only a few of an input's elements are read, for a large output."""
    outputs = {
        name: tuple((0, 3 if _usual(base_name(var)) == CHANNEL else _LARGE) for var in graph.funcs[name].args)
        for name in graph.outputs
    }
    inputs = {name: ((0, _LARGE),) * other.dimensions for name, other in graph.inputs.items() if other.is_buffer}
    region = region_read(Bodies(graph), Case(outputs, inputs, {**hints.value_estimates, **hints.values}), item.name)
    short = [dim for dim, (low, high) in enumerate(region) if high - low < MOST_CHANNELS]
    return short[0] if len(short) == 1 else None


def read_axes(text: str) -> tuple[str, ...]:
    names = tuple(re.findall(r"[^\s,]+" if re.search(r"[\s,]", text.strip()) else r"\S", text))
    if not names or len(set(names)) < len(names):
        raise UsageError(f"--axes should name each axis once, as in yxc or time,y,x, and cannot be {text!r}")
    return names


def matched_axes(array: FileArray, dimensions: Sequence[Dimension], stated: Sequence[str] | None) -> list[int | None]:
    """Returns the axis for each dimension, or None where the array has none and gets one of length 1.

    Names decide first. The other dimensions take the last axes that are left, in Halide's reversed order.
    """
    if stated is not None and len(stated) > array.ndim:
        raise UsageError(f"--axes names {len(stated)} axes, but {array.path} has the shape {array.shape}")
    names = [_usual(name) for name in ([""] * (array.ndim - len(stated)) + [*stated] if stated else array.axes)]
    taken: list[int | None] = []
    for var, role, _ in dimensions:
        wanted = ["s" if role == CHANNEL else "", _usual(var), role]
        taken.append(next((names.index(name) for name in wanted if name and name in names), None))
        if taken[-1] in taken[:-1]:
            taken[-1] = None
        if stated and var and taken[-1] is None:
            listed = ", ".join(dimension.var for dimension in dimensions)
            raise UsageError(f"--axes should name each of the Vars {listed}, but it has no {var}")
    is_picture = "x" in names and "y" in names
    for dim, (_, role, channels) in enumerate(dimensions):
        if taken[dim] is None:
            free = [axis for axis in range(array.ndim)[::-1] if axis not in taken]
            if role == CHANNEL and is_picture:
                free = [at for at in free if names[at] not in ("z", "t") and channels in (None, array.shape[at])]
            # The samples of a pixel are the last choice for a dimension that is plainly not for them.
            free.sort(key=lambda axis: (names[axis] == "s") == (role in ("x", "y", "z", "t")))
            taken[dim] = free[0] if free else None
    if not any(names):
        _check_unnamed(array, dimensions, taken)
    return taken


def _usual(name: str) -> str:
    return USUAL_NAMES.get(name.lower(), name)


def _check_unnamed(array: FileArray, dimensions: Sequence[Dimension], taken: Sequence[int | None]) -> None:
    shape = array.shape
    if None in taken:
        raise UsageError(f"the pipeline takes {len(dimensions)} dimensions, but {array.path} has the shape {shape}")
    roles = [dimension.role for dimension in dimensions]
    is_declared = len(roles) == 3 and dimensions[2].channels == shape[-1]
    if (
        len(shape) > 2
        and shape[-1] <= MOST_CHANNELS < min(shape[-3:-1])
        and (is_declared or roles in (["x", "y"], ["x", "y", CHANNEL]))
    ):
        names = [dimension.var or dimension.role for dimension in dimensions]
        comma = "," if any(len(name) > 1 for name in names) else ""
        raise UsageError(
            f"{array.path} has the shape {shape}, so its last axis would be the pipeline's {names[0]}, but it looks "
            f"like channels; add --axes {comma.join([names[1], names[0], *(names[2:] or 'c')])} if it is, "
            f"and otherwise --axes {comma.join(names[::-1])}"
        )
