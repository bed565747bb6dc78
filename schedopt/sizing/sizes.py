"""Reads the `sizes`, `params` and `threads` that a caller gives."""

import numbers
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from schedopt.errors import UsageError
from schedopt.ir.case import MAX_EXTENT, Box, Scalar
from schedopt.ir.graph import Graph
from schedopt.schedule.names import base_name

MAX_CASES = 64
_EXTENTS = re.compile(r"\d{1,12}(\s*[x×*,]\s*\d{1,12})*", re.IGNORECASE)  # noqa: RUF001


class LeadingExtents(tuple[int, ...]):
    """Extents of the first dimensions only, as --size gives them: a width and height suit a colour image too."""


@dataclass
class Asked:
    """One size case, as far as the caller states it."""

    extents: tuple[int, ...] | None = None  # of every output
    boxes: dict[str, Box] = field(default_factory=dict)
    params: dict[str, Scalar] = field(default_factory=dict)


def read_size(text: str) -> LeadingExtents | dict[str, tuple[int, ...]]:
    """Reads 1920x1080, which sizes every output, or NAME=1920x1080,NAME=3x3, which sizes single buffers."""
    if "=" in text:
        pairs = [part.partition("=") for part in re.split(r",(?=[^,=]+=)", text)]
        return {name.strip(): tuple(_extents(value)) for name, _, value in pairs}
    return _extents(text)


def _extents(text: str) -> LeadingExtents:
    found = LeadingExtents(map(int, re.findall(r"\d+", text))) if _EXTENTS.fullmatch(text.strip()) else None
    if not found or not all(1 <= extent <= MAX_EXTENT for extent in found):
        raise UsageError(f"cannot read the size {text!r}; write extents from 1 to {MAX_EXTENT:,}, as in 1920x1080")
    return found


def read_cases(graph: Graph, sizes: Any, params: Any) -> list[Asked]:
    several = isinstance(sizes, list | tuple) and sizes and not isinstance(sizes[0], numbers.Number | str)
    size_cases = list(sizes) if several else [sizes]
    param_cases = list(params) if isinstance(params, list | tuple) and params else [params]
    count = max(len(size_cases), len(param_cases))
    if {len(size_cases), len(param_cases)} - {1, count}:
        raise UsageError(
            f"there are {len(size_cases)} sizes and {len(param_cases)} sets of params; give as many of each"
        )
    if count > MAX_CASES:
        raise UsageError(f"there are {count} size cases, past the limit of {MAX_CASES}; keep the extreme ones")
    return [
        _read_case(graph, size_cases[index % len(size_cases)], param_cases[index % len(param_cases)])
        for index in range(count)
    ]


def _read_case(graph: Graph, sizes: Any, params: Any) -> Asked:
    asked = Asked()
    ranks = {name: len(graph.funcs[name].args) for name in graph.outputs}
    if isinstance(sizes, Mapping):
        ranks |= {name: item.dimensions for name, item in graph.inputs.items() if item.is_buffer}
        for key, value in sizes.items():
            name = _find(key, ranks, "output or input")
            asked.boxes[name] = _box(value)
            if len(asked.boxes[name]) != ranks[name]:
                raise UsageError(
                    f"{base_name(name)} has {ranks[name]} dimensions, but its size {value} has another rank"
                )
    elif sizes is not None:
        asked.extents = tuple(extent for _, extent in _box(sizes))
        rank = len(asked.extents)
        if rank not in ranks.values() and not (isinstance(sizes, LeadingExtents) and 2 <= rank < max(ranks.values())):
            found = ", ".join(f"{base_name(name)} has {count}" for name, count in ranks.items())
            raise UsageError(f"the size {asked.extents} has {rank} dimensions, but {found}; give one extent for each")
    if not isinstance(params or {}, Mapping):
        raise UsageError(f"params should map each Param or its name to a value, not be {params!r}")
    scalars = [name for name, item in graph.inputs.items() if not item.is_buffer]
    for key, value in (params or {}).items():
        name = _find(key, scalars, "scalar Param")
        asked.params[name] = _scalar(graph, name, value)
    return asked


def _find(key: Any, names: Iterable[str], kind: str) -> str:
    wanted = key.name() if hasattr(key, "name") else str(key)
    names = list(names)
    matches = [wanted] if wanted in names else [name for name in names if base_name(name) == wanted]
    if len(matches) != 1:
        listed = ", ".join(names if matches else map(base_name, names)) or "none"
        raise UsageError(f"the pipeline has {'more than one' if matches else 'no'} {kind} {wanted!r}; it has {listed}")
    return matches[0]


def _box(size: Any) -> Box:
    """Reads a size that is given as extents or as (min, extent) pairs."""
    dims = list(size) if isinstance(size, Sequence | np.ndarray) and not isinstance(size, str) else [size]
    pairs = [tuple(dim) if isinstance(dim, Sequence) and len(dim) == 2 else (0, dim) for dim in dims]
    for low, extent in pairs:
        if not (_is_whole(low) and _is_whole(extent) and 1 <= extent <= MAX_EXTENT):
            raise UsageError(
                f"the size {size!r} should be whole extents from 1 to {MAX_EXTENT:,}, such as (1920, 1080)"
            )
    return tuple((int(low), int(extent)) for low, extent in pairs)


def _scalar(graph: Graph, name: str, value: Any) -> Scalar:
    kind = graph.inputs[name].type
    is_number = isinstance(value, numbers.Real | np.bool_)
    if is_number and kind.is_float:
        return float(value)
    low = -(1 << kind.bits - 1) if kind.code == "int" else 0
    if is_number and float(value).is_integer() and low <= int(value) < low + (1 << kind.bits):
        return int(value)
    raise UsageError(f"the Param {name} is a {kind}, which cannot hold {value!r}")


def _is_whole(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def read_threads(threads: Any, default: int, most: int) -> int:
    if threads is None:
        return default
    if not _is_whole(threads) or not 1 <= threads <= most:
        raise UsageError(f"threads should be a whole number from 1 to {most}, not {threads!r}")
    return int(threads)
