"""Small pipelines that a naive tiling gets wrong, and the whole run that streaming must equal."""

import random
from typing import NamedTuple

import halide as hl
import numpy as np

from schedopt.api.arguments import problem_of

x, y, z, w = (hl.Var(name) for name in "xyzw")
HEIGHT, WIDTH = 150, 210
CASES = {}


class Sample(NamedTuple):
    funcs: list
    inputs: dict  # from ImageParams to arrays
    shapes: list  # one for each Func

    def blanks(self):
        pairs = zip(self.funcs, self.shapes, strict=True)
        return [np.full(shape, 7, dtype_of(kind)) for func, shape in pairs for kind in func.types()]

    def whole_run(self, target="host"):
        """Halide's own result in one call, with every Func stored whole if there is no schedule."""
        buffers = [hl.Buffer(array) for array in self.inputs.values()]
        for image, buffer in zip(self.inputs, buffers, strict=True):
            image.set(buffer)
        outputs = self.blanks()
        pipeline = problem_of(self.funcs, None, None, target, None).reference.snapshot.pipeline()
        pipeline.realize([hl.Buffer(array) for array in outputs], hl.Target(target))
        for image in self.inputs:
            image.reset()
        return outputs


def dtype_of(kind):
    return np.dtype(f"{'float' if kind.is_float() else 'int' if kind.is_int() else 'uint'}{kind.bits()}")


def pixels(shape=(HEIGHT, WIDTH), dtype=np.uint8, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape).astype(dtype)


def image(rank=2, name="image", kind=None):
    return hl.ImageParam(kind or hl.UInt(8), rank, name)


def func(name, place, value):
    made = hl.Func(name)
    made[place] = value
    return made


def stencil(source, name="stencil"):
    rows = func(f"{name}_rows", (x, y), hl.i32(source[x - 3, y]) + 2 * hl.i32(source[x, y]) - source[x + 2, y])
    return func(name, (x, y), rows[x, y - 2] * 3 + rows[x, y + 4])


def case(build):
    CASES[build.__name__] = build
    return build


def of_one(source, out, shape=(HEIGHT, WIDTH)):
    return Sample([out], {source: pixels()}, [shape])


def _boundary(name):
    def build():
        source, condition = image(), getattr(hl.BoundaryConditions, name)
        return of_one(source, stencil(condition(source, 9) if name == "constant_exterior" else condition(source)))

    CASES[name] = build


for _name in ("repeat_edge", "constant_exterior", "mirror_image", "mirror_interior", "repeat_image"):
    _boundary(_name)


@case
def no_boundary():
    source = image()
    return of_one(source, func("out", (x, y), source[x + 5, y] - source[x, y + 3]), (HEIGHT - 3, WIDTH - 5))


@case
def wrapped_by_hand():
    source, r = image(), hl.RDom([(-2, 5), (-1, 3)])
    width, height = source.width(), source.height()
    total = hl.sum(hl.i32(source[(x + r.x + width) % width, (y + r.y + height / 2) % height]))
    return of_one(
        source, func("out", (x, y), total + source[width - 1 - hl.i32(hl.abs(width - 2 - x)), hl.i32(hl.abs(y - 1))])
    )


@case
def mirrored_intermediate():
    source = image()
    smooth = stencil(hl.BoundaryConditions.repeat_edge(source), "smooth")
    return of_one(
        source, stencil(hl.BoundaryConditions.mirror_image(smooth, [(0, source.width()), (0, source.height())]))
    )


@case
def converted_then_mirrored():
    source = image()
    scaled = func("scaled", (x, y), hl.i32(source[x, y]) * 3 + x - source[0, y])
    edged = hl.BoundaryConditions.mirror_image(scaled, [(0, source.width()), (0, source.height())])
    return of_one(source, stencil(edged))


@case
def vignette():
    source, out = image(), hl.Func("out")
    distance = hl.abs(x - source.width() / 2) + hl.abs(y - source.height() / 2)
    out[x, y] = source[x, y] * hl.i32(distance) / source.dim(0).max()
    return of_one(source, out)


