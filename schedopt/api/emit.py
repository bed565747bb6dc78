"""Turns a scheduled pipeline into machine code, for one target or several."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from schedopt.api.optimize import check_arena
from schedopt.arena.layout import lay_out
from schedopt.bridge.arena.library import Variant, compile_with_arena
from schedopt.bridge.environment import target_name
from schedopt.bridge.runtime.aot import Recipe, check_multitarget, compile_pipeline
from schedopt.errors import MemoryLimitError
from schedopt.ir.arena import Arena
from schedopt.problem.problem import Candidate, Problem
from schedopt.report.account import told_apart
from schedopt.schedule.emit.writer import KEYWORDS
from schedopt.schedule.made_for import overlap_rule
from schedopt.schedule.names import base_name
from schedopt.units import format_bytes


def read_targets(text: str) -> list[str]:
    """Returns the full names in a multi-target string, which lists the most demanding processor first."""
    targets = [target_name(part.strip()) for part in text.split(",")]
    check_multitarget(targets)
    return targets


def check_fallbacks(candidate: Candidate, targets: Sequence[str], limit: int | None) -> list[str]:
    """Lowers a schedule for the later targets of a multi-target build, and returns a note on each.

    Raises MemoryLimitError if it misses `limit` on one.
    """
    notes = []
    for target in targets:
        problem = _on_target(candidate, target)
        if limit is not None and problem.given.peak > limit:
            peak, wanted = told_apart(problem.given.peak, limit)
            raise MemoryLimitError(f"on {target} the schedule takes {peak}, above the limit of {wanted}; emit it apart")
        notes.append(f"{target} gets the same schedule, with a predicted peak of {format_bytes(problem.given.peak)}")
    return notes


def _on_target(candidate: Candidate, target: str) -> Problem:
    problem = Problem(candidate.snapshot, None, None, target, candidate.problem.threads)
    problem.cases = candidate.problem.cases
    return problem


def arenas_for(candidate: Candidate, planned: Arena | None, fallbacks: Sequence[str], limit: int | None) -> list[Arena]:
    """Returns the arena for the candidate's own target, unless it is already `planned`, and for each later target."""
    arenas = [planned or lay_out(candidate), *(lay_out(_on_target(candidate, target).given) for target in fallbacks)]
    for arena in arenas:
        check_arena(replace(arena, bytes=max(each.bytes for each in arenas)), limit)
    return arenas


def machine_code(
    declared_inputs: Sequence[Any],
    candidate: Candidate,
    path: Path,
    name: str | None,
    targets: Sequence[str],
    *,
    as_objects: bool,
    arenas: Sequence[Arena] = (),
) -> dict[Path, bytes]:
    """Returns the contents of the library or object file `path`, and of the files that go beside it.

    The function is named after the file, unless it has a `name`. With no `targets`, the candidate's own is used.
    With `arenas`, one for each target, the code has NAME_in_arena and NAME_arena_bytes too.
    """
    stem = re.sub(r"\W", "_", path.stem, flags=re.ASCII)
    function = name or (stem if stem[0].isalpha() and stem not in KEYWORDS else f"pipeline_{stem}")
    targets = targets or [candidate.problem.target]
    if arenas:
        recipe = Recipe.of(candidate.snapshot, declared_inputs)
        variants = [Variant(target, recipe, arena) for target, arena in zip(targets, arenas, strict=True)]
        code, header = compile_with_arena(function, variants, as_objects=as_objects)
    else:
        code, header = compile_pipeline(candidate.snapshot, function, targets, declared_inputs, as_objects=as_objects)
    pairs = sorted((base_name(image), base_name(output)) for image, output in candidate.overwriting.safe)
    header = f"// {overlap_rule(pairs)}\n".encode() + header
    return {path.with_stem(path.stem + part): data for part, data in code.items()} | {path.with_suffix(".h"): header}
