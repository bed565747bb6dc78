import random
from dataclasses import replace

from support.graphs import all_orders, assert_valid, random_problem

from schedopt.solvers.order import least_regret, solve
from schedopt.solvers.steps import StepProblem, peak_bytes


def size_cases(seed, steps, density):
    problem, rng = random_problem(seed, steps, density), random.Random(seed)
    problems = [
        replace(problem, buffers=tuple(replace(b, size=rng.randint(0, 30) * scale) for b in problem.buffers))
        for scale in (1, 10, 1000)
    ]
    solutions = [solve(case) for case in problems]

    def regret(order):
        return max(peak_bytes(case, order) / best.peak for case, best in zip(problems, solutions, strict=True))

    return problems, solutions, regret


def test_small_cases_get_the_least_regret_of_all_orders():
    compromises = 0
    for seed in range(60):
        problems, solutions, regret = size_cases(seed, 7, 0.3)
        order = least_regret(problems, solutions)
        assert_valid(problems[0], order)
        assert regret(order) == min(map(regret, all_orders(problems[0])))
        compromises += regret(order) < min(regret(solution.order) for solution in solutions)
    assert compromises


def test_larger_cases_beat_each_cases_own_order():
    problems, solutions, regret = size_cases(0, 30, 0.08)
    order = least_regret(problems, solutions)
    assert_valid(problems[0], order)
    assert regret(order) < min(regret(solution.order) for solution in solutions)


def test_no_steps():
    empty = StepProblem((), ())
    assert least_regret([empty, empty], [solve(empty)] * 2) == ()
