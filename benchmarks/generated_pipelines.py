"""Seeded pipelines for fitting the cost model. They share no code with the built-ins."""

import random
from collections.abc import Callable, Mapping
from typing import NamedTuple

import halide as hl

x, y, z = hl.Var("x"), hl.Var("y"), hl.Var("z")
F32 = hl.Float(32)
_IMAGE_SIZES = [(640, 480), (1000, 750), (1280, 960), (1600, 1200), (2048, 1024), (2500, 1900)]


class Generated(NamedTuple):
    output: hl.Func
    sizes: Mapping[str, tuple[int, ...]]


def generate(seed: int) -> Generated:
    return FAMILIES[seed % len(FAMILIES)](random.Random(seed))


def _func(name: str, value: hl.Expr, *variables: hl.Var) -> hl.Func:
    func = hl.Func(name)
    func[variables] = value
    return func


def _weighted(rng: random.Random, values: list[hl.Expr]) -> hl.Expr:
    values = [value + 0 for value in values]  # This turns a call into an Expr.
    kind = values[0].type()
    total = sum((value * rng.randint(1, 5) for value in values[1:]), values[0])
    return total * hl.f32(0.07) if kind.is_float() else total >> 3 if rng.random() < 0.7 else total / 13


def _filters(rng: random.Random) -> Generated:
    """Stencils and pointwise steps over planar or interleaved channels, with branches that join."""
    stored, kind = rng.choice([(hl.UInt(8), hl.UInt(16)), (hl.UInt(8), F32), (hl.UInt(16), hl.Int(32)), (F32, F32)])
    size, is_interleaved = (*rng.choice(_IMAGE_SIZES), rng.choice([1, 3])), rng.random() < 0.3
    image = hl.ImageParam(stored, 3, "image")
    source = hl.BoundaryConditions.repeat_edge(image) if rng.random() < 0.6 else image
    funcs = [_func("widened", hl.cast(kind, source[x, y, z]), x, y, z)]
    for index in range(rng.randint(2, 6)):
        last, other, reach = funcs[-1], rng.choice(funcs), rng.choice([1, 1, 2, 3])
        span = range(-reach, reach + 1)
        match rng.choice(["rows", "columns", "box", "curve", "mix", "grey"]):
            case "rows":
                value = _weighted(rng, [last[x + at, y, z] for at in span])
            case "columns":
                value = _weighted(rng, [last[x, y + at, z] for at in span])
            case "box":
                value = _weighted(rng, [last[x + i, y + j, z] for i in span[:5] for j in span[:5]])
            case "curve":
                curve = rng.choice([hl.sqrt, hl.exp, hl.log, lambda v: hl.pow(v, 0.375), lambda v: 9 / v, hl.sin])
                value = hl.cast(kind, hl.min(curve(hl.f32(last[x, y, z]) / 64 + 1), 200))
            case "mix":
                value = hl.select(
                    last[x, y, z] > other[x + 1, y, z], hl.max(last[x, y, z], hl.cast(kind, 3)), other[x, y - 1, z]
                )
            case _:
                grey = _func(f"grey{index}", _weighted(rng, [last[x, y, c] for c in range(size[2])]), x, y)
                value = grey[x, y] + grey[x + 1, y + 1] + other[x, y, z]
        funcs.append(_func(f"step{index}", value, x, y, z))
    out = _func("out", hl.cast(stored, funcs[-1][x, y, z]), x, y, z)
    for buffer in (image, out.output_buffer()) if is_interleaved else ():
        buffer.dim(0).set_stride(size[2]).dim(2).set_stride(1).set_bounds(0, size[2])
    return Generated(out, {"out": size})


