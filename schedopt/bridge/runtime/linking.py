"""Makes a shared library of pipelines, with Halide's compiler in a child process and the system's linker."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import halide as hl

from schedopt.bridge.runtime.aot import Recipe, compiler, write_code
from schedopt.bridge.runtime.stand_in import without_processor_features
from schedopt.bridge.runtime.written import read_code
from schedopt.errors import SchedoptError
from schedopt.files import temporary_folder

_WAY_OUT = "install a C compiler such as gcc, or name one for that target in the environment variable CC"


class NoLinker(SchedoptError):
    """There is no C compiler that can link a library for the target."""


def linker() -> list[str]:
    words = shlex.split(os.environ.get("CC", "")) or ["cc"]
    if sys.platform == "win32":
        raise NoLinker("a library cannot be linked on Windows; use WSL, or `schedopt emit` with a .lib")
    if not shutil.which(words[0]):
        raise NoLinker(f"linking a library needs {words[0]}, which was not found; {_WAY_OUT}")
    return words


def runtime_object(target: str) -> bytes:
    """Returns Halide's runtime. It runs on any processor of the target's kind, so it can tell what one lacks."""
    with temporary_folder() as folder, compiler([target], is_fresh=False) as child:
        child.call(_write_runtime, without_processor_features(target), folder / "runtime.o")
        return read_code(folder / "runtime.o")


def _write_runtime(target: str, path: Path) -> None:
    hl.compile_standalone_runtime({hl.OutputFileType.object: str(path)}, hl.Target(target))


def linked(recipes: Mapping[str, Recipe], targets: Sequence[str], runtime: bytes) -> bytes:
    """Returns a library with a function of each name. Each picks the first of the targets that its processor has."""
    words = linker()
    bare = [hl.Target(target).with_feature(hl.TargetFeature.NoRuntime).to_string() for target in targets]
    with temporary_folder() as folder:
        with compiler(targets, is_fresh=False) as child:
            for number, (name, recipe) in enumerate(recipes.items()):
                child.call(write_code, dict.fromkeys(bare, recipe), name, "object", folder / f"code{number}")
        (folder / "runtime.o").write_bytes(runtime)
        objects = ["runtime.o", *sorted(path.name for path in folder.glob("code*.o"))]
        # An extern stage is found when the library is loaded, and each library keeps to its own runtime.
        flags = ["-undefined", "dynamic_lookup"] if "-osx" in targets[0] else ["-Wl,-Bsymbolic", "-Wl,-z,noexecstack"]
        libraries = ["-lm", "-ldl"] + ["-lpthread"] * ("-android" not in targets[0])
        done = subprocess.run(
            [*words, "-shared", "-s", "-o", "library.so", *objects, *flags, *libraries],
            cwd=folder, env={**os.environ, "TMPDIR": str(folder)}, capture_output=True, text=True, errors="replace",
        )  # fmt: skip
        if done.returncode:
            raise NoLinker(
                f"{words[0]} cannot link a library for {targets[0]}; {_WAY_OUT}\n{done.stderr[:2000]}".strip()
            )
        return (folder / "library.so").read_bytes()


def feature_numbers(target: str) -> list[int]:
    """Returns the numbers of a target's features, as Halide's runtime knows them."""
    return [int(feature) for feature in hl.TargetFeature.__members__.values() if hl.Target(target).has_feature(feature)]
