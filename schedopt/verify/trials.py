"""Chooses the sizes, Params and pixels on which a plan is verified."""

import math
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np

from schedopt.ir.case import Box, Case, Scalar, extents
from schedopt.ir.graph import Graph

_CHANNELS = 4  # a dimension this short is left as it was planned
_SMALL, _ODD, _OFFSETS = (5, 3, 2), (37, 19, 5), (3, -2, 1)  # the last entry serves all further dimensions
_THIN = (37, 7, 2)
_PAST_A_VECTOR = (131, 35, 5)  # two of the widest vectors, and a tail
_LONGEST = 8191
_MOST_TILED_POINTS = 1 << 20
_ALIGNED = 64  # an extent that is a multiple of this meets the usual requirements

Resize = Callable[[int, int], int]  # takes a dimension and its planned extent, and returns the extent to try


class Pixels(Enum):
    SEEDED = "seeded"  # floats lie in [0, 1)
    BRIGHT = "bright seeded"  # floats lie in [0, 256)
    BOUND = "the bound"


@dataclass(frozen=True)
class Trial:
    cases: tuple[Case, ...]  # the first that the pipeline as written accepts is run
    pixels: Pixels = Pixels.SEEDED
    is_optional: bool = False  # it is run only if that is quick, and there is no note if it is not

    @property
    def points(self) -> int:
        return points_of(self.cases[0])


def points_of(case: Case) -> int:
    """Returns the number of points in the largest buffer."""
    return max(math.prod(extents(box)) for box in (*case.outputs.values(), *case.inputs.values()))