def _pyramid(rng: random.Random) -> Generated:
    levels = [hl.BoundaryConditions.repeat_edge(hl.ImageParam(rng.choice([F32, hl.UInt(16)]), 2, "image"))]
    for level in range(rng.randint(1, 3)):
        rows = _func(f"rows{level}", _weighted(rng, [levels[-1][x, 2 * y + at] for at in (-1, 0, 1)]), x, y)
        levels.append(_func(f"down{level}", _weighted(rng, [rows[2 * x + at, y] for at in (-1, 0, 1)]), x, y))
    up = levels.pop()
    for level, fine in reversed(list(enumerate(levels))):
        wide = _func(f"wide{level}", _weighted(rng, [up[x / 2, y], up[(x + 1) / 2, y]]), x, y)
        value = _weighted(rng, [fine[x, y], wide[x, y / 2], wide[x, (y + 1) / 2]])
        up = _func(f"up{level}" if level else "out", value, x, y)
    return Generated(up, {"out": rng.choice(_IMAGE_SIZES)})


def _scans(rng: random.Random) -> Generated:
    """Running filters along either axis, and transposes."""
    size, image = rng.choice([*_IMAGE_SIZES[1:], (1024, 2048)]), hl.ImageParam(F32, 2, "image")
    last, extents = _func("scaled", image[x, y] * 2, x, y), [image.width(), image.height()]
    out_size = list(size)
    for index in range(rng.randint(1, 3)):
        if rng.random() < 0.4:
            last = _func(f"turned{index}", last[y, x] + 1, x, y)
            extents.reverse()
            out_size.reverse()
            continue
        axis, last = rng.randrange(2), _func(f"scan{index}", last[x, y] * 0.5, x, y)
        r = hl.RDom([(1, extents[axis] - 1)])
        here, before = ((r.x, y), (r.x - 1, y)) if axis == 0 else ((x, r.x), (x, r.x - 1))
        last[here] = last[here] * 0.5 + last[before] * 0.5
    return Generated(_func("out", last[x, y] + 1, x, y), {"out": tuple(out_size), "image": size})


def _lookups(rng: random.Random) -> Generated:
    """Tables, warps and histograms."""
    size, image = rng.choice(_IMAGE_SIZES), hl.ImageParam(hl.UInt(8), 2, "image")
    source = hl.BoundaryConditions.repeat_edge(image)
    level = _func("level", hl.u8(hl.f32(source[x, y]) * 0.625 + hl.f32(source[x + 1, y]) * 0.25), x, y)
    table = _func("table", hl.i32(hl.sqrt(hl.f32(x))) * 9, x)
    if rng.random() < 0.6:
        r = hl.RDom([(0, image.width()), (0, image.height())])
        table[level[r.x, r.y]] += 1
    value = table[level[x, y]] + (source[x + hl.i32(level[x, y]) / 64, y + 1] if rng.random() < 0.5 else 0)
    out = _func("out", hl.u8(value / (hl.i32(source[x, y]) + 1) if rng.random() < 0.3 else value), x, y)
    return Generated(out, {"out": size, "image": size})


