"""Compiles a pipeline ahead of time, to a static library and its header."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import halide as hl

from schedopt.bridge.environment import halide_errors
from schedopt.bridge.serialized.snapshot import Snapshot


def compile_library(snapshot: Snapshot, name: str, target: str, inputs: Sequence["hl.Argument"]) -> tuple[bytes, bytes]:
    """The library, with Halide's runtime in it, and the header. `inputs` come first, if the pipeline declares any."""
    pipeline = snapshot.pipeline()
    declared = {argument.name for argument in inputs}
    arguments = [*inputs, *(argument for argument in pipeline.infer_arguments() if argument.name not in declared)]
    with tempfile.TemporaryDirectory() as folder, halide_errors(f"Halide cannot compile the pipeline for {target}"):
        library, header = Path(folder, f"{name}.a"), Path(folder, f"{name}.h")
        files = {hl.OutputFileType.static_library: str(library), hl.OutputFileType.c_header: str(header)}
        pipeline.compile_to_module(arguments, name, hl.Target(target)).compile(files)
        return library.read_bytes(), header.read_bytes()
