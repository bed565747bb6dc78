"""Compiles a pipeline ahead of time, to a static library or object files, and a header.

LLVM aborts on some targets that Halide accepts, so the compiling is done in a child process.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import halide as hl
from halide import _generator_helpers
from halide.halide_ import ArgInfo, ArgInfoDirection, ArgInfoKind

from schedopt.bridge.runtime.buffers import halide_type
from schedopt.bridge.runtime.child import Child, borrowed
from schedopt.bridge.runtime.written import read_code, read_header
from schedopt.bridge.serialized.parameters import Settings
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.errors import PipelineError, RunError, UsageError
from schedopt.files import temporary_folder
from schedopt.ir.expr import Type
from schedopt.ir.graph import Input

_COMPILE_SECONDS = 7200
_TYPE_CODES = {"Int": "int", "UInt": "uint", "Float": "float", "BFloat": "bfloat", "Handle": "handle"}

# Halide's dispatcher chooses only among processors, so it needs these to be the same in every target.
_SHARED_FEATURES = {
    *("asan", "c_plus_plus_name_mangling", "debug", "msan", "no_runtime", "sanitizer_coverage", "tsan", "user_context")
}


class Recipe(NamedTuple):
    """A pipeline in a form that can be sent to another process."""

    data: bytes
    settings: Settings
    declared: tuple[Input, ...]  # The function takes these first, even if nothing reads them.

    @classmethod
    def of(cls, snapshot: Snapshot, inputs: Sequence["hl.Parameter"]) -> "Recipe":
        settings = Settings.of({**{parameter.name(): parameter for parameter in inputs}, **snapshot.parameters})
        return cls(snapshot.data, settings, tuple(map(_described, inputs)))

    def load(self) -> tuple["hl.Pipeline", dict[str, "hl.Parameter"]]:
        """Returns the pipeline, and the inputs of its function in order."""
        parameters = {
            item.name: hl.Parameter(halide_type(item.type), item.is_buffer, item.dimensions, item.name)
            for item in self.declared
        }
        parameters |= hl.deserialize_parameters(self.data)
        self.settings.restore(parameters)
        pipeline = Snapshot(self.data, parameters).pipeline()
        names = [*(item.name for item in self.declared), *(argument.name for argument in pipeline.infer_arguments())]
        return pipeline, {name: parameters[name] for name in names if name in parameters}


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
    recipe, kind = Recipe.of(snapshot, inputs), "object" if as_objects else "static_library"
    with temporary_folder() as folder, compiler(targets) as child:
        child.call(write_code, dict.fromkeys(targets, recipe), name, kind, folder / "code")
        header = folder / "code.h"
        code = {path.stem.removeprefix("code"): read_code(path) for path in folder.iterdir() if path != header}
        return dict(sorted(code.items())), read_header(header).encode()


@contextlib.contextmanager
def compiler(targets: Sequence[str], *, is_fresh: bool = True) -> Iterator[Child]:
    """Yields a child to compile in. If that fails, the error has what Halide or LLVM printed.

    LLVM reads its options once in a process, so only a caller that sets none can do without a fresh child.
    """
    with (Child if is_fresh else borrowed)("the compiler", _COMPILE_SECONDS) as child:
        try:
            yield child
        except RunError as error:
            lines = child.take_output().splitlines() if child.is_alive else []
            printed = " ".join(" ".join(line for line in lines if not line.startswith("remark: ")).split())[-500:]
            raise PipelineError(
                f"Halide cannot compile the pipeline for {','.join(targets)}: {printed or error}"
            ) from None


def _described(parameter: "hl.Parameter") -> Input:
    code = next(ours for theirs, ours in _TYPE_CODES.items() if parameter.type().code() == getattr(hl.TypeCode, theirs))
    return Input(parameter.name(), Type(code, parameter.type().bits()), parameter.dimensions(), parameter.is_buffer())


def write_code(
    recipes: Mapping[str, Recipe],
    name: str,
    kind: str,
    stem: Path,
    prepare: Callable[["hl.Pipeline", str], None] = lambda pipeline, target: None,
) -> None:
    """In the child: writes files of a `kind` and their header, with names that begin with `stem`.

    `recipes` has one for each target. `prepare` is given each pipeline and its target just before it is lowered.
    """
    loaded = [recipe.load() for recipe in recipes.values()]
    for (pipeline, _), target in zip(loaded, recipes, strict=True):
        prepare(pipeline, target)
    pipeline, arguments = loaded[-1]
    if len(recipes) > 1:
        flags = ["-f", name, "-n", stem.name, "-o", str(stem.parent), "-e", f"{kind},c_header"]
        _generate((pipeline for pipeline, _ in loaded), arguments, [*flags, f"target={','.join(recipes)}"])
        return
    module = pipeline.compile_to_module([item._to_argument() for item in arguments.values()], name, hl.Target(*recipes))
    module.compile({getattr(hl.OutputFileType, kind): f"{stem}.o", hl.OutputFileType.c_header: f"{stem}.h"})


def _generate(pipelines: Iterator["hl.Pipeline"], parameters: dict[str, "hl.Parameter"], flags: Sequence[str]) -> None:
    """Runs Halide's generator driver, the only route that lets a multi-target function be named.

    The driver asks for one pipeline for each target, in order.
    """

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
            return next(pipelines)

    _generator_helpers._python_generators["finished"] = Finished
    sys.argv = ["schedopt", "-g", "finished", *flags]
    hl.main()
