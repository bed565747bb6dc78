"""Seeded random pipelines. The same seed gives the same pipeline, whatever its Funcs are called."""

import random

import halide as hl
from support.halide_runs import image, noise, x, y

TYPES = [hl.UInt(8), hl.UInt(16), hl.Float(32), hl.Int(32), hl.Float(64)]


def branching(seed, count=7, place="root", name=lambda index: f"stage_{chr(97 + index)}"):
    """Funcs of mixed types and widths, each reading some earlier ones. `place`: root, inner or fused."""
    rng = random.Random(seed)
    source = hl.BoundaryConditions.repeat_edge(image(noise(64, 48, seed=seed)))
    funcs, reads = [], []
    for index in range(count):
        func = hl.Func(name(index))
        reads.append(rng.sample(range(index), min(index, rng.choice([0, 0, 1, 1, 2]))))
        value = source[x + index, y]
        for producer in reads[-1]:
            value += hl.f32(funcs[producer][x * rng.choice([1, 1, 2, 3]), y + rng.choice([0, 1])]) / 4
        func[x, y] = hl.cast(rng.choice(TYPES), value / 4)
        funcs.append(func)
    read = {producer for producers in reads for producer in producers}
    out = hl.Func("out")
    out[x, y] = sum((hl.f32(func[x, y]) for index, func in enumerate(funcs) if index not in read), hl.f32(0))
    for func in funcs:
        if place == "inner":
            func.compute_at(out, hl.Var("strip"))
        else:
            func.compute_root()
    if place == "inner":
        out.split(y, hl.Var("strip"), y, 16, hl.TailStrategy.GuardWithIf)
    if place == "fused":
        twin = hl.Func(name(count))
        twin[x, y] = source[x, y] * 3
        leaf = next(func for func, producers in zip(funcs, reads, strict=True) if not producers)
        twin.compute_root().compute_with(leaf, y)
        last = hl.Func("last")
        last[x, y] = out[x, y] + twin[x, y]
        out.compute_root()
        return last, [*funcs, out], leaf
    return out, funcs, None


def stencils(seed, count=8, dtype=hl.Float(32), bounded=True, size=(64, 48)):  # noqa: B008
    """Stencils, resampling, reductions, scans and lookups, with no schedule. Returns the outputs and the input."""
    rng = random.Random(seed)
    param = image(noise(*size, seed=seed)) if bounded else hl.ImageParam(hl.Float(32), 2, "input")
    source = hl.BoundaryConditions.repeat_edge(param) if bounded else param
    first = hl.Func("first")
    first[x, y] = hl.cast(dtype, source[x, y])
    funcs, unread = [first], {0}
    for index in range(count):
        picks = [rng.randrange(max(0, len(funcs) - 3), len(funcs)), rng.randrange(len(funcs))]
        unread = unread - {picks[0]} | {len(funcs)}
        func = hl.Func(f"step_{chr(97 + index)}")
        if _define(rng, func, funcs[picks[0]], funcs[picks[1]], dtype):
            unread -= {picks[1]}
        funcs.append(func)
    outputs = []
    for index in sorted(unread)[-2:]:
        outputs.append(hl.Func(f"out_{chr(97 + index)}"))
        outputs[-1][x, y] = funcs[index][x, y] + first[x, y]
    return outputs, param


def _define(rng, func, a, b, dtype):
    """Returns whether it reads `b`."""
    kind = rng.choice(["rows", "columns", "box", "mix", "down", "up", "sum", "update", "lookup", "scan"])
    reach = rng.randint(1, 2)
    r = hl.RDom([(-reach, 2 * reach + 1)])
    if kind == "rows":
        func[x, y] = (a[x - reach, y] + a[x, y] * 2 + a[x + reach, y]) / 4
    elif kind == "columns":
        func[x, y] = (a[x, y - reach] + a[x, y] * 2 + a[x, y + 1]) / 4
    elif kind == "box":
        func[x, y] = (a[x - 1, y - 1] + a[x + 1, y - 1] + a[x - 1, y + 1] + b[x + 1, y + 1]) / 4
    elif kind == "mix":
        func[x, y] = hl.select(a[x, y] > b[x, y], a[x, y] / 2, b[x, y])
    elif kind == "down":
        func[x, y] = (a[2 * x, 2 * y] + a[2 * x + 1, 2 * y + 1] + a[2 * x - 1, 2 * y]) / 3
    elif kind == "up":
        func[x, y] = (a[x / 2, y / 2] + a[(x + 1) / 2, (y + 1) / 2]) / 2
    elif kind == "sum":
        func[x, y] = hl.sum(a[x + r.x, y]) / (2 * reach + 1)
    elif kind == "update":
        func[x, y] = b[x, y] / 8
        func[x, y] += a[x, y + r.x] / 8
    elif kind == "lookup":
        table = hl.Func("table")
        table[x] = hl.cast(dtype, (x * x) % 200)
        func[x, y] = table[hl.clamp(hl.i32(a[x, y]), 0, 255)]
    else:
        rows = hl.RDom([(1, 5)])
        func[x, y] = a[x, y]
        func[x, rows.x] = (func[x, rows.x - 1] + func[x, rows.x]) / 2
    return kind in ("box", "mix", "update")


def skipping(seed, count=9):
    """A scheduled chain whose Funcs are read again late: some through inline Funcs, some with Funcs inside them."""
    rng = random.Random(seed)
    source = hl.BoundaryConditions.repeat_edge(image(noise(64, 48, seed=seed)))
    r = hl.RDom([(0, 3)])
    funcs = []
    for index in range(count):
        func, kind = hl.Func(f"link_{chr(97 + index)}"), rng.choice(["plain", "plain", "update", "inner", "tuple"])
        value = hl.sqrt(hl.abs(_first(funcs[-1], x + 1, y) if funcs else source[x, y]) + index)
        if index > count // 2:
            early = funcs[max(0, count - 2 - index + rng.choice([0, 0, 1]))]
            through = hl.Func(f"through_{chr(97 + index)}")
            through[x, y] = _first(early, x, y) * 3
            value += rng.choice([through[x, y - 1], _first(early, x, y)])
        if kind == "inner":
            inner = hl.Func(f"inner_{chr(97 + index)}")
            inner[x, y] = value
            inner.compute_at(func, y)
            value = inner[x, y] + inner[x, y + 1]
        func[x, y] = (value, hl.u8(x)) if kind == "tuple" else hl.cast(rng.choice(TYPES[1:]), value)
        if kind == "update":
            func[x, y] += hl.cast(func.type(), source[x + r.x, y])
        funcs.append(func.compute_root())
    return funcs[-1]


def _first(func, *at):
    return hl.f32(func[at] if func.outputs() == 1 else func[at][0])
