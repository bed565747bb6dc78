"""Predicts the memory of a schedule as it stands."""

from typing import Any

from schedopt.api.arguments import problem_of
from schedopt.arena.layout import arena_or_obstacle
from schedopt.driver.measuring import largest_footprint
from schedopt.ir.arena import Arena
from schedopt.problem.problem import Problem
from schedopt.recursion import deep
from schedopt.results.footprint import Footprint


@deep
def analyze(
    pipeline: object, sizes: Any = None, params: Any = None, target: object = None, threads: int | None = None
) -> Footprint:
    """Predicts the pipeline's memory from Halide's lowered code, and runs nothing.

    Given several size cases, it describes the one with the highest peak.
    """
    return largest_footprint(problem_of(pipeline, sizes, params, target, threads).given)


@deep
def footprints(problem: Problem, *, at_root: bool = False) -> list[Footprint]:
    """Returns the predicted memory at each size case. With `at_root`, Funcs that nobody placed are stored whole."""
    return (problem.reference if at_root else problem.given).footprints


@deep
def arena_of(problem: Problem, *, at_root: bool = False) -> Arena | str:
    """Returns the arena that serves all the size cases, or why there can be none."""
    return arena_or_obstacle(problem.reference if at_root else problem.given)
