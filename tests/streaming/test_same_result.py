"""Streaming gives the bits of one whole run, which Halide makes without any of our rewriting."""

import random

import halide as hl
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.far_reaching import CASES, HEIGHT, WIDTH, func, image, of_one, pixels, random_sample, stencil, x, y

import schedopt
from schedopt.streaming import pass_fitting

LIMIT = 16 << 10  # half of the smallest image
ONE_PASS = {
    *("repeat_edge", "constant_exterior", "mirror_image", "mirror_interior", "repeat_image", "wrapped_by_hand"),
    *("symmetrized", "resampled", "warped", "one_dimension", "four_dimensions", "converted_then_mirrored"),
}


def streamed(sample, limit, **options):
    outputs = sample.blanks()
    done = schedopt.stream(sample.funcs, sample.inputs, outputs, limit, threads=2, **options)
    for found, expected in zip(outputs, sample.whole_run(options.get("target", "host")), strict=True):
        assert_array_equal(found, expected, strict=True)
    assert done.peak_bytes <= limit
    return done


@pytest.mark.parametrize("name", [name for name in CASES if name != "pyramid"])
def test_tiles_have_no_seams(name):
    done = streamed(CASES[name](), LIMIT)
    assert done.tiles > done.passes
    assert done.passes == 1 or name not in ONE_PASS


def test_a_pyramid_keeps_a_small_level_whole():
    done = streamed(CASES["pyramid"](), LIMIT)
    assert done.passes > 1
    assert done.spilled_bytes < HEIGHT * WIDTH


def test_a_scan_is_carried_when_not_one_row_fits():
    source = image(1)
    step = hl.RDom([(1, source.width() - 1)]).x
    sums = func("sums", x, hl.u64(source[x]))
    sums[step] += sums[step - 1]
    values, found = pixels(50_000), np.empty(50_000, np.uint64)
    done = schedopt.stream(sums, values, found, LIMIT)
    assert_array_equal(found, np.cumsum(values))
    assert done.spilled_bytes == found.nbytes


def test_floats_keep_their_bits_under_strict_float():
    source = image()
    r = hl.RDom([(0, source.width()), (0, source.height())])
    smooth = stencil(hl.BoundaryConditions.mirror_image(source))
    total = func("total", (), 0.0)
    total[()] += hl.sqrt(hl.f32(source[r.x, r.y]) / source.width())
    out = func("out", (x, y), hl.exp(hl.f32(smooth[x, y]) / total[()]) + 0.125)
    assert streamed(of_one(source, out), LIMIT, target="host-strict_float").passes == 2


@pytest.mark.parametrize("seed", range(5))
def test_random_pipelines_under_random_limits(seed, monkeypatch):
    if seed % 2:  # so small a job would not get a searched schedule
        monkeypatch.setattr(pass_fitting, "_FEW_OPERATIONS", 0)
    streamed(random_sample(seed, steps=3), random.Random(seed).randint(10_000, 60_000))


def test_tiles_follow_a_plan_or_a_saved_schedule():
    sample = CASES["repeat_edge"]()
    plan = schedopt.optimize_schedule(sample.funcs, (WIDTH, HEIGHT), threads=2)
    (step,) = streamed(sample, 4 * LIMIT, schedule=plan).steps
    assert "vectorize" in step.schedule
    with pytest.warns(schedopt.SchedoptWarning, match="do not follow all of the schedule.*absent"):
        (step,) = streamed(sample, LIMIT, schedule="stencil.unroll(x, 2)\nabsent.compute_root()").steps
    assert step.schedule == "stencil.unroll(x, 2)"


def test_a_short_job_gets_a_search_once_it_has_run_long_enough(monkeypatch):
    monkeypatch.setattr(pass_fitting, "_SEARCH_SECONDS", 1e-9)
    monkeypatch.setattr(pass_fitting, "_SEARCH_SECONDS_A_FUNC", 0)
    sample = CASES["repeat_edge"]()
    assert ["vectorize" in streamed(sample, LIMIT).steps[0].schedule for _ in range(2)] == [False, True]


def test_coordinates_times_strides_may_pass_2_to_the_31():
    class Ramp:
        shape, dtype = (60_000, 60_000), np.dtype(np.uint8)

        def __getitem__(self, index):
            rows, columns = np.ogrid[index]
            return (rows * 3 + columns).astype(np.uint8)

    source, corner = image(), hl.Buffer(hl.UInt(8), [2000, 40])
    corner.set_min([58_000, 59_960])
    edged = hl.BoundaryConditions.repeat_edge(source)
    schedopt.stream(func("out", (x, y), edged[x + 1, y] - 2 * edged[x, y - 1]), Ramp(), corner, "64KiB")
    padded = np.pad(Ramp()[59_959:60_000, 58_000:60_000], ((0, 0), (0, 1)), "edge")
    assert_array_equal(np.asarray(corner), padded[1:, 1:] - 2 * padded[:-1, :-1])


def test_params_and_bound_inputs_are_taken_from_the_pipeline_unless_given():
    source, gain, flip = image(), hl.Param(hl.Int(16), "gain", 3), hl.Param(hl.Bool(), "flip", False)
    values, found = pixels(), np.empty((HEIGHT, WIDTH), np.int16)
    out = func("out", (x, y), hl.select(flip, -gain, gain) * source[x, y])
    source.set(bound := hl.Buffer(values))
    schedopt.stream(out, None, found)
    assert_array_equal(found, values.astype(int) * 3)
    schedopt.stream(out, {"image": values[::-1]}, {"out": found}, params={"gain": 5, "flip": True})
    assert_array_equal(found, values[::-1].astype(int) * -5)
    assert_array_equal(np.asarray(source.get()), np.asarray(bound))
