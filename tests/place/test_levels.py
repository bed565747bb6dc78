"""Groups in groups, windows behind a resampling, and blocks that are aligned behind a clamp to the width."""

from itertools import pairwise

import halide as hl
import numpy as np
import pytest
from support.halide_runs import x, y
from support.random_levels import assert_same_pixels, drawn_attempt

import schedopt
from schedopt.moves.place.decisions import Restrictions
from schedopt.moves.place.grouping import Grouping
from schedopt.moves.place.move import PlaceMove
from schedopt.problem.options import Options
from schedopt.problem.problem import Problem
from schedopt.schedule.text.format import format_directives

AVX2 = "x86-64-linux-sse41-avx-avx2-fma"
I32, z = hl.Int(32), hl.Var("z")


def text_of(attempt):
    return "\n".join(format_directives(attempt.result.candidate.directives))


def under_tiles(out, size, is_wanted, hosts=()):
    """Returns the attempt with every Func fused, under the fastest tiling that `is_wanted`."""
    move = PlaceMove(Problem(out, size, None, None, 2).given, Options())
    space = move.space(move.setting(Restrictions()))
    decisions = space.all_fused(space.plainest)
    decisions = decisions.changing({f.name(): decisions.of[f.name()]._replace(hosts_along=dim) for f, dim in hosts})

    def pick(_, options):
        return next(at for at in np.argsort(options.cycles) if is_wanted(options.tiling(at)))

    return move.attempt(Grouping(space, decisions, 0.0).choosing(pick).decisions)


def held_and_computed(attempt, func):
    """Returns the points of a Func's buffer in one thread, and the points computed over those that are needed."""
    candidate = attempt.result.candidate
    trace, facts = candidate.traces[0], candidate.problem.facts(candidate.graph)
    allocation = trace.allocations()[func.name()]
    return allocation.bytes / allocation.copies / 4, 4 * trace.points[func.name()] / facts.buffer_bytes[func.name()]


@pytest.mark.parametrize("seed", [18, 58, 87, 347])
def test_drawn_windows_and_nested_groups_give_the_pixels_of_all_at_root(seed):
    text = text_of(drawn_attempt(seed)[0])
    assert "fold_storage" in text or "outermost" in text
    assert_same_pixels(seed, schedopt.Schedule.parse(text))


@pytest.mark.parametrize(
    ("rows", "step", "sliding"),
    [
        ([(y - 1) / 2, (y + 1) / 2], 2, 4),
        ([y / 4, (y + 1) / 4 + 1], 4, 4),
        ([2 * y - 1, 2 * y + 2], 0, 4),
        ([y / 2, y / 2 + 1], 2, 1),
        ([y / 4, y / 4 + 1], 0, 2),
    ],
)
def test_behind_a_resampling_we_ask_for_the_windows_that_halide_slides(rows, step, sliding):
    chain, out = hl.funcs("a b c d"), hl.Func("out")
    chain[0][x, y] = x * y
    for producer, func in pairwise(chain):
        func[x, y] = producer[x, y - 1] + 3 * producer[x + 1, y + 1]
    out[x, y] = sum(chain[-1][x, row] for row in rows)
    attempt = under_tiles(out, (512, 4096), lambda at: (at.row, at.step, at.sizes) == ("y", step, (("y", 128),)))
    held, computed = zip(*(held_and_computed(attempt, func) for func in chain), strict=True)
    assert sum(each < 16 * 530 for each in held) == sliding
    assert max(computed) < 1.5


def test_groups_nest_three_deep_and_each_level_holds_less():
    (row, plane, volume, out), r = hl.funcs("row plane volume out"), hl.RDom([(0, 48), (0, 48)])
    row[x, y, z] = x * y + z
    plane[x, y, z] = row[x, y, z] + row[x + 1, y + 1, z]
    volume[x, y, z] = plane[x, y, z] + plane[x, 47 - y, z]
    out[x] = hl.sum(volume[x, r.x, r.y] * volume[x, r.y, r.x])
    attempt = under_tiles(out, (4096,), lambda at: at.sizes == (("x", 64),), hosts=[(volume, 2), (plane, 1)])
    held = [held_and_computed(attempt, func)[0] for func in (volume, plane, row)]
    assert held[0] >= 64 * 48 * 48 and 64 * 48 <= held[1] < 2 * 64 * 48 and 2 * 65 <= held[2] < 4 * 65
    planned = hl.Pipeline(out)
    expected = np.array(planned.realize([70]))
    schedopt.Schedule.parse(text_of(attempt)).apply(planned)
    np.testing.assert_array_equal(planned.realize([70]), expected)


def test_the_search_nests_what_lies_behind_a_lookup():
    image, (first, second, table, out) = hl.ImageParam(hl.Float(32), 2, "image"), hl.funcs("first second table out")
    first[x, y] = hl.exp(image[x, y])
    second[x, y] = hl.exp(sum(first[x + d, y + d] for d in range(3)))
    table[x, y] = hl.exp(sum(second[x + d, y + d] for d in range(3)))
    out[x, y] = sum(table[x, y + hl.clamp(hl.i32(image[x + d, y]), 0, 24)] for d in range(3))
    plan = schedopt.optimize_schedule(out, sizes=(2000, 2000), threads=2, target=AVX2, memory_limit=100_000)
    held = {name: each.bytes for name, each in plan.candidate.traces[0].allocations().items()}
    assert 5 * max(held[first.name()], held[second.name()]) < held[table.name()]


