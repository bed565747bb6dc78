"""Has Halide lower a pipeline to the text of its statement.

Lowering can crash, stall or exhaust memory under a schedule that is legal, so it happens in a borrowed child. Each of
those ends as a PipelineError, which rejects that one schedule.
"""

import math
import os
from pathlib import Path

import halide as hl

from schedopt.analysis.inlined_size import oversized
from schedopt.bridge.environment import halide_errors
from schedopt.bridge.runtime.child import borrowed, limited
from schedopt.bridge.runtime.written import read_statement
from schedopt.bridge.serialized.parameters import Settings
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.errors import PipelineError, RunError, UsageError
from schedopt.files import temporary_folder
from schedopt.schedule.names import base_name

MAX_OPERATIONS = 300_000  # in one stage; Halide takes half a second for 20,000, and 20 s or more for 200,000
_ALLOWANCE = "SCHEDOPT_LOWERING_ALLOWANCE"  # an environment variable that multiplies all the limits here
_SECONDS, _SECONDS_A_FUNC = 60, 0.5
_BYTES, _BYTES_A_BYTE = 4 << 30, 12  # the second is for the copies that Halide makes of embedded Buffers
_PATIENCE = 20  # the time to wait, as a multiple of the CPU time allowed
_TRIAL_SHARE = 0.125


class LoweringLost(PipelineError):
    """Halide crashed, or ran out of time or memory."""


def statement_text(snapshot: Snapshot, target: str, *, is_trial: bool = False) -> str:
    """Returns the lowered statement. Raises PipelineError if Halide refuses, crashes, or would take too long.

    A trial is one of many that a search can do without, so it gets less time.
    """
    allowance = _allowance()
    _refuse_an_explosion(snapshot, int(MAX_OPERATIONS * allowance))
    seconds = (_SECONDS + _SECONDS_A_FUNC * len(snapshot.graph.funcs)) * allowance * (_TRIAL_SHARE if is_trial else 1)
    memory_bytes = (_BYTES + _BYTES_A_BYTE * len(snapshot.data)) * allowance
    settings = Settings.of(snapshot.parameters)
    with temporary_folder() as folder, borrowed("Halide's lowering", seconds * _PATIENCE) as child:
        path = folder / "pipeline.stmt"
        try:
            refusal = child.call(_lower, snapshot.data, settings, target, path, seconds, memory_bytes)
        except RunError as error:
            raise LoweringLost(
                f"{error}; it may use {seconds:g} s and {memory_bytes / 2**30:.2g} GiB, and {_ALLOWANCE}=2 doubles "
                "both; otherwise inline or unroll less"
            ) from None
        if not refusal:
            return read_statement(path)
        if "Unable to create temp directory" in refusal:
            raise OSError(refusal.partition(": ")[2])
    raise PipelineError(refusal)


def _allowance() -> float:
    text = os.environ.get(_ALLOWANCE, "").strip() or "1"
    try:
        allowance = float(text)
    except ValueError:
        allowance = math.nan
    if not 0 < allowance <= 1000:
        raise UsageError(f"{_ALLOWANCE} should be a number above 0 and at most 1000, such as 2, not {text!r}")
    return allowance


def _refuse_an_explosion(snapshot: Snapshot, most: int) -> None:
    if name := oversized(snapshot.graph, most):
        raise PipelineError(
            f"as it stands, inlining or unrolling makes {base_name(name)} larger than {most:,} operations, which would "
            "stall Halide; compute_root some of the Funcs that it reads, unroll less, or leave the pipeline "
            "unscheduled and let optimize_schedule place them"
        )


def _lower(data: bytes, settings: Settings, target: str, path: Path, seconds: float, memory_bytes: float) -> str:
    """In the child: writes the statement to `path`. Returns Halide's reason if it refuses, and otherwise nothing."""
    features = hl.TargetFeature
    # Asserts are stripped after all else, so the code is the same and the text far shorter.
    plain = hl.Target(target).with_feature(features.NoAsserts)
    for feature in (features.NoBoundsQuery, features.Profile, features.ProfileByTimer, features.JIT):
        plain = plain.without_feature(feature)
    try:
        with limited(seconds, memory_bytes), halide_errors("Halide rejects the pipeline or its schedule"):
            pipeline = Snapshot.load(data, settings).pipeline()
            pipeline.compile_to_conceptual_stmt(str(path), pipeline.infer_arguments(), hl.StmtOutputFormat.Text, plain)
    except PipelineError as error:
        return str(error)
    return ""
