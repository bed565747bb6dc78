"""A schedule as a value: it is saved, changed, priced and written, on a CPU, a GPU and around an author's loops."""

from dataclasses import replace

import halide as hl
import pytest
from msgspec.structs import replace as with_fields

from schedopt.cost.weights import CPU_WEIGHTS
from schedopt.moves.place import rules
from schedopt.moves.place.decisions import Decisions, Restrictions
from schedopt.moves.place.features import features
from schedopt.moves.place.move import PlaceMove
from schedopt.problem.options import Options
from schedopt.problem.problem import Problem

AVX2, CUDA = "x86-64-linux-sse41-avx-avx2-fma", "x86-64-linux-cuda"


def smoothed_product(by_hand=False):
    """No Var or Func has a name, so each build gets other names from Halide."""
    x, y, k = hl.Var(), hl.Var(), hl.RDom([(0, 64)])
    a, b = hl.ImageParam(hl.Float(32), 2, "a"), hl.ImageParam(hl.Float(32), 2, "b")
    rooted, smooth, out = hl.Func(), hl.Func(), hl.Func()
    rooted[x, y] = hl.exp(a[x, y])
    smooth[x, y] = hl.sqrt(rooted[x, y] + rooted[x, y + 1] + rooted[x, y + 2])
    out[x, y] = 0.0
    out[x, y] += smooth[k.x, y] * b[x, k.x]
    for func in (rooted, smooth) if by_hand else ():
        func.compute_root().vectorize(x, 8).parallel(y)
    return out


def move_for(target=AVX2, by_hand=False):
    return PlaceMove(Problem(smoothed_product(by_hand), (500, 3000), None, target, 2).given, Options())


def predicted(move, decisions):
    weights = CPU_WEIGHTS.flattened()
    return sum(count * weights[name] for name, count in features(move.space(decisions.setting), decisions).items())


def without_vars(attempt):
    directives = attempt.result.candidate.directives
    return [(item.func, item.stage, item.name, item.of_kind("int", "factor", "stage")) for item in directives]


@pytest.mark.parametrize(("target", "by_hand"), [(AVX2, False), (CUDA, False), (AVX2, True)])
def test_saved_decisions_give_another_build_the_same_schedule_at_the_same_price(target, by_hand):
    first, second = move_for(target, by_hand), move_for(target, by_hand)
    proposal = first.proposal(Restrictions(), 100_000)
    loaded = Decisions.from_json(proposal.decisions.to_json())
    assert {loaded} == {proposal.decisions}
    assert predicted(first, loaded) == pytest.approx(proposal.cycles)
    assert predicted(second, loaded) == pytest.approx(proposal.cycles)
    assert without_vars(second.attempt(loaded)) == without_vars(first.attempt(loaded)) != []


def test_a_changed_tile_is_written_and_priced():
    move = move_for()
    decisions = move.proposal(Restrictions(), None).decisions
    *others, (output, group) = decisions.groups
    serial = with_fields(group, tilings=tuple(with_fields(each, parallel=False) for each in group.tilings))
    changed = replace(decisions, groups=(*others, (output, serial)))

    def parallel_loops(each):
        return sum(item.name == "parallel" for item in move.attempt(each).result.candidate.directives)

    assert parallel_loops(changed) < parallel_loops(decisions)
    assert predicted(move, changed) > 1.3 * predicted(move, decisions)


def test_the_search_and_the_reader_of_schedules_give_one_plan_the_same_time():
    move = move_for()
    for limit in (None, 30_000):
        proposal = move.proposal(Restrictions(), limit)
        assert move.attempt(proposal.decisions).cycles == pytest.approx(proposal.cycles, rel=0.2)


def test_every_neighbour_keeps_to_what_its_funcs_may_do():
    move = move_for(by_hand=True)
    space = move.space(move.setting(Restrictions()))
    neighbours = [
        neighbour
        for rule in (rules.OPENING, rules.STEP, *rules.FOR_SPEED, *rules.FOR_MEMORY)
        for site in rule.sites(space, space.graph.order)
        for neighbour in rule.neighbours(space, space.plainest, site)
    ]
    assert len(set(neighbours)) > 4
    assert all(decision.state in space.roles[name].states for each in neighbours for name, decision in each.funcs)
