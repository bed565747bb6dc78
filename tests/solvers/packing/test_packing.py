"""The packer, against CP-SAT and an independent validator."""

import random

import pytest
from ortools.sat.python import cp_model

from schedopt.solvers.packing import Item, faults, lower_bound, pack


def random_items(seed, count, longest, alignments=(1,)):
    rng = random.Random(seed)
    return [Item(at, at + rng.randint(2, longest), rng.randint(1, 40), rng.choice(alignments)) for at in range(count)]


def best_size(items):
    model, most = cp_model.CpModel(), sum(item.size + item.alignment for item in items)
    height, times, places = model.new_int_var(0, most, ""), [], []
    for item in items:
        offset = model.new_int_var(0, most, "") * item.alignment
        model.add(offset + item.size <= height)
        times.append(model.new_fixed_size_interval_var(item.start, item.end - item.start, ""))
        places.append(model.new_fixed_size_interval_var(offset, item.size, ""))
    model.add_no_overlap_2d(times, places)
    model.minimize(height)
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    assert solver.solve(model) == cp_model.OPTIMAL
    return solver.value(height)


@pytest.mark.parametrize(("count", "alignments"), [(14, (1,)), (8, (1, 4, 16))])
def test_small_problems_are_packed_as_well_as_by_cp_sat(count, alignments):
    for seed in range(15):
        items = random_items(seed, count, 5, alignments)
        packing = pack(items)
        assert not list(faults(items, packing.offsets, packing.size))
        assert packing.lower_bound <= best_size(items) == packing.size, seed


def test_a_thousand_buffers():
    items = random_items(0, 1000, 300, (8,))
    packing = pack(items)
    assert not list(faults(items, packing.offsets, packing.size))
    assert packing.size <= 1.1 * lower_bound([item._replace(size=item.size + -item.size % 8) for item in items])


def test_nothing_to_pack():
    assert pack([]) == ((), 0, 0)
    assert pack([Item(0, 5, 0), Item(1, 2, 7), Item(2, 3, 7)]) == ((0, 0, 0), 7, 7)


@pytest.mark.parametrize(
    ("offsets", "size", "fault"),
    [((0, 4), 16, "overlap"), ((0, 8), 15, "leaves"), ((0, 9), 17, "aligned"), ((0,), 16, "1 offsets")],
)
def test_the_validator_finds_each_kind_of_fault(offsets, size, fault):
    items = [Item(0, 2, 8), Item(1, 3, 8, 4)]
    assert not list(faults(items, (0, 8), 16))
    assert [fault in found for found in faults(items, offsets, size)] == [True]