def _products(rng: random.Random) -> Generated:
    """Sums of products of two operands, in either layout."""
    stored, kind = rng.choice([(F32, F32), (F32, F32), (F32, F32), (hl.Int(16), hl.Int(32)), (hl.UInt(8), hl.Int(32))])
    width, height, depth = (rng.choice([48, 128, 200, 384, 640, 1024]) for _ in range(3))
    height = max(32, min(height, 200_000_000 // (width * depth)))
    a, b, is_turned = hl.ImageParam(stored, 2, "a"), hl.ImageParam(stored, 2, "b"), rng.random() < 0.3
    k = hl.RDom([(0, a.width())])
    total = _func("total", hl.cast(kind, 1), x, y)
    total[x, y] += hl.cast(kind, a[k.x, y]) * hl.cast(kind, b[k.x, x] if is_turned else b[x, k.x])
    sizes = {"out": (width, height), "a": (depth, height), "b": (depth, width) if is_turned else (width, depth)}
    return Generated(_func("out", hl.max(total[x, y], 0), x, y), sizes)


def _windows(rng: random.Random) -> Generated:
    """Reductions over a window, with weights or without."""
    kind, image = rng.choice([F32, F32, hl.UInt(16)]), hl.ImageParam(F32, 2, "image")
    source = hl.BoundaryConditions.repeat_edge(image) if rng.random() < 0.6 else image
    last = _func("first", hl.cast(kind, source[x, y] * 99), x, y)
    for index in range(rng.randint(1, 2)):
        r = hl.RDom([(0, extent) for extent in rng.choice([(3, 3), (5, 5), (7, 7), (15, 1), (1, 15), (40, 1)])])
        weights = _func(f"weights{index}", hl.cast(kind, (x * 3 + y) % 5), x, y)
        near = last[x + r.x, y + r.y]
        last = _func(
            f"window{index}", hl.sum(near * weights[r.x, r.y]) if rng.random() < 0.7 else hl.maximum(near), x, y
        )
    return Generated(_func("out", last[x, y] + 1, x, y), {"out": rng.choice(_IMAGE_SIZES[:4])})


def _volumes(rng: random.Random) -> Generated:
    last = hl.ImageParam(rng.choice([F32, hl.UInt(16)]), 3, "volume")
    count = rng.randint(2, 4)
    for index in range(count):
        steps = rng.sample([(1, 0, 0), (0, 1, 0), (0, 0, 1)], rng.randint(1, 3))
        taps = [last[x + sign * i, y + sign * j, z + sign * k] for i, j, k in steps for sign in (-1, 1)]
        last = _func(f"smooth{index}" if index < count - 1 else "out", _weighted(rng, [last[x, y, z], *taps]), x, y, z)
    return Generated(last, {"out": tuple(rng.choice([48, 100, 160, 256]) for _ in range(3))})


def _layers(rng: random.Random) -> Generated:
    """Layers of a network, with channels innermost."""
    depth, side = rng.choice([16, 32, 64]), rng.choice([56, 96, 160])
    last, sizes = hl.ImageParam(F32, 3, "features"), {}
    for index in range(rng.randint(1, 2)):
        weights, is_dense = hl.ImageParam(F32, 3, f"weights{index}"), rng.random() < 0.6
        r = hl.RDom([(0, depth), (0, rng.choice([1, 3]))] if is_dense else [(0, 3), (0, 3)])
        total = _func(f"total{index}", hl.f32(0), z, x, y)
        total[z, x, y] += weights[z, r.x, r.y] * (last[r.x, x + r.y, y] if is_dense else last[z, x + r.x, y + r.y])
        last, sizes = _func(f"layer{index}", hl.max(total[z, x, y], 0), z, x, y), {f"layer{index}": (depth, side, side)}
    return Generated(last, sizes)


def _resamplings(rng: random.Random) -> Generated:
    """Enlargements and reductions by whole and broken factors."""
    stored, size = rng.choice([hl.UInt(8), F32]), rng.choice(_IMAGE_SIZES[1:])
    scale, image = rng.choice([0.125, 0.25, 0.4, 0.75, 2]), hl.ImageParam(stored, 2, "image")
    source = hl.BoundaryConditions.repeat_edge(image)
    last = _func("widened", hl.f32(source[x, y]), x, y)

    def position(var: hl.Var) -> hl.Expr:
        return var / int(1 / scale) if 1 / scale in (4, 8) else 2 * var if scale == 2 else hl.i32(var * hl.f32(scale))

    for axis in rng.sample([x, y], 2):
        taps = [position(axis) + at for at in range(rng.choice([2, 4]))]
        reads = [last[tap, y] if axis is x else last[x, tap] for tap in taps]
        last = _func(f"along_{axis.name()}", _weighted(rng, reads), x, y)
    sizes = {"out": size, "image": tuple(int(extent * scale) for extent in size)}
    return Generated(_func("out", hl.cast(stored, last[x, y]), x, y), sizes)


FAMILIES: list[Callable[[random.Random], Generated]] = [
    _filters,
    _pyramid,
    _products,
    _filters,
    _scans,
    _windows,
    _lookups,
    _volumes,
    _layers,
    _resamplings,
    _filters,
]
