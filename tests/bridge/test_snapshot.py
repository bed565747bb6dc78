import itertools

import halide as hl
import numpy as np
import pytest
from support import zoo
from support.halide_runs import as_pipeline, assert_identical, c, realize, x, y

import schedopt
from schedopt.bridge.serialized.parameters import Settings
from schedopt.bridge.serialized.snapshot import Snapshot


@pytest.mark.parametrize("axes", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("flip", [1, -1])
def test_an_embedded_buffer_of_any_layout_survives_a_copy(axes, flip):
    pixels = np.arange(48, dtype=np.int16).reshape(2, 4, 6).transpose(axes)[:, ::flip, ::2]
    buffer, out = hl.Buffer(pixels), hl.Func("out")
    out[x, y, c] = buffer[x, y, c]
    copy = Snapshot.of(out).edited(lambda pipeline: pipeline.outputs()[0].compute_root()).pipeline()
    np.testing.assert_array_equal(realize(copy, pixels.shape[::-1])[0], pixels)


@pytest.mark.parametrize(
    "feature", ["updates", "wrappers", "rfactor", "specialize", "parallel", "sliding_window", "memoize"]
)
def test_dropping_the_schedule_keeps_the_algorithm(feature):
    plan = schedopt.optimize_schedule(as_pipeline(zoo.build(feature)), sizes=zoo.SIZE)
    bare = Snapshot.of(plan.pipeline).unscheduled()
    assert not bare.graph.is_scheduled
    assert not any(func.after or func.wrappers for func in bare.graph.funcs.values())
    assert_identical(*(realize(each, (20, 40), "host-strict_float") for each in (plan.pipeline, bare.pipeline())))


def test_dropping_the_schedule_drops_a_bound_that_suited_only_its_tiles():
    rows, out, tile, inner = hl.Func("rows"), hl.Func("out"), hl.Var("tile"), hl.Var("inner")
    rows[x] = x * 2
    out[x] = rows[x] + 1
    rows.compute_at(out.split(x, tile, inner, 8), tile).bound_extent(x, 8)
    plan = schedopt.optimize_schedule(Snapshot.of(out).unscheduled().pipeline(), (40,), schedule="rows.compute_root()")
    np.testing.assert_array_equal(realize(plan.pipeline, (40,))[0], np.arange(40) * 2 + 1)


@pytest.mark.parametrize("way", ["edited", "unscheduled", "loaded"])
def test_a_copy_keeps_a_lifted_stride_and_the_host_alignment(way):
    pixels, out = hl.ImageParam(hl.UInt(8), 2, "pixels"), hl.Func("out")
    out[x, y] = pixels[x, y]
    for buffer in (pixels, out.output_buffer()):
        buffer.set_host_alignment(64).dim(0).set_stride(hl.Expr())
    original = Snapshot.of(out)
    copy = {
        "edited": lambda: original.edited(lambda pipeline: pipeline.outputs()[0].parallel(y)),
        "unscheduled": original.unscheduled,
        "loaded": lambda: Snapshot.load(original.data, Settings.of(original.parameters)),
    }[way]()
    outputs, inputs = copy.pipeline().outputs(), hl.serialize_pipeline(copy.pipeline(), get_params=True)[1]
    for parameter in (outputs[0].output_buffer().parameter(), inputs["pixels"]):
        assert (parameter.host_alignment(), parameter.stride_constraint(0).defined()) == (64, False)


def test_a_copy_that_no_longer_mentions_a_param_can_be_loaded():
    fast, out = hl.Param(hl.Int(32), "fast"), hl.Func("out")
    fast.set_estimate(1)
    out[x] = x * 2
    out.specialize(fast == 1)
    bare = Snapshot.of(out).unscheduled()
    loaded = Snapshot.load(bare.data, Settings.of(bare.parameters))
    np.testing.assert_array_equal(loaded.pipeline().realize([3]), [0, 2, 4])
