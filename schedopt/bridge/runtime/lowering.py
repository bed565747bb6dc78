"""Has Halide lower a pipeline to the text of its statement."""

import tempfile
from pathlib import Path

import halide as hl

from schedopt.bridge.environment import halide_errors
from schedopt.bridge.serialized.snapshot import Snapshot


def statement_text(snapshot: Snapshot, target: str) -> str:
    features = hl.TargetFeature
    # Asserts are stripped after all else, so the code is the same and the text far shorter.
    plain = hl.Target(target).with_feature(features.NoAsserts)
    for feature in (features.NoBoundsQuery, features.Profile, features.ProfileByTimer, features.JIT):
        plain = plain.without_feature(feature)
    with tempfile.TemporaryDirectory() as folder, halide_errors("Halide rejects the pipeline or its schedule"):
        path = Path(folder, "pipeline.stmt")
        pipeline = snapshot.pipeline()
        pipeline.compile_to_conceptual_stmt(str(path), pipeline.infer_arguments(), hl.StmtOutputFormat.Text, plain)
        return path.read_text(encoding="utf-8")