def trials_for(scheduled: Graph, planned: list[Case], has_bound_pixels: bool) -> list[Trial]:
    """Returns the trials for a plan, smallest first.

    Small and odd sizes reach the tails of split loops, and an offset catches whatever assumes a min of 0. One long,
    thin trial for each dimension reaches the steady state of its loops for little work, even in a pyramid's coarse
    levels. Then come several tiles in every dimension at once, and last the sizes that were planned for.
    """
    case, tiles = max(planned, key=points_of), _tile_extents(scheduled)

    def trial(resize: Resize, offsets: tuple[int, ...] = (0,), base: Case = case) -> Trial:
        def aligned(dim: int, extent: int) -> int:
            return -(-resize(dim, extent) // _ALIGNED) * _ALIGNED

        ways = ((resize, offsets), (resize, (0,)), (aligned, (0,)))
        return Trial(tuple(_resized(scheduled, base, *way) for way in ways))

    def several_tiles(dim: int, _: int) -> int:
        return min(_LONGEST, max(_at(_PAST_A_VECTOR, dim), 5 * tiles.get(dim, 1) // 2) | 1)

    def long_in(long: int) -> Resize:
        return lambda dim, n: max(several_tiles(dim, n), min(_LONGEST, n | 1)) if dim == long else _at(_THIN, dim)

    def tiled(dim: int, extent: int) -> int:
        return max(2, int(several_tiles(dim, extent) * shrink))

    shrink = 1.0
    while trial(tiled).points > _MOST_TILED_POINTS and shrink > 0.01:
        shrink *= 0.9
    boxes = [*case.outputs.values(), *case.inputs.values()]
    long_dims = sorted({dim for box in boxes for dim, (_, extent) in enumerate(box) if extent > _CHANNELS})
    others = [*(other.params for other in planned), *_varied(scheduled, case.params)]
    trials = [
        trial(lambda *_: 1),
        trial(lambda dim, _: _at(_SMALL, dim)),
        trial(lambda dim, _: _at(_ODD, dim), _OFFSETS),
        *(trial(long_in(dim)) for dim in long_dims),
        *(trial(lambda dim, _: _at(_PAST_A_VECTOR, dim), base=replace(case, params=params)) for params in others),
        replace(trial(tiled, _OFFSETS), is_optional=True),
        *(Trial((each,), Pixels.BOUND if has_bound_pixels else Pixels.SEEDED, is_optional=True) for each in planned),
    ]
    if has_bound_pixels:
        trials.append(replace(trial(lambda dim, n: min(n, _at(_PAST_A_VECTOR, dim))), pixels=Pixels.BOUND))
    if _takes_bright_floats(scheduled):
        trials.append(replace(trial(lambda dim, _: _at(_PAST_A_VECTOR, dim)), pixels=Pixels.BRIGHT))
    return sorted(trials, key=lambda trial: trial.points)


def _takes_bright_floats(graph: Graph) -> bool:
    """Says whether there is a float input, and no cast such as u8(f * 255) that a bright one would make undefined."""
    nodes = graph.nodes
    casts = (node for node in nodes if node.op == "cast" and node.args[0].type.is_float and not node.type.is_float)
    return any(item.is_buffer and item.type.is_float for item in graph.inputs.values()) and all(
        cast.type in (("int", 32), ("int", 64)) or cast.args[0].op in ("min", "max") for cast in casts
    )


def _at(values: tuple[int, ...], dim: int) -> int:
    return values[min(dim, len(values) - 1)]


def _resized(graph: Graph, case: Case, resize: Resize, offsets: tuple[int, ...]) -> Case:
    """Resizes inputs and outputs alike. A bounds query then fits them to each other."""

    def box(name: str, planned: Box) -> Box:
        func = graph.funcs.get(name) if name in case.outputs else None
        fixed = {func.args.index(bound.var) for bound in func.bounds if bound.min} if func else set()
        return tuple(
            (low, extent) if extent <= _CHANNELS or dim in fixed else (low + _at(offsets, dim), resize(dim, extent))
            for dim, (low, extent) in enumerate(planned)
        )

    outputs, inputs = ({name: box(name, old) for name, old in boxes.items()} for boxes in (case.outputs, case.inputs))
    # The planned strides would be far too wide, so only their order is passed on.
    ranks = {name: 1 + np.argsort(np.argsort(np.abs(old), kind="stable")) for name, old in case.strides.items()}
    return Case(outputs, inputs, case.params, strides={name: tuple(map(int, order)) for name, order in ranks.items()})


def _tile_extents(graph: Graph) -> dict[int, int]:
    """Returns, for each dimension, the most points that one iteration of any Func's outer loop covers."""
    widest: dict[int, int] = {}
    for func in graph.funcs.values():
        for stage in func.stages:
            steps = {var: (dim, 1) for dim, var in enumerate(func.args)}
            for split in stage.splits:
                if split.old in steps and split.factor and split.factor.op == "const":
                    dim, step = steps[split.inner] = steps[split.old]
                    steps[split.outer] = dim, step * int(split.factor.value)
            for dim, step in steps.values():
                widest[dim] = max(widest.get(dim, 1), step)
    return widest


def _varied(graph: Graph, params: Mapping[str, Scalar]) -> Iterator[dict[str, Scalar]]:
    """Yields other values for the Params, to reach other specializations. The pipeline may refuse them."""
    types = {name: graph.inputs[name].type for name in params}
    yield {name: not value if types[name].bits == 1 else value for name, value in params.items()}
    whole = {name for name, kind in types.items() if kind.bits > 1 and not kind.is_float}
    for step in (1, -1):
        yield {name: value + step if name in whole and 0 < value < 127 else value for name, value in params.items()}


def noise(name: str, dtype: np.dtype, box: Box, kind: Pixels) -> np.ndarray:
    """Returns seeded pixels. Wide integers stay small, as they are often summed."""
    random, shape = np.random.default_rng(zlib.crc32(name.partition("$")[0].encode())), extents(box)[::-1]
    if dtype.kind == "f":
        return np.asarray(random.random(shape, np.float32) * (256 if kind is Pixels.BRIGHT else 1), dtype)
    if dtype.kind == "b":
        return np.asarray(random.integers(0, 2, shape, dtype=dtype))
    limits = np.iinfo(dtype if dtype.itemsize <= 2 else np.uint8)
    return np.asarray(random.integers(limits.min, limits.max, shape, dtype, endpoint=True))


def cropped(pixels: np.ndarray, has: Box, wanted: Box) -> np.ndarray:
    """Returns the region `wanted` of bound pixels that cover `has`. Their edge is repeated where it falls short."""
    indices = [
        np.clip(np.arange(extent) + low - first, 0, count - 1)
        for (first, count), (low, extent) in zip(has, wanted, strict=True)
    ]
    return np.asarray(pixels[np.ix_(*indices[::-1])])
