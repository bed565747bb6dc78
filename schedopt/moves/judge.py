"""The one estimate of time by which plans from different moves are compared, taken from their lowered code."""

from schedopt.ir.graph import ROOT
from schedopt.ir.loop_nest import LoopNest
from schedopt.ir.trace import Trace
from schedopt.moves.place.tile_cost import whole_buffer_cycles

_CYCLES_PER_OPERATION = 0.08  # of vectorized code


def estimated_cycles(nest: LoopNest, trace: Trace) -> float:
    stored = set(nest.stored)
    whole = [
        item for item in trace.allocations().values() if item.func in stored and nest.storage_level(item.func) == ROOT
    ]
    return sum(trace.work.values()) * _CYCLES_PER_OPERATION + sum(whole_buffer_cycles(item.bytes) for item in whole)
