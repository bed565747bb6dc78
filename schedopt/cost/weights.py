"""The features of the cost model, each named and explained here, and their weights in cycles.

A time is a sum of features, each counted for a schedule and multiplied by its weight. The weights are data, in
weights.toml, and `python -m benchmarks.fit_cost_model` fits the CPU's to measured runs.
"""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import numpy as np

# A float. To count features instead of cycles, it is a unit vector with one entry for each weight.
Weight = Any
CYCLES_PER_SECOND = 3e9  # The weights are fitted in cycles of this nominal clock.


@dataclass(frozen=True)
class CpuWeights:
    # These are counted for each native vector in an innermost loop.
    float_op: Weight  # an addition, comparison, minimum or select
    float_multiply: Weight  # with the addition that follows it, where the machine fuses the two
    integer_op: Weight
    integer_multiply: Weight
    conversion: Weight  # a cast
    division: Weight  # a float division or square root
    polynomial: Weight  # an exp; log and pow count as multiples of it
    vector_load: Weight
    straddling_load: Weight  # more for one that lies in two cache lines
    broadcast: Weight  # a scalar load that is spread over the lanes
    shuffle: Weight  # to reverse, interleave or deinterleave
    upsampled_load: Weight  # of f(x / 2) and the like
    vector_store: Weight
    masked_store: Weight  # in a predicated tail
    spill: Weight  # a value that is used more than once, and finds no register
    atomic_update: Weight  # of a buffer that threads share, after the lanes of a vector are reduced to one value
    # These are counted for each lane, or for each scalar.
    library_call: Weight  # sin, tanh and others that go to libm
    lane_division: Weight  # of integers, by a value that is not a constant
    gather_lane: Weight
    wide_gather_lane: Weight  # more for a lane of a lookup whose indices are taken out of a vector wider than 32 bytes
    scatter_lane: Weight
    conflicting_lane: Weight  # what either costs besides, if the rows of all the lanes share a set of the cache
    scalar_op: Weight
    scalar_load: Weight
    scalar_store: Weight
    edge_lane: Weight  # a load through a boundary condition, in the first or last vector of a row
    tail_lane: Weight  # a predicated load or store that the machine has no instruction for
    # These are counted for loops.
    iteration: Weight
    busiest_unit: Weight  # a cycle of the unit that has the most to do in an iteration, such as the one for loads
    chain: Weight  # a step of the longest chain of operations in an iteration, each of which waits for the last
    stall: Weight  # a cycle in which a reduction waits for its previous step
    row: Weight  # entering an innermost loop
    row_address: Weight  # for each row that such a loop reads
    address_spill: Weight  # in each iteration, for each such row that finds no register for its address
    realization: Weight  # the bounds and the allocation of a Func that is computed inside a loop
    sliding_step: Weight  # the same for one step of a sliding window
    launch: Weight  # waking the thread pool
    task: Weight
    # These are counted for memory. A tuple is a curve, whose knots CpuCosts sets by the machine's caches.
    cached_read: Weight  # a byte from a whole buffer that stays in the cache
    streamed_read: Weight  # a byte from one that does not
    streamed_write: Weight
    main_memory: Weight  # what either costs besides beyond the last cache; a write goes there and back
    read_run: tuple[Weight, ...]  # starting on a row of such a buffer before the prefetcher follows, by its length
    written_run: tuple[Weight, ...]
    overshoot: Weight  # a byte that the prefetcher brings from main memory, past the end of a tile's row
    scattered_line: Weight  # a cache line that a reduction or a transpose reads from yet another row
    reload: tuple[Weight, ...]  # a byte that an inner loop reads again, by how much was touched in between
    scratch: tuple[Weight, ...]  # a byte that is stored for a tile, by the tile's working set
    fresh_buffer: tuple[Weight, ...]  # a byte of a newly allocated buffer, by its size: large ones fault pages in
    large_tile: tuple[Weight, ...]  # the same for a buffer that each tile allocates anew
    trimmed_byte: Weight  # a byte of a tile's buffers that malloc gives back to the system, and then faults in again
    trim: Weight  # the system calls for that
    # These are not times on a CPU, so they are not fitted.
    code: Weight = 1.0  # a cycle that is charged for generated code, at the prices in Preferences
    device_cycle: Weight = 10.0  # of a GPU, scaled to about the CPU's cycles, for which the prices of memory are set

    def cycles(self, counts: Mapping[str, float]) -> Weight:
        return sum(count * getattr(self, feature) for feature, count in counts.items())

    def flattened(self) -> dict[str, Weight]:
        """Returns every weight by name. The knots of a curve are numbered, as in reload.0."""
        flat: dict[str, Weight] = {}
        for name, value in vars(self).items():
            flat |= {f"{name}.{at}": each for at, each in enumerate(value)} if type(value) is tuple else {name: value}
        return flat

    def replaced(self, values: Sequence[Weight]) -> "CpuWeights":
        """Returns a table with these values, which are in the order of `flattened`."""
        rest = iter(values)
        return CpuWeights(
            *(tuple(next(rest) for _ in old) if type(old) is tuple else next(rest) for old in vars(self).values())
        )


