"""The CPU style: parallel tiles or strips, with members computed for each tile or slid down it."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from schedopt.analysis.intervals import End
from schedopt.moves.place.backend import Fusion, Options, Written
from schedopt.moves.place.facts import PipelineFacts
from schedopt.moves.place.inner_loops import InnerLoopChooser, InnerLoops
from schedopt.moves.place.loops import LoopWriter, Tiling
from schedopt.moves.place.sliding import windows
from schedopt.moves.place.tile_cost import (
    Tile,
    TileCosts,
    cache_cycles,
    centred,
    code_size,
    cold_cycles,
    whole_buffer_cycles,
)
from schedopt.problem.roles import Role

_WIDTHS = (1024, 512, 256, 128, 64, 32)
_HEIGHTS = (256, 128, 64, 32, 16, 8, 4, 2, 1)
_REDUCTION_STEPS = (16, 4, 1)
_LAUNCH_CYCLES = 25_000  # to wake the thread pool
_TASK_CYCLES = 400
_SLIDING_ROW_CYCLES = 30  # for each member
_CYCLES_PER_TERM = 150  # a price on code, which costs compile time


@dataclass(frozen=True)
class Restrictions:
    """Features to leave out, once Halide's lowered code has shown that one of them does harm."""

    sliding: bool = True
    rounding_up: bool = True
    clones: bool = True