@case
def resampled():
    source = image()
    edged = hl.BoundaryConditions.repeat_edge(source)
    value = hl.i32(edged[x * 2 / 5, y * 3 - 1]) + edged[x * 2 / 5 + 1, y * 3 + 1]
    return of_one(source, func("out", (x, y), value), (HEIGHT // 3, WIDTH * 5 // 2))


@case
def symmetrized():
    source = image()
    turned = source[source.width() - 1 - x, source.height() - 1 - y]
    value = hl.i32(source[x, y]) + 2 * hl.i32(source[y, x]) - turned + source[x, 0]
    return Sample([func("out", (x, y), value)], {source: pixels((180, 180))}, [(180, 180)])


@case
def unlike_sizes():
    large, small = image(name="large"), image(1, "small", hl.Int(16))
    shared = stencil(hl.BoundaryConditions.repeat_edge(large), "shared")
    pair = func("pair", (x, y), (shared[x, y] + small[y / 2], hl.u8(shared[x, y])))
    half = func("half", (x, y), pair[2 * x, 2 * y][0] + pair[2 * x + 1, 2 * y + 1][1])
    same = func("same", (x, y), hl.u16(shared[x + 1, y]))
    shapes = [(HEIGHT, WIDTH), (HEIGHT // 2, WIDTH // 2), (HEIGHT, WIDTH)]
    return Sample([pair, half, same], {large: pixels(), small: pixels(HEIGHT // 2, np.int16)}, shapes)


@case
def one_dimension():
    source = image(1)
    mirrored = hl.BoundaryConditions.mirror_interior(source)
    return Sample([func("out", x, mirrored[x - 7] - mirrored[x + 9])], {source: pixels(70_001)}, [(70_001,)])


@case
def four_dimensions():
    source, shape = image(4), (9, 14, 17, 23)
    edged = hl.BoundaryConditions.repeat_image(source)
    out = func("out", (x, y, z, w), edged[x + 1, y, z - 1, w] - edged[x, y - 1, z, w + 1])
    return Sample([out], {source: pixels(shape)}, [shape])


@case
def equalized():
    source = image()
    r, bins = hl.RDom([(0, source.width()), (0, source.height())]), hl.RDom([(1, 255)])
    counts = func("counts", x, 0)
    counts[hl.i32(source[r.x, r.y])] += 1
    ranks = func("ranks", x, counts[x])
    ranks[bins.x] += ranks[bins.x - 1]
    return of_one(source, func("out", (x, y), hl.u8(ranks[hl.i32(source[x, y])] * 255 / ranks[255])))


@case
def statistics():
    """Neither result would survive another order: the hash does not commute, and the maximum has ties."""
    source = image()
    r = hl.RDom([(0, source.width()), (0, source.height())])
    r.where(r.x != r.y)
    hashed = func("hashed", (), hl.u32(1))
    hashed[()] = hashed[()] * 31 + source[r.x, r.y]
    best = func("best", (), hl.argmax(r, source[r.x, r.y]))
    return Sample([hashed, best], {source: pixels()}, [(), ()])


@case
def shifted_by_data():
    source, offsets = image(), image(1, "offsets", hl.Int(32))
    r, edged = hl.RDom([(0, source.width()), (0, source.height())]), hl.BoundaryConditions.repeat_edge(source)
    highest = func("highest", (), hl.maximum(source[r.x, r.y]))
    out = func("out", (x, y), edged[x + offsets[0], y - offsets[1]] + edged[x + hl.i32(highest[()]) / 64, y])
    return Sample([out], {source: pixels(), offsets: np.array([40, 9], np.int32)}, [(HEIGHT, WIDTH)])


@case
def warped():
    source = image()
    edged = hl.BoundaryConditions.repeat_edge(source)
    flow = func("flow", (x, y), hl.clamp(stencil(edged)[x, y] / 100 - 6, -5, 5))
    return of_one(source, func("out", (x, y), edged[x + flow[x, y], y - flow[x, y]]))


@case
def scanned_every_way():
    source = image()
    across, down = hl.RDom([(1, source.width() - 1)]).x, hl.RDom([(1, source.height() - 1)]).x
    sums = func("sums", (x, y), hl.u32(source[x, y]))
    sums[across, y] += sums[across - 1, y]
    sums[x, source.height() - 1 - down] += sums[x, source.height() - down] * 3
    return of_one(source, sums)


@case
def wavefront():
    source = image()
    r = hl.RDom([(1, source.width() - 1), (1, source.height() - 1)])
    cost = func("cost", (x, y), hl.i32(source[x, y]))
    cost[r.x, r.y] += hl.min(cost[r.x - 1, r.y], cost[r.x, r.y - 1])
    return of_one(source, func("out", (x, y), cost[x, y] % 251))


@case
def pyramid():
    source = image()
    levels = [func("level", (x, y), hl.i32(hl.BoundaryConditions.repeat_edge(source)[x, y]))]
    for number in range(5):
        fine = levels[-1]
        levels.append(func(f"down_{number}", (x, y), (fine[2 * x - 1, 2 * y - 1] + fine[2 * x + 2, 2 * y + 2]) / 2))
    result = levels.pop()
    for number, level in enumerate(reversed(levels)):
        result = func(f"up_{number}", (x, y), level[x, y] + result[x / 2 - 1, y / 2 - 1] - result[x / 2 + 1, y / 2 + 1])
    return of_one(source, result)


@case
def scheduled_and_constrained():
    source = image()
    out = stencil(edged := hl.BoundaryConditions.repeat_edge(source))
    out.bound(x, 0, WIDTH).bound(y, 0, HEIGHT).split(y, z, y, 32).parallel(z).vectorize(x, 16)
    edged.in_().compute_at(out, z)
    source.dim(0).set_bounds(0, WIDTH).dim(1).set_min(0).set_stride(WIDTH)
    out.output_buffer().dim(1).set_bounds(0, source.height())
    return of_one(source, out)


@case
def partly_written():
    source = image()
    out = func("out", (x, y), hl.select(source[x, y] > 99, source[x, y], hl.undef(hl.UInt(8))))
    out[x, 0] += out[x, HEIGHT - 1]
    return of_one(source, out)


@case
def embedded_table():
    source, table = image(), hl.Buffer(pixels(256, np.int16, seed=1)).copy()
    table.set_min([-128])
    noise = hl.random_uint() % 5
    return of_one(source, func("out", (x, y), table[hl.i32(source[x, y]) - 128] + hl.i16(noise)))


def random_sample(seed, steps=4):
    """A chain of random integer steps, near and far-reaching, over a square image of a random size."""
    rng = random.Random(seed)
    side = rng.choice([rng.randint(1, 9), *rng.sample(range(70, 140), 5)])
    source = image()
    size, funcs = source.width(), [func("first", (x, y), hl.u32(source[x, y]))]
    for number in range(steps):
        condition = rng.choice(["repeat_edge", "mirror_image", "mirror_interior", "repeat_image"])
        a = getattr(hl.BoundaryConditions, condition if side > 1 else "repeat_edge")(funcs[-1], [(0, size), (0, size)])
        b, step = rng.choice(funcs), hl.Func(f"step_{chr(97 + number)}")
        dx, dy, r, line = rng.randint(-4, 4), rng.randint(-4, 4), hl.RDom([(0, size)] * 2), hl.RDom([(1, size - 1)]).x
        match rng.choice(["stencil", "sum", "resample", "turn", "scan", "histogram", "rows", "gather", "tuple"]):
            case "stencil":
                step[x, y] = a[x + dx, y] * 3 + a[x, y + dy] - b[x, y]
            case "sum":
                near = hl.RDom([(dx, 3), (dy, 2)])
                step[x, y] = hl.sum(a[x + near.x, y + near.y])
            case "resample":
                step[x, y] = a[x * rng.randint(1, 3) / rng.randint(1, 3) + dx, y * 2 / rng.randint(1, 4)]
            case "turn":
                step[x, y] = b[x, y] + 5 * a[rng.choice([(y, x), (size - 1 - x, y), (x, size - y), (x + size / 2, y)])]
            case "scan":
                here, before = rng.choice([(line, line - 1), (size - 1 - line, size - line)])
                at = (lambda along: (x, along)) if rng.random() < 0.5 else (lambda along: (along, y))
                step[x, y] = b[x, y]
                step[at(here)] = step[at(before)] * 3 + a[at(here)]
            case "histogram":
                counts = func(f"counts_{number}", x, hl.u32(number))
                counts[hl.i32(a[r.x, r.y] % 32)] += b[r.x, r.y]
                step[x, y] = counts[hl.i32(a[x, y] % 32)] + a[x, y]
            case "rows":
                totals = func(f"totals_{number}", y, hl.u32(0))
                totals[y] = totals[y] * 7 + a[line, y]
                step[x, y] = a[x, y] - totals[rng.choice([x, y])]
            case "gather":
                step[x, y] = a[x + hl.i32(b[x, y] % 5), y - hl.i32(b[x, y] % 3)]
            case "tuple":
                pair = func(f"pair_{number}", (x, y), (a[x, y], hl.u8(b[x, y])))
                pair[line, y] = (pair[line - 1, y][0] + pair[line, y][1], hl.u8(pair[line, y][0]))
                step[x, y] = pair[x, y][0] + pair[x, y][1]
        funcs.append(step)
    outputs = [func(f"out_{at}", (x, y), funcs[-1 - at][x, y]) for at in range(rng.choice([1, 1, 2]))]
    return Sample(outputs, {source: pixels((side, side), seed=seed)}, [(side, side)] * len(outputs))