@dataclass(frozen=True)
class GpuWeights:
    """These are typical of a mid-range card's data sheet. They are fitted to no run."""

    operations_per_cycle: float  # over the whole device
    resident_threads: float
    bytes_per_cycle: float
    bus_bytes_per_cycle: float
    launch: float
    latency: float  # cycles from one operation of a thread to its next
    shared_bytes_per_core: float  # Blocks that take much of it leave few others to hide latency.
    overlap_loss: float  # the share of the shorter of computing and moving that the longer does not hide
    contention: float  # cycles between atomic updates of one address
    # These are in operations.
    special_function: float  # a division, a square root, an exp or the like
    near_access: float  # of shared memory or a register
    coalesced_access: float
    scattered_access: float
    point: float  # the indices and the guard
    barrier: float
    atomic: float


@dataclass(frozen=True)
class Preferences:
    """Prices on things that are not time. They are chosen, since no run could fit them."""

    cpu_code_term: float  # cycles for each operation in the generated code, which costs compile time
    cpu_code_share: float  # or this share of the whole pipeline's time, if that is more
    gpu_code_term: float
    device_buffer_moves: float  # Device memory is scarce, so a buffer is charged as if it were moved this often.
    same_speed: float  # With no limit, the smallest plan within this factor of the fastest is chosen,
    memory_exponent: float  # unless the plan with the least time * peak ** this is smaller still,
    most_slowdown: float  # and is within this factor of the fastest.
    modest_bytes: float  # This is added to the peak there, so that small peaks count as alike.


def disturbed(weights: CpuWeights, seed: int, spread: float) -> CpuWeights:
    """Returns the weights, each multiplied by a random factor. They describe another machine that might be this one."""
    values = np.array(list(weights.flattened().values()))
    return weights.replaced((values * np.random.default_rng(seed).lognormal(0, spread, len(values))).tolist())


def on_curve(size: Any, knots: Sequence[float], weights: Sequence[Weight]) -> Weight:
    """Interpolates between weights that are given at some sizes, on a logarithmic scale."""
    at, places = np.log2(size + 1), np.log2(knots)
    if isinstance(weights[-1], float):
        return np.interp(at, places, weights)
    return sum(np.interp(at, places, unit) * weight for unit, weight in zip(np.eye(len(knots)), weights, strict=True))


def _table(kind: Any, section: str) -> Any:
    values = tomllib.loads(files(__package__).joinpath("weights.toml").read_text())[section]
    return kind(**{name: tuple(value) if type(value) is list else value for name, value in values.items()})


CPU_WEIGHTS: CpuWeights = _table(CpuWeights, "cpu")
UNIT_WEIGHTS = CPU_WEIGHTS.replaced(list(np.eye(len(CPU_WEIGHTS.flattened()))))
GPU_WEIGHTS: GpuWeights = _table(GpuWeights, "gpu")
PREFERENCES: Preferences = _table(Preferences, "preferences")
