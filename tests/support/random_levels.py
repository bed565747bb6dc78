"""Seeded pipelines of stencils and resamplings, under windows and nested groups that are drawn and not priced."""

import contextlib
import random

import halide as hl
import numpy as np

from schedopt.moves.place.decisions import Restrictions
from schedopt.moves.place.grouping import Grouping
from schedopt.moves.place.move import PlaceMove, RejectedPlan
from schedopt.moves.place.rules.nest_producers import ONE_HOST
from schedopt.problem.options import Options
from schedopt.problem.problem import Problem
from schedopt.problem.roles import State

x, y, z = hl.vars("x y z")
SIZE = (320, 264, 24)
BOXES = (
    ((0, 70), (0, 264), (0, 9)),
    ((3, 33), (-7, 141), (1, 3)),
    ((0, 1), (5, 1), (0, 1)),
    ((-2, 9), (2, 19), (0, 10)),
)
_OTHER_TESTS = (y % 2 == 0, z % 2 == 1, hl.Param(hl.Int(32), "flag", 0) > 0)


def _stage(rng, func, source, other):
    """Defines `func` from `source`, and returns how many rows of that each of its own takes."""
    low, high, by = rng.randint(-2, 0), rng.randint(0, 2), rng.choice((2, 2, 2, 3, 4))
    kind = rng.choice(("stencil", "stencil", "down", "up", "mosaic", "sum", "planes", "lookup", "scan", "mask"))
    if kind == "down":
        func[x, y, z] = source[x, by * y + low, z] + 3 * source[x + 1, by * y + high, z]
        return by
    if kind in ("up", "mosaic"):
        near, far = source[x / 2, (y + low) / by, z], source[x / 2 + 1, y / by + high, z]
        func[x, y, z] = hl.select(y % 2 == x % 2, near, far * 5) if kind == "mosaic" else near * (y % by) + far
        return 1 / by
    if kind == "sum":
        r = hl.RDom([(low, high - low + 2)])
        func[x, y, z] = other[x, y, z]
        func[x, y, z] += source[x + r.x, y + r.x, z] * (r.x + 3)
    elif kind == "scan":
        r = hl.RDom([(1, 5)])
        func[x, y, z] = source[x, y + low, z] + other[x, y + high, z]
        func[r.x, y, z] += func[r.x - 1, y, z]
    elif kind == "mask":
        test = rng.choice([x <= y, y < 9 * by, y >= 2 * x + low, (y > 5) & (x < 21), z == 1, x + y > 40, *_OTHER_TESTS])
        func[x, y, z] = hl.select(
            test, source[x, y + low, z] + source[x + 1, y + high, z], rng.choice([other[x, y, z], 7])
        )
    elif kind == "lookup":
        func[x, y, z] = source[x, y + other[x, y, z] % 3, z]
    elif kind == "planes":
        func[x, y, z] = source[x, y, z + low] * 3 + other[x, y, z + high]
    else:
        func[x, y, z] = source[x - 1, y + low, z] * 3 + other[x + 1, y + high, z] + source[x, y, z]
    return 1


def pipeline_of(seed):
    """Returns the Funcs, with the output last, and the input."""
    rng, image = random.Random(seed), hl.ImageParam(hl.Int(32), 3, "image")
    image.set_estimates([(0, extent) for extent in SIZE])
    box = [(0, image.dim(dim).extent()) for dim in range(3)]
    funcs = [hl.BoundaryConditions.repeat_edge(*rng.choice([(image,), (image,), (image, box)]))]
    alike, scale = funcs[:], 1
    while len(funcs) < 4 + seed % 4:
        func = hl.Func(f"f{len(funcs)}")
        rate = _stage(rng, func, funcs[-1], rng.choice(alike))
        if 1 / 8 <= scale * rate <= 6:
            funcs, scale, alike = [*funcs, func], scale * rate, [*alike, func] if rate == 1 else [func]
    return funcs, image


def drawn_attempt(seed):
    """Returns the move's attempt at a drawn schedule with its Proposal, or None if the move rejects it."""
    rng, (funcs, _) = random.Random(seed), pipeline_of(seed)
    move = PlaceMove(Problem(funcs[-1], SIZE, None, None, 2).given, Options())
    space = move.space(move.setting(Restrictions()))
    decisions = space.all_fused(space.plainest)
    for name in reversed(space.graph.order):
        if rng.random() < 0.15:
            inlined = {name: decisions.of[name]._replace(state=State.INLINE)}
            decisions = next(filter(space.is_writable, space.if_legal(decisions, inlined)), decisions)
    for name in space.graph.order:
        decisions = rng.choice([decisions, *ONE_HOST.neighbours(space, decisions, name)])

    def pick(_, options):
        ways = np.flatnonzero(options.cycles < 3 * options.cycles.min())
        tilings = {at: options.tiling(at) for at in rng.choices(ways, k=40)}
        drawn = {(each.row, each.step, bool(each.tasks)): at for at, each in tilings.items()}
        return drawn[max(drawn, key=lambda way: rng.random() + 0.7 * bool(way[1]))]

    proposal = Grouping(space, decisions, 0.0).choosing(pick)
    for each in (proposal.decisions, proposal.decisions.restricted(rewinding_anywhere=False)):
        with contextlib.suppress(RejectedPlan):
            return move.attempt(each), proposal
    return None


def assert_same_pixels(seed, schedule):
    """Runs the schedule beside all at root, on regions of odd sizes and places, with an input that is moved too."""
    (plain, plain_image), (planned, image) = pipeline_of(seed), pipeline_of(seed)
    for func in plain[1:]:
        func.compute_root()
    schedule.apply(pipeline := hl.Pipeline(planned[-1]))
    pixels = hl.Buffer(np.random.default_rng(seed).integers(0, 99, (12, 300, 80), np.int32))
    for low, box in zip((0, 0, 0, -1), BOXES, strict=True):
        pixels.set_min([low] * 3)
        results = [hl.Buffer(hl.Int(32), [extent for _, extent in box]) for _ in range(2)]
        for result in results:
            result.set_min([start for start, _ in box])
        plain_image.set(pixels)
        image.set(pixels)
        try:
            plain[-1].realize(results[0])
        except hl.HalideError:
            continue  # A clamp to the extent has left the moved input.
        pipeline.realize(results[1])
        np.testing.assert_array_equal(*map(np.asarray, results))
