"""Compiles a pipeline ahead of time, to a static library or object files, and a header."""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import halide as hl
from halide import _generator_helpers
from halide.halide_ import ArgInfo, ArgInfoDirection, ArgInfoKind

from schedopt.bridge.environment import halide_errors
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.errors import PipelineError, UsageError

# Halide's dispatcher chooses only among processors, so it needs these to be the same in every target.
_SHARED_FEATURES = {
    *("asan", "c_plus_plus_name_mangling", "debug", "msan", "no_runtime", "sanitizer_coverage", "tsan", "user_context")
}


def check_multitarget(targets: Sequence[str]) -> None:
    """Raises UsageError unless Halide can put these targets, given by their full names, in one library."""
    if len(set(targets)) < len(targets):
        raise UsageError(f"a target is named twice in {','.join(targets)}; name each once")
    kinds = {(*target.split("-")[:3], *sorted(_SHARED_FEATURES.intersection(target.split("-")))) for target in targets}
    if len(kinds) > 1:
        raise UsageError(
            f"one library cannot serve both {' and '.join(sorted(map('-'.join, kinds)))}; its targets may differ only "
            "in processor features, so emit one library for each"
        )


def compile_library(
    snapshot: Snapshot, name: str, target: str, inputs: Sequence["hl.Parameter"]
) -> tuple[bytes, bytes]:
    """Returns a static library for one target, and its header."""
    code, header = compile_pipeline(snapshot, name, [target], inputs, as_objects=False)
    return code[""], header


def compile_pipeline(
    snapshot: Snapshot, name: str, targets: Sequence[str], inputs: Sequence["hl.Parameter"], *, as_objects: bool
) -> tuple[dict[str, bytes], bytes]:
    """Returns the machine code, with Halide's runtime in it, and the header for the function `name`.

    The code is one file, under the key "". Only objects for several targets are more: one under "-TARGET" for each,
    "_runtime" and "_wrapper". The function takes `inputs` first, if the pipeline declares any.
    """
    pipeline = snapshot.pipeline()
    parameters = {parameter.name(): parameter for parameter in inputs}
    for argument in pipeline.infer_arguments():
        if argument.name in snapshot.parameters:
            parameters.setdefault(argument.name, snapshot.parameters[argument.name])
    kind = hl.OutputFileType.object if as_objects else hl.OutputFileType.static_library
    failure = f"Halide cannot compile the pipeline for {','.join(targets)}"
    with tempfile.TemporaryDirectory() as folder, halide_errors(failure):
        header = Path(folder, "code.h")
        if len(targets) == 1:
            arguments = [parameter._to_argument() for parameter in parameters.values()]
            files = {kind: str(Path(folder, "code.bin")), hl.OutputFileType.c_header: str(header)}
            pipeline.compile_to_module(arguments, name, hl.Target(targets[0])).compile(files)
        else:
            flags = ["-f", name, "-n", "code", "-o", folder, "-e", f"{kind.name},c_header"]
            _generate(snapshot, parameters, [*flags, f"target={','.join(targets)}"], failure)
        code = {path.stem.removeprefix("code"): path.read_bytes() for path in Path(folder).iterdir() if path != header}
        return dict(sorted(code.items())), header.read_bytes()


def _generate(snapshot: Snapshot, parameters: dict[str, "hl.Parameter"], flags: Sequence[str], failure: str) -> None:
    """Runs Halide's generator driver on the pipeline. No other route lets a multi-target function be named."""

    class Finished:
        """Answers the calls that the driver makes of a Python generator."""

        def __init__(self) -> None:
            self._context = hl.active_generator_context()

        def context(self) -> Any:
            return self._context

        def allow_out_of_order_inputs_and_outputs(self) -> bool:
            return False

        def _get_arginfos(self) -> list[Any]:
            return [ArgInfo(name, ArgInfoDirection.Input, ArgInfoKind.Buffer, [], 0) for name in parameters]

        def _get_input_parameter(self, name: str) -> "hl.Parameter":
            return parameters[name]

        def _build_pipeline(self) -> "hl.Pipeline":
            return snapshot.pipeline()

    with (
        mock.patch.dict(_generator_helpers._python_generators, {"finished": Finished}),
        mock.patch.object(sys, "argv", ["schedopt", "-g", "finished", *flags]),
    ):
        try:
            hl.main()
        except RuntimeError:
            raise PipelineError(f"{failure}, for the reason that it printed above") from None
