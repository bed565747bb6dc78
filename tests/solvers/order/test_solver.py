import random

import networkx as nx
import pytest
from ortools.sat.python import cp_model
from support.graphs import assert_valid, dependencies, lowest_peak, problem_of, random_problem

from schedopt.solvers.order import Solution, improve, solve, solver
from schedopt.solvers.steps import StepProblem, peak_bytes


def cp_sat_peak(problem):
    count, model = len(problem.steps), cp_model.CpModel()
    at = [model.new_int_var(0, count - 1, "") for _ in range(count)]
    model.add_all_different(at)
    for first, then in dependencies(problem).edges:
        model.add(at[first] < at[then])
    lives = [model.new_fixed_size_interval_var(start, 1, "") for start in at]
    for buffer in problem.buffers:
        end = model.new_int_var(count if buffer.kept else 1, count, "")
        for step in (buffer.writer, *buffer.readers):
            model.add(end > at[step])
        lives.append(model.new_interval_var(at[buffer.writer], model.new_int_var(1, count, ""), end, ""))
    sizes = [step.scratch for step in problem.steps] + [buffer.size for buffer in problem.buffers]
    peak = model.new_int_var(0, sum(sizes), "")
    model.add_cumulative(lives, sizes, peak)
    model.minimize(peak)
    oracle = cp_model.CpSolver()
    oracle.parameters.num_workers = 1
    assert oracle.solve(model) == cp_model.OPTIMAL
    return oracle.value(peak)


def local_problem(seed, count, reach=10):
    rng = random.Random(seed)
    inputs = [rng.sample(range(max(0, step - reach), step), min(step, rng.randint(1, 3))) for step in range(count)]
    return problem_of([rng.randint(1, 100) for _ in inputs], inputs)


@pytest.mark.parametrize("density", [0.1, 0.2, 0.4])
@pytest.mark.parametrize("largest", [2, 20])
def test_small_problems_match_brute_force(density, largest):
    for seed in range(60):
        problem = random_problem(seed, 1 + seed % 9, density, largest)
        found = solve(problem, effort=1e-9)
        assert_valid(problem, found.order, found.peak)
        assert found.optimal
        assert found.lower_bound == found.peak == lowest_peak(problem)
        listed = tuple(range(len(problem.steps)))
        assert found.order == listed or found.peak < peak_bytes(problem, listed)


def test_bounds_and_proofs_agree_with_cp_sat_at_any_effort():
    proofs = set()
    for seed in range(4):
        problem = local_problem(seed, 26, reach=6)
        optimum = cp_sat_peak(problem)
        for effort in (1e-6, 0.01, 1):
            found = solve(problem, effort)
            assert_valid(problem, found.order, found.peak)
            assert found.lower_bound <= optimum <= found.peak
            assert found.optimal == (found.lower_bound == found.peak)
            proofs.add(found.optimal)
        assert found.optimal
    assert proofs == {False, True}


def test_the_stages_for_large_graphs_keep_their_bounds_sound(monkeypatch):
    """With the exact search starved, the beams, cuts, windows and probes run on graphs whose optimum is known."""
    problems = [random_problem(seed, 30, 0.09) for seed in range(25)]
    exact = [solve(problem, 100) for problem in problems]
    monkeypatch.setattr(improve, "_FIRST_ROUND", 1)
    monkeypatch.setattr(improve.Improver, "_descend", lambda *_: 1)
    monkeypatch.setattr(solver, "_budget", lambda _: 40_000)
    for problem, best in zip(problems, exact, strict=True):
        found = solve(problem)
        assert_valid(problem, found.order, found.peak)
        assert best.optimal
        assert found.lower_bound <= best.peak <= found.peak


def test_an_in_tree_gets_the_peak_of_lius_merge():
    for seed in range(5):
        rng = random.Random(seed)
        tree = nx.DiGraph((node, rng.randint(node + 1, min(node + 40, 299))) for node in range(299))
        sizes = [rng.randint(1, 1000) for _ in tree]
        problem = problem_of(sizes, [list(tree.pred[node]) for node in range(300)])
        segments = {}  # for each subtree: (hill, valley) pairs, both above where the segment starts
        for node in range(300):
            merged = sorted((s for child in tree.pred[node] for s in segments[child]), key=lambda s: s[1] - s[0])
            hill, valley = sizes[node], sizes[node] - sum(sizes[child] for child in tree.pred[node])
            while merged and (valley <= 0 or merged[-1][0] <= merged[-1][1] + hill):
                last_hill, last_valley = merged.pop()
                hill, valley = max(last_hill, last_valley + hill), last_valley + valley
            segments[node] = [*merged, (hill, valley)]
        found = solve(problem, effort=1e-3)
        assert_valid(problem, found.order, found.peak)
        hills, valleys = zip(*segments[299], strict=True)
        assert found.peak == max(hill + sum(valleys[:index]) for index, hill in enumerate(hills))
        assert found.optimal


def test_local_random_graphs_of_100_steps_are_proved():
    assert all(solve(local_problem(seed, 100)).optimal for seed in range(5))


def test_more_effort_is_never_worse():
    problem = random_problem(3, 120, 0.03)
    found = [solve(problem, effort) for effort in (0.001, 0.03, 0.3)]
    assert found[0].peak >= found[1].peak >= found[2].peak
    assert found[0].peak > found[2].peak
    assert found[0].lower_bound <= found[1].lower_bound <= found[2].lower_bound


def test_no_steps():
    assert solve(StepProblem((), ())) == Solution((), 0, 0, True)
