"""Seeded pipelines of the kinds that get special inner loops: regions, transposes, mosaics, joins, masks and sums."""

import random

import halide as hl
import numpy as np

import schedopt

x, y, z = hl.vars("x y z")
SIZE = (512, 384, 2)
BOXES = (
    ((0, 264), (0, 75), (0, 2)),
    ((0, 131), (0, 40), (0, 1)),
    ((3, 66), (-7, 9), (1, 1)),
    ((0, 1), (5, 1), (0, 1)),
)
MARGIN, SIDE = 32, 840  # The input covers every read, so that a plan has no boundary condition to lean on.


def _region(rng, func, source):
    r = hl.RDom([(rng.randint(-2, 2), rng.choice((70, 129, 256))), (rng.randint(-1, 2), rng.choice((37, 200)))])
    if rng.random() < 0.3:
        r.where(rng.choice([r.x < r.y + 40, (r.x + r.y) % 3 != 0, source[r.x, r.y, 0] > 30]))
    column, row = rng.choice(
        [
            (r.x, r.y),
            (r.x, r.y),
            (r.x + r.y % 2, r.y),
            (r.x + 1, 200 - r.y),
            (2 * r.x + 1, 2 * r.y),
            (r.y, r.x),
            (r.x, r.y / 2),
        ]
    )
    func[x, y, z] = source[x, y, z]
    earlier = (
        func[column + rng.randint(-1, 1), row + rng.choice((-1, -1, 0, 0, 1)), z] for _ in range(rng.randint(0, 2))
    )
    func[column, row, z] = (sum(earlier) * 3 + source[r.x + 1, r.y, z]) & 127


def _transpose(rng, func, source):
    func[x, y, z] = source[y + rng.randint(0, 2), rng.choice((x, x + 1, 600 - x)), z] + rng.choice([1, x, y % 3])


def _mosaic(rng, func, source):
    by = rng.randint(2, 4)
    column = rng.choice([x / by * (by + 1) + x % by, x / by * by, x / by + 40 * (x % by)])
    func[x, y, z] = source[column / 2 if rng.random() < 0.1 else column, y, z] + source[x / by, y + x % by, z]


def _join(rng, func, source):
    at = rng.choice((16, 48, 100))
    func[x, y, z] = hl.select(x < at, source[hl.min(x, at - 1), y, z], source[hl.max(x - at, 0), y + 1, z])


def _masked_product(rng, func, source):
    total, k = hl.Func(f"{func.name()}_total"), hl.RDom([(0, rng.choice((9, 40)))]).x
    total[x, y, z] = 0
    total[x, y, z] += source[x, k, z] * source[k, y, z]
    test = rng.choice([x <= y, x > y + 5, x + y < 100, (x > 9) & (y < 30), x == y, y > 3])
    func[x, y, z] = hl.select(test, total[x, y, z] & 127, 5)


def _tuple_sum(rng, func, source):
    sums, r = hl.Func(f"{func.name()}_sums"), hl.RDom([(0, rng.choice((33, 300))), (0, rng.choice((1, 260)))])
    value = rng.choice([source[r.x, r.y, z], source[r.x, r.y, z] + source[0, 0, z]])
    sums[z] = (1, 0)
    sums[z] = (sums[z][0] + value, rng.choice([hl.max(sums[z][1], value), sums[z][1] + sums[z][0]]))
    func[x, y, z] = (source[x, y, z] + sums[z][0] + sums[z][1]) & 127


def _long_sum(rng, func, source):
    total, k = hl.Func(f"{func.name()}_total"), hl.RDom([(0, rng.choice((35, 64, 401)))]).x
    total[x, z] = source[x, 0, z]
    total[x, z] = total[x, z] * rng.choice((1, 1, 3)) + source[x, k, z] & 0xFFFF
    func[x, y, z] = (total[x, z] + y) & 127


def _stencil(_, func, source):
    func[x, y, z] = (source[x - 1, y, z] * 3 + source[x + 1, y + 1, z] * source[x, y - 1, z]) & 127


KINDS = (_region, _transpose, _mosaic, _join, _masked_product, _tuple_sum, _long_sum, _region)


def pipeline_of(seed):
    """Returns the Funcs, with the output last, and the input."""
    rng, image = random.Random(seed), hl.ImageParam(hl.Int(32), 3, "image")
    kinds = [*[_stencil] * rng.randint(0, 1), KINDS[seed % len(KINDS)], *[_stencil] * rng.randint(0, 1)]
    kinds += [_stencil] * (kinds[-1] is _region)  # An output would have to hold the whole region.
    funcs = [hl.BoundaryConditions.repeat_edge(image) if rng.random() < 0.3 else image]
    for at, kind in enumerate(kinds):
        kind(rng, func := hl.Func(f"f{at}"), funcs[-1])
        funcs.append(func)
    return funcs[1:], image


def planned_text(seed, target="host"):
    """Plans a seed, runs the plan beside all at root on regions of odd sizes and places, and returns its text."""
    (plain, plain_image), (funcs, image) = pipeline_of(seed), pipeline_of(seed)
    for func in plain:
        func.compute_root()
    whole = [(-MARGIN, SIDE), (-MARGIN, SIDE), (0, 2)]
    size = (128, *SIZE[1:]) if KINDS[seed % len(KINDS)] is _join else SIZE
    plan = schedopt.optimize_schedule(funcs[-1], {funcs[-1].name(): size, "image": whole}, threads=2, target=target)
    pixels = hl.Buffer(np.random.default_rng(seed).integers(0, 99, (2, SIDE, SIDE), np.int32))
    pixels.set_min([low for low, _ in whole])
    plain_image.set(pixels)
    image.set(pixels)
    for box in (tuple((0, extent) for extent in size)[:1] + BOXES[0][1:], *BOXES):
        results = [hl.Buffer(hl.Int(32), [extent for _, extent in box]) for _ in range(2)]
        for result, pipeline in zip(results, (plain[-1], plan.pipeline), strict=True):
            result.set_min([start for start, _ in box])
            pipeline.realize(result)
        np.testing.assert_array_equal(*map(np.asarray, results))
    return str(plan.schedule)
