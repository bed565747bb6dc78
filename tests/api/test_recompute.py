import halide as hl
import pytest
from support import zoo
from support.halide_runs import as_pipeline, assert_identical, image, noise, profiled, realize, x, y
from support.random_pipelines import skipping

import schedopt
from schedopt.bridge.runtime.autoschedulers import autoscheduled
from schedopt.errors import ScheduleError
from schedopt.moves.recompute.move import RecomputeMove
from schedopt.problem.problem import Problem
from schedopt_pipelines import EXAMPLES

SIZE = (200, 160)
PLANE = 200 * 160 * 4
MOVES = {"order", "recompute"}


def smallest_or_fitting(pipeline, limit, sizes=SIZE, moves=MOVES, **options):
    try:
        return schedopt.optimize_schedule(pipeline, sizes, memory_limit=limit, moves=moves, **options), True
    except schedopt.MemoryLimitError as error:
        return error.plan, False


@pytest.mark.parametrize("seed", range(4))
def test_a_limit_that_is_claimed_holds_with_the_same_bits(seed):
    out = skipping(seed)
    expected, lowest = realize(out, SIZE), smallest_or_fitting(out, 1)[0]
    assert lowest.recomputed
    plans = []
    for share in (0, 0.5, 1):
        limit = round(lowest.after.peak_bytes + share * (lowest.before.peak_bytes - lowest.after.peak_bytes))
        plans.append(schedopt.optimize_schedule(out, SIZE, memory_limit=limit, moves=MOVES))
        outputs, peak = profiled(plans[-1].pipeline, SIZE)
        assert peak <= plans[-1].after.peak_bytes <= limit
        assert_identical(expected, outputs)
    assert [plan.after.work for plan in plans] == sorted((plan.after.work for plan in plans), reverse=True)
    assert not plans[-1].recomputed


@pytest.mark.parametrize("seed", range(8, 11))
def test_a_limit_holds_with_every_move(seed):
    out = skipping(seed)
    plan = schedopt.optimize_schedule(out, SIZE, memory_limit="35%")
    outputs, peak = profiled(plan.pipeline, SIZE, "host-strict_float")
    assert peak <= plan.after.peak_bytes <= 0.35 * plan.before.peak_bytes
    assert_identical(realize(out, SIZE, "host-strict_float"), outputs)


NOT_CLONED = {
    "wrappers": "the output reads through a wrapper, which its clone would miss",
    "clones": "a_big reads through a clone, and holding a_big costs as much as holding the output",
    "asynchronous": "the fork holds all that it uses to the end",
    "sliding_window": "m_blurred has a Func stored outside it, and holding m_blurred costs as much as the output",
    "output_size_in_algorithm": "it has to stay an output",
    "adjoints": "the highest peak is inside the gradient",
}


def held_across_a_peak(feature):
    """
    out, side -> small -> hill -> tiny -> final     `out` is the feature's output. Both it and `side` can be dropped
     '-------------------------------------^        while `hill` is live, and computed again with their producers.
    """
    out, *others = as_pipeline(zoo.build(feature)).outputs()
    side, small, hill, tiny, final = map(hl.Func, ["side", "small", "hill", "tiny", "final"])
    side[x, y] = hl.f32(x * y % 256)
    small[x, y] = hl.u8(out[x, y] > side[x, y])
    hill[x, y] = hl.f64(small[x / 9, y]) * x
    tiny[x, y] = hl.u8(hill[9 * x, y] + hill[9 * x + 8, y] > 99)
    final[x, y] = out[x, y] + side[x, y] + tiny[x, y]
    for func in (out, side, small, hill, tiny):
        func.compute_root()
    return [final, *others, *[out] * (feature == "output_size_in_algorithm")]


@pytest.mark.parametrize("feature", zoo.FEATURES)
def test_the_smallest_plan_of_each_feature_keeps_the_bits(feature):
    pipeline = held_across_a_peak(feature)
    plan, _ = smallest_or_fitting(pipeline, 1)
    assert not any("nothing was computed again" in note for note in plan.notes)
    again = {item.name for item in plan.recomputed}
    assert bool(again - {"side_again"}) == (feature not in NOT_CLONED)
    assert "side_again" in again or feature == "asynchronous"
    assert_identical(realize(pipeline, SIZE), realize(plan.pipeline, SIZE))


def test_a_limit_already_met_changes_nothing():
    pipeline = EXAMPLES["skip_chain"].build(SIZE).pipeline
    assert not schedopt.optimize_schedule(pipeline, memory_limit="100%").schedule.directives


def test_skips_are_computed_again_and_each_has_its_reason():
    plan = schedopt.optimize_schedule(EXAMPLES["skip_chain"].build().pipeline, memory_limit="32%", moves=MOVES)
    assert [item.name for item in plan.recomputed] == [f"skip_{index}_again" for index in reversed(range(7))]
    assert all(item.bytes and f"again for outward_{item.name[5]}" in item.reason for item in plan.recomputed)
    assert plan.before.work < plan.after.work < 1.4 * plan.before.work