class CpuBackend:
    def __init__(
        self, facts: PipelineFacts, kernels: InnerLoopChooser, restrictions: Restrictions, roles: Mapping[str, Role]
    ) -> None:
        self._roles = roles
        self._facts, self._kernels, self._restrictions = facts, kernels, restrictions
        self._costs = TileCosts(facts, kernels)
        self._writer = LoopWriter(facts, kernels, restrictions.rounding_up)

    def options(self, fusion: Fusion) -> Sequence[Options] | None:
        if any(self._roles[name].authored for name in fusion.members):
            return None
        kernels = {name: self._kernels.of(name, inlined) for name, inlined in fusion.funcs.items()}
        stages = [self._stage_options(fusion, kernels, stage) for stage in range(len(kernels[fusion.group_output]))]
        fixed: float = _CYCLES_PER_TERM * sum(map(code_size, kernels.values()))
        if fusion.group_output not in self._facts.graph.outputs:
            fixed += whole_buffer_cycles(self._facts.buffer_bytes[fusion.group_output]) / self._facts.case.threads
        return [replace(stages[0], cycles=stages[0].cycles + fixed), *stages[1:]]

    def write(self, fusion: Fusion, tilings: Sequence[object], labels: Mapping[str, str]) -> Written:
        return self._writer.group(fusion, [tiling for tiling in tilings if isinstance(tiling, Tiling)], labels)

    def _stage_options(self, fusion: Fusion, kernels: Mapping[str, list[InnerLoops]], stage: int) -> Options:
        facts, kernel = self._facts, kernels[fusion.group_output][stage]
        extents = facts.extents(fusion.group_output, stage)
        feeds = not kernel.body.accesses.keys().isdisjoint(fusion.members)
        row, shapes = self._shapes(fusion.group_output, stage, kernel, extents, feeds)
        sizes = {var: np.array([shape.get(var, extents[var]) for shape in shapes], float) for var in extents}
        counts = {var: np.ceil(extents[var] / size) for var, size in sizes.items()}
        even = {var: np.ceil(extents[var] / counts[var]) for var in extents if np.any(counts[var] > 1)}
        tile = self._costs.of(fusion, stage, centred(facts.regions.whole[fusion.group_output].loops[stage], even))
        tiles = math.prod(counts.values(), start=np.ones(len(shapes)))
        pure = facts.graph.funcs[fusion.group_output].pure_vars(facts.graph.funcs[fusion.group_output].stages[stage])
        tasks = math.prod((counts[var] for var in pure), start=np.ones(len(shapes)))
        # The tiles that were priced are all alike; the ones that are allocated have the full size.
        full = math.prod((sizes[var] / even[var] for var in even), start=1)
        keeping = cache_cycles(sum(tile.stored.values()), tile.live) + cold_cycles(tile.stored.values())
        ways = [(tile.cycles + keeping, tile.live * full)]
        slid = self._windows(fusion, kernels, row)
        if slid and row:
            ways.append(self._slid(tile, slid, even.get(row, extents[row])))
        cycles, scratch, parallel = (
            np.concatenate(parts) for parts in zip(*(self._timed(*way, tiles, tasks) for way in ways), strict=True)
        )
        if feeds and not extents:
            cycles = cycles + math.inf

        def tiling(index: int) -> Tiling:
            slides = slid if index >= len(shapes) else None
            return Tiling(
                shapes[index % len(shapes)], row, bool(parallel[index]), slides or {}, frozenset(tile.computed)
            )

        return Options(cycles, scratch, tiling)

    def _shapes(
        self, group_output: str, stage: int, kernel: InnerLoops, extents: Mapping[str, int], feeds: bool
    ) -> tuple[str | None, list[dict[str, int]]]:
        """The Var that runs down the rows, and the tile sizes to try. A Var left out is not split."""
        func = self._facts.graph.funcs[group_output]
        pure = [var for var in func.pure_vars(func.stages[stage]) if var not in kernel.unrolled]
        column = kernel.vector if kernel.vector in pure else pure[0] if len(pure) > 1 else None
        rest = [var for var in pure if var != column]
        row = next((var for var in rest if extents[var] >= 32), max(rest, key=extents.__getitem__, default=None))

        def splits(var: str | None, sizes: Sequence[int]) -> list[dict[str, int]]:
            return [{}, *({var: size} for size in sizes if var and size < extents[var])]

        others = {var: 1 for var in rest if var != row and extents[var] > 1}
        rvars = [rvar.var for rvar in func.stages[stage].rvars if rvar.var not in kernel.unrolled]
        choices = (
            splits(column, [width for width in _WIDTHS if width >= kernel.lanes] + [kernel.lanes] * (not row)),
            splits(row, _HEIGHTS),
            [{}, others] if others else [{}],
            splits(rvars[-1] if rvars and feeds else None, _REDUCTION_STEPS),
        )
        return row, [a | b | c | d for a, b, c, d in itertools.product(*choices)]

    def _windows(
        self, fusion: Fusion, kernels: Mapping[str, list[InnerLoops]], row: str | None
    ) -> dict[str, tuple[int, int]] | None:
        if not self._restrictions.sliding or row is None or len(kernels[fusion.group_output]) > 1:
            return None
        bodies = {name: [kernel.body for kernel in stages] for name, stages in kernels.items()}
        vectors = {name: [kernel.vector for kernel in stages] for name, stages in kernels.items()}
        return windows(self._facts.graph, bodies, vectors, row)

    @staticmethod
    def _slid(tile: Tile, held: Mapping[str, tuple[int, int]], rows: End) -> tuple[End, End]:
        """The work is that of the tile, but each member holds only its window, folded to a power of two."""
        unslid = [size for name, size in tile.stored.items() if name not in held]
        live = sum(unslid)
        for name, (dim, count) in held.items():
            low, high = tile.computed[name].stored[dim]
            live = live + tile.stored[name] / (high - low + 1) * 2 ** (count - 1).bit_length()
        keeping = cache_cycles(sum(tile.stored.values()), live) + cold_cycles(unslid)
        return tile.cycles + keeping + rows * len(held) * _SLIDING_ROW_CYCLES, live

    def _timed(self, cycles: End, live: End, tiles: np.ndarray, tasks: np.ndarray) -> tuple[np.ndarray, ...]:
        threads = self._facts.case.threads
        serial = cycles * tiles
        # On average the threads wait for half a task at the end.
        shared = (
            serial * (1 / np.minimum(tasks, threads) + 0.5 / tasks) + _LAUNCH_CYCLES + _TASK_CYCLES * tasks / threads
        )
        parallel = shared < serial
        return np.minimum(shared, serial), live * np.where(parallel, np.minimum(tasks, threads), 1), parallel