def test_tiles_behind_a_resampling_are_allocated_once_for_each_task():
    image, layers, out = hl.ImageParam(I32, 2, "image"), hl.funcs("a b c d"), hl.Func("out")
    for at, layer in enumerate(layers):
        layer[x, y] = image[x + at, y] * at
    out[x, y] = sum(layer[x, y / 2] + layer[x, y / 2 + 40] for layer in layers)
    image.set_estimates([(0, 1003), (0, 2040)])
    attempt = under_tiles(out, (1000, 4000), lambda at: at.tasks and len(at.sizes) == 1)
    assert attempt.result.candidate.traces[0].kept == {layer.name() for layer in layers}


def moved_tiles():
    image, shifts = hl.ImageParam(hl.UInt(8), 2, "image"), hl.ImageParam(hl.UInt(8), 2, "shifts")
    copy, steps, moved, out = hl.funcs("copy steps moved out")
    copy[x, y] = image[hl.clamp(x, 0, image.width() - 1), y]
    steps[x, y] = hl.BoundaryConditions.repeat_edge(shifts)[x, y] % 4
    moved[x, y] = copy[x + steps[x / 32, y], y]
    out[x, y] = moved[x - 1, y] / 2 + moved[x + 1, y + 1] / 2
    image.set_estimates([(0, 2048), (0, 1025)])
    shifts.set_estimates([(0, 64), (0, 1025)])
    return out, image, shifts


@pytest.mark.parametrize(("low", "box"), [(0, (0, 200)), (0, (37, 90)), (9, (10, 150)), (-60, (-50, 180))])
def test_blocks_behind_a_clamp_to_the_width_are_aligned_only_where_that_needs_no_more_input(low, box):
    out, image, shifts = moved_tiles()
    plan = schedopt.optimize_schedule(out, sizes=(2048, 1024), threads=2)
    assert "select(image.min(0) == 0, " in str(plan.schedule)
    rng = np.random.default_rng(0)
    held = [hl.Buffer(rng.integers(0, 255, shape, np.uint8)) for shape in ((8, 200), (8, 7))]
    held[0].set_min([low, 0])
    image.set(held[0])
    shifts.set(held[1])
    results = [hl.Buffer(hl.UInt(8), [box[1], 7]) for _ in range(2)]
    for pipeline, result in zip((out, plan.pipeline), results, strict=True):
        result.set_min([box[0], 0])
        pipeline.realize(result)
    np.testing.assert_array_equal(*map(np.asarray, results))


def test_a_strip_behind_a_clamp_to_the_height_is_rewound_where_the_input_starts_at_zero():
    image, chain = hl.ImageParam(hl.Float(32), 2, "image"), hl.funcs("a b c d e")
    image.set_estimates([(0, 2020), (0, 2000)])
    source = hl.BoundaryConditions.repeat_edge(image, [(hl.Expr(), hl.Expr()), (0, image.height())])
    for at, func in enumerate(chain):
        branches = [source, *chain[:at]][-2:]
        func[x, y] = hl.exp(sum(each[x + d, y + d] for each in branches for d in range(3)) / -9)
    plan = schedopt.optimize_schedule(chain[-1], sizes=(2000, 2000), threads=2, target=AVX2)
    graph = plan.candidate.graph
    assert {graph.compute_level(func.name()).var for func in chain[:-1]} == {"y"}


def test_under_a_limit_a_scan_is_nested_in_the_scan_that_crosses_it():
    """Each strip scans the columns again. The only other plan that fits would do so for each pixel."""
    image, (down, across, out) = hl.ImageParam(I32, 2, "image"), hl.funcs("down across out")
    rows, columns = hl.RDom([(1, image.height() - 1)]), hl.RDom([(1, image.width() - 1)])
    down[x, y] = image[x, y]
    down[x, rows.x] += down[x, rows.x - 1]
    across[x, y] = down[x, y]
    across[columns.x, y] += across[columns.x - 1, y]
    out[x, y] = across[x, y] + 1
    sizes = {"out": (1500, 2000), "image": (1500, 2000)}
    plan = schedopt.optimize_schedule(out, sizes=sizes, threads=1, memory_limit="1MiB")
    trace = plan.candidate.traces[0]
    assert trace.points[down.name()] < 50 * 1500 * 2000
    assert any(item.name == "hoist_storage" for item in plan.schedule.directives)
    pixels = np.random.default_rng(0).integers(0, 9, (333, 77), np.int32)
    image.set(_held := hl.Buffer(pixels))
    np.testing.assert_array_equal(plan.pipeline.realize([77, 333]), pixels.cumsum(0).cumsum(1) + 1)


@pytest.mark.parametrize("kind", ["flag", "plane", "rows"])
def test_no_window_is_folded_by_hand_behind_a_select_that_lets_halide_skip_it(kind):
    """Halide's checks of such a fold fail at run time, where the Func is not needed for a tile or for some rows."""
    (coarse, fine, chosen, out), flag = hl.funcs("coarse fine chosen out"), hl.Param(I32, "flag", 0)
    coarse[x, y, z] = x * y + z
    fine[x, y, z] = coarse[x, (y - 1) / 2, z] * 3 + coarse[x, (y + 1) / 2, z]
    test = {"flag": flag > 0, "plane": z == 1, "rows": y < 18}[kind]
    chosen[x, y, z] = hl.select(test, fine[x, y - 1, z] + fine[x, y + 1, z], 7)
    out[x, y, z] = chosen[x, y - 1, z] + chosen[x, y + 1, z]
    text = text_of(under_tiles(out, (512, 1024, 2), lambda at: at.row == "y" and dict(at.sizes).get("y") == 128))
    assert "store_at" in text and "fold_storage" not in text
    planned = hl.Pipeline(out)
    expected = np.array(planned.realize([40, 300, 2]))
    schedopt.Schedule.parse(text).apply(planned)
    np.testing.assert_array_equal(planned.realize([40, 300, 2]), expected)