def gradient_scheduled_by(author):
    steps = {"hand": 4, "schedopt": 6, "li2018": 6}[author]  # Under each schedule, a shorter chain cannot reach 80%.
    built = EXAMPLES["deconvolution"].build(SIZE, scheduled=author == "hand", steps=steps, channels=1)
    if author == "schedopt":
        return schedopt.optimize_schedule(built.pipeline, schedule=ROOT_SCENES).pipeline
    if author == "li2018":
        problem = Problem(built.pipeline, None, None, None, None)
        return autoscheduled(problem.snapshot, author, problem.cases[0], problem.target, 120).pipeline()
    return built.pipeline


ROOT_SCENES = "\n".join(f"scene_{n}.compute_root(); scene_{n}_0_d_def__.compute_root()" for n in range(1, 7))


@pytest.mark.parametrize("author", ["hand", "li2018", "schedopt"])
def test_a_gradient_is_checkpointed_whoever_scheduled_it(author):
    pipeline = gradient_scheduled_by(author)
    plan = schedopt.optimize_schedule(pipeline, memory_limit="80%", moves=MOVES)
    assert plan.recomputed
    assert schedopt.measure(plan, runs=1).peak_bytes <= 0.8 * plan.before.peak_bytes


def read_early_and_late(define):
    """
    early -> a -> b -> c -> out       Computing `early` twice would free it while a, b and c are live.
      '-----------------------^
    """
    source = hl.BoundaryConditions.repeat_edge(image(noise(*SIZE)))
    early, a, b, c, out = map(hl.Func, ["early", "a", "b", "c", "out"])
    define(early, source)
    a[x, y] = hl.f64(early[x, y])
    b[x, y] = a[x, y] * 2
    c[x, y] = hl.u8(b[x, y])
    out[x, y] = c[x, y] + early[x, y]
    for func in (early, a, b, c):
        func.compute_root()
    return out


def computed(early, source):
    early[x, y] = source[x, y] + 1


def printing(early, source):
    early[x, y] = hl.print_when(x + y < 0, source[x, y])


def staged_for_an_extern(early, source):
    staged = hl.Func("staged")
    staged[x, y] = source[x, y]
    early[x, y] = staged.compute_root()[x, y]
    early.copy_to_host()


def copied_through_a_wrapper(early, source):
    original = hl.Func("original")
    original[x, y] = hl.print_when(x + y < 0, source[x, y])
    early[x, y] = original.compute_root()[x, y]
    early.reorder_storage(y, x)
    original.in_(early)


@pytest.mark.parametrize("define", [computed, printing, staged_for_an_extern, copied_through_a_wrapper])
def test_side_effects_externs_and_copies_are_not_run_twice(define):
    plan, fits = smallest_or_fitting(read_early_and_late(define), 4 * PLANE)
    assert fits == (define is computed)
    assert [item.name for item in plan.recomputed] == ["early_again"] * fits


def merging_an_rfactor(early, source):
    r = hl.RDom([(0, 2), (0, 2)])
    early[x, y] = 0
    early[x, y] += hl.i32(source[x + r.x, y + r.y])
    early.update(0).rfactor(r.y, hl.Var("u"))


def test_halide_still_gets_the_clone_of_an_rfactors_merge_wrong():
    """The `rfactor` case of test_the_smallest_plan_of_each_feature_keeps_the_bits checks that plans avoid this."""
    expected = realize(read_early_and_late(merging_an_rfactor), SIZE)
    out = read_early_and_late(merging_an_rfactor)
    schedopt.Schedule.parse("early.clone_in(out).compute_root()").apply(out)
    with pytest.raises(AssertionError):
        assert_identical(expected, realize(out, SIZE))


def test_a_plan_says_why_recomputing_was_refused(monkeypatch):
    def refuse(*_):
        raise ScheduleError("the clones were refused")

    monkeypatch.setattr(RecomputeMove, "_in_order", refuse)
    plan, fits = smallest_or_fitting(read_early_and_late(computed), 4 * PLANE)
    assert not fits
    assert "nothing was computed again: the clones were refused" in plan.notes


def test_a_missed_limit_names_what_is_live_and_claims_no_more_than_is_proved():
    pipeline = read_early_and_late(computed)
    with pytest.raises(schedopt.MemoryLimitError, match=r"no plan was found.* [ab] 250.* KiB.*allow the move place"):
        schedopt.optimize_schedule(pipeline, memory_limit=PLANE, moves=MOVES)
    with pytest.raises(schedopt.MemoryLimitError, match="impossible by reordering alone") as caught:
        schedopt.optimize_schedule(pipeline, memory_limit=4 * PLANE, moves={"order"})
    assert caught.value.plan.after.peak_bytes == 5 * PLANE
