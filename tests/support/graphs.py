"""Small ordering problems, and their answers by brute force."""

import random

import networkx as nx

from schedopt.solvers.steps import Buffer, Step, StepProblem, peak_bytes


def random_problem(seed, steps, density=0.3, largest=20):
    """Uses all that a Problem can say: any number of buffers a step, scratch, `after`, unread and kept buffers."""
    rng = random.Random(seed)
    made, buffers = [], []
    for step in range(steps):
        made.append(
            Step(
                scratch=rng.choice([0, 0, rng.randint(0, largest)]),
                after=tuple(earlier for earlier in range(step) if rng.random() < density / 6),
                traffic=rng.choice([0, rng.randint(0, largest)]),
                cost=rng.randint(0, 5),
                repeatable=rng.random() < 0.8,
            )
        )
        for _ in range(rng.choice([0, 1, 1, 1, 1, 2])):
            readers = tuple(later for later in range(step + 1, steps) if rng.random() < density)
            buffers.append(Buffer(rng.randint(0, largest), step, readers, kept=rng.random() < 0.15))
    return StepProblem(tuple(made), tuple(buffers))


def problem_of(sizes, inputs, costs=None):
    """One buffer a step. `inputs[i]` lists the steps that step i reads; a buffer with no reader is kept."""
    readers = [tuple(step for step, read in enumerate(inputs) if writer in read) for writer in range(len(sizes))]
    return StepProblem(
        tuple(Step(cost=cost) for cost in costs or [1] * len(sizes)),
        tuple(Buffer(size, step, readers[step], kept=not readers[step]) for step, size in enumerate(sizes)),
    )


def gradient_chain(length):
    """Forward steps 0..length-1, a seed, then one reverse step for each forward value. Every buffer is one plane."""
    inputs = [[step - 1] if step else [] for step in range(length + 1)]
    inputs += [[length + back, length - 1 - back] for back in range(length)]
    return problem_of([1] * len(inputs), inputs)


def dependencies(problem):
    graph = nx.DiGraph()
    graph.add_nodes_from(range(len(problem.steps)))
    graph.add_edges_from((first, index) for index, step in enumerate(problem.steps) for first in step.after)
    graph.add_edges_from((buffer.writer, reader) for buffer in problem.buffers for reader in buffer.readers)
    return graph


def all_orders(problem):
    return [tuple(order) for order in nx.all_topological_sorts(dependencies(problem))]


def lowest_peak(problem):
    """By dynamic programming over every set of finished steps, with no pruning."""
    graph = dependencies(problem)
    best = {frozenset(): 0}
    for _ in problem.steps:
        reached = {}
        for done, peak in best.items():
            live = sum(b.size for b in problem.buffers if b.writer in done and (b.kept or not done >= set(b.readers)))
            for step in graph:
                if step not in done and done >= set(graph.pred[step]):
                    hill = live + problem.steps[step].scratch + sum(b.size for b in problem.buffers if b.writer == step)
                    reached[done | {step}] = min(max(peak, hill), reached.get(done | {step}, max(peak, hill)))
        best = reached
    return min(best.values())


def assert_valid(problem, order, peak=None, repeats=False):
    assert set(order) == set(range(len(problem.steps)))
    for first, then in dependencies(problem).edges:
        assert order.index(first) < order.index(then)
    for index, step in enumerate(problem.steps):
        assert order.count(index) == 1 or (repeats and step.repeatable)
    assert peak is None or peak == peak_bytes(problem, order)
