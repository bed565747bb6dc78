"""The packing of shared buffers, against cases worked out on paper and against Halide's lowered code."""

import halide as hl
import numpy as np
import pytest
from support.gpu import block, func, kernel
from support.halide_runs import image, noise, x, y

import schedopt
from schedopt.analysis.shared_memory import SharedBuffer, packed_bytes
from schedopt.ir.gpu import limits_of
from schedopt.moves.place.gpu.block import Blocks


def test_a_free_slot_is_chosen_by_time_or_by_size():
    buffers = [SharedBuffer(0, 2, 100), SharedBuffer(1, 3, 10), SharedBuffer(4, 5, 90)]
    assert packed_bytes(buffers) == 100 + 90
    assert packed_bytes(buffers, constant_sizes=True) == 100 + 10
    assert packed_bytes([*buffers[:2], buffers[2]._replace(kind="another")]) == 100 + 10 + 90


def test_sizes_may_be_arrays_with_an_entry_for_each_tile():
    buffers = [SharedBuffer(0, 1, np.array([1, 50])), SharedBuffer(1, 2, 100), SharedBuffer(2, 3, np.array([7, 7]))]
    assert packed_bytes(buffers).tolist() == [107, 150]


def test_a_chain_takes_the_bytes_that_halide_allocates():
    first = func("first", image(noise(64, 48))[x, y] + 1)
    second = func("second", first[x, y] + first[x + 1, y])
    third = func("third", second[x, y] + second[x, y + 1])
    out = kernel(func("out", third[x, y] + third[x + 1, y]))
    for member in (first, second, third):
        member.compute_at(out, block[0]).gpu_threads(x, y)
    (lowered,) = schedopt.analyze(out, sizes=(40, 24), target="host-cuda").gpu.kernels
    buffers = [SharedBuffer(at, at + 1, lowered.shared[name]) for at, name in enumerate(("first", "second", "third"))]
    assert packed_bytes(buffers) == lowered.shared_bytes < sum(lowered.shared.values())


@pytest.mark.parametrize(("target", "element_bytes"), [("host-webgpu", 4), ("host-metal", 1)])
def test_the_search_counts_narrow_elements_as_the_target_stores_them(target, element_bytes, monkeypatch):
    predicted, shared_bytes = set(), Blocks.shared_bytes

    def recording(*arguments):
        found = shared_bytes(*arguments)
        predicted.update(np.ravel(found).tolist())
        return found

    monkeypatch.setattr(Blocks, "shared_bytes", recording)
    source = hl.BoundaryConditions.repeat_edge(image(noise(64, 48)))
    costly = func("costly", hl.saturating_cast(hl.UInt(8), hl.exp(hl.sin(source[x, y])) * 90))
    out = func("out", sum(hl.i32(costly[x + dx, y + dy]) for dx in (-9, 0, 8) for dy in (-9, 0, 8)))
    (lowered,) = schedopt.optimize_schedule(out, sizes=(1920, 1080), target=target).after.gpu.kernels
    assert lowered.fits(limits_of(target))
    assert lowered.shared["costly"] in predicted
    assert min(predicted - {0}) == (8 + 17) ** 2 * element_bytes  # the smallest block, 8x8, with its halo
