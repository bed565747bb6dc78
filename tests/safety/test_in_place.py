"""One buffer as both input and output: a plan is right wherever the pipeline as written is, or says that it is not."""

import halide as hl
import numpy as np
import pytest

from schedopt import Schedule, UsageError, optimize_schedule

x, y, c, yo, yi = hl.vars("x y c yo yi")
GUARD = hl.TailStrategy.GuardWithIf


def made(name, at, value):
    func = hl.Func(name)
    func[at] = value
    return func


def plus_one(image):
    return [made("out", (x, y), image[x, y] + 1)]


def bounded(image):
    return [made("out", (x, y), hl.BoundaryConditions.constant_exterior(image, 0)[x, y] * 3 + 1)]


def updated(image):
    out = made("out", (x, y), image[x, y] * 2)
    out[x, y] += x
    return [out]


def series(image):
    r = hl.RDom([(0, 9)])
    return [made("out", (x, y), hl.sum(image[x, y] % (r + 2)) + 1)]


def two_outputs(image):
    shared = made("shared", (x, y), hl.i32(hl.sqrt(hl.f32(image[x, y]))))
    return [made("other", (x, y), shared[x, y] * 2), made("out", (x, y), shared[x, y] + image[x, y])]


def white_balance(image):
    return [made("out", (x, y, c), hl.mux(c, [image[x, y, 0] * 2, image[x, y, 1] + 1, image[x, y, 2] * 3]))]


def premultiplied(image):
    alpha = image[x, y, 0]
    return [made("out", (x, y, c), hl.select(c == 0, alpha, image[x, y, c] * alpha))]


def stored_then_shifted(image):
    """The output repeats points, which is harmless only while it reads a stored Func."""
    stored = made("stored", (x, y), image[x, y] + 1).compute_root().vectorize(x, 4, GUARD)
    return [made("out", (x, y), stored[x, y] * 2).vectorize(x, 4)]


def mixed_channels(image):
    grey = made("grey", (x, y), image[x, y, 0] + image[x, y, 1] + image[x, y, 2]).compute_root()
    return [made("out", (x, y, c), image[x, y, c] + grey[x, y]).vectorize(x, 4, GUARD).parallel(y)]


def stored_stencil(image):
    edge = hl.BoundaryConditions.repeat_edge(image)
    stored = made("stored", (x, y), edge[x, y - 1] + edge[x, y + 1]).compute_root()
    return [made("out", (x, y), stored[x, y] + 1).vectorize(x, 4, GUARD)]


def stencil(image):
    edge = hl.BoundaryConditions.repeat_edge(image)
    return [made("out", (x, y), edge[x, y - 1] + edge[x, y + 1])]


def swapped_channels(image):
    return [made("out", (x, y, c), hl.mux(c, [image[x, y, 2], image[x, y, 1], image[x, y, 0]]))]


def widened(image):
    return [made("out", (x, y), hl.f64(image[x, y]))]


def planned(build, dimensions, **options):
    image = hl.ImageParam(hl.Int(32), dimensions, "image")
    return optimize_schedule(build(image), sizes=(203, 101, 3)[:dimensions], threads=2, **options)


def pixels(dimensions, width=203, height=101):
    return np.random.default_rng(0).integers(0, 1000, (3, height, width)[-dimensions:], np.int32)


@pytest.mark.parametrize(
    ("build", "dimensions", "options"),
    [
        (plus_one, 2, {}),
        (bounded, 2, {}),
        (updated, 2, {}),
        (series, 2, {}),
        (two_outputs, 2, {}),
        (white_balance, 3, {}),
        (premultiplied, 3, {}),
        (stored_then_shifted, 2, {"memory_limit": "20%"}),
        (mixed_channels, 3, {"memory_limit": "20%"}),
    ],
)
def test_a_pointwise_pipeline_stays_right_in_place(build, dimensions, options):
    plan = planned(build, dimensions, **options)
    assert [output for _, output in plan.in_place][-1].startswith("out")
    run = plan.dispatcher()
    for size in [(203, 101), (77, 5), (5, 33)]:
        before = pixels(dimensions, *size)
        others = [np.empty_like(before)] * (build is two_outputs)
        run(before, *others, apart := np.empty_like(before))
        run(before, *others, before)
        assert (before == apart).all()


@pytest.mark.parametrize(("build", "dimensions"), [(stencil, 2), (swapped_channels, 3), (widened, 2)])
def test_a_pipeline_that_cannot_run_in_place_keeps_its_fast_tails(build, dimensions):
    plan = planned(build, dimensions)
    assert not plan.in_place and not plan.candidate.problem.facts(plan.candidate.graph).hazards.computed_once
    assert not any("one buffer" in note for note in plan.notes)
    assert "No output may overlap an input" in plan.schedule.to_cpp()


def test_a_plan_that_cannot_run_in_place_says_so_and_refuses():
    assert planned(stored_stencil, 2).in_place
    plan = planned(stored_stencil, 2, memory_limit="20%")
    assert not plan.in_place and "one buffer" in str(plan)
    saved = Schedule.parse(str(plan.schedule))
    assert all("No output may overlap an input" in source for source in (saved.to_cpp(), saved.to_python()))
    array = pixels(2)
    with pytest.raises(UsageError, match="overlap"):
        plan.dispatcher()(array, array)
    assert (array == pixels(2)).all()


def test_only_the_very_same_points_count_as_in_place():
    run, array = planned(plus_one, 2).dispatcher(), pixels(2)
    with pytest.raises(UsageError, match="overlap"):
        run(array[:-1], array[1:])
    run(hl.Buffer(array[::2][:50]), hl.Buffer(array[1::2]))
    assert (array[1::2] == pixels(2)[::2][:50] + 1).all()


def test_an_output_is_not_moved_ahead_of_a_reader_of_the_input_that_it_overwrites():
    def outputs(image, other):
        early = made("early", (x, y), other[x, y] + 1).compute_root()
        large = made("large", (x, y), hl.f64(image[x, y]) + 1).compute_root()
        first = made("first", (x, y), hl.f64(early[x, y]))
        return [first, made("second", (x, y), large[x, y] * 2), made("out", (x, y), image[x, y] + early[x, y])]

    image, other = (hl.ImageParam(hl.Int(32), 2, name) for name in ("image", "other"))
    plan = optimize_schedule(outputs(image, other), sizes=(203, 101), threads=2)
    array, doubles = pixels(2), [np.empty((101, 203)) for _ in range(2)]
    plan.dispatcher()(array, pixels(2), *doubles, array)
    assert (doubles[1] == (pixels(2) + 1) * 2).all() and (array == 2 * pixels(2) + 1).all()
