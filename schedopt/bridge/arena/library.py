"""Compiles NAME_in_arena and NAME_arena_bytes.

NAME, NAME_in_arena and Halide's runtime are separate object files. A program that calls only NAME_in_arena therefore
links neither NAME nor, unless it has parallel loops or prints errors, the runtime with its allocator.
"""

import ctypes
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import halide as hl

from schedopt.bridge.arena.header import LARGEST_CONSTANT, with_arena
from schedopt.bridge.compiler import shared_library
from schedopt.bridge.runtime.aot import Recipe, compiler, write_code
from schedopt.bridge.runtime.written import read_code, read_header
from schedopt.files import temporary_folder
from schedopt.ir.arena import Arena
from schedopt.ir.expr import Type
from schedopt.ir.graph import Input

_SOURCE = Path(__file__).with_name("lowering_pass.cpp")
_FRAME = re.compile(r"(\d+) stack bytes in function '([^']+)'")
_TASK = re.compile(r"_for_|_fork|semaphore")  # Halide names the function of a task after what starts it.
# These would remove the checks, change the function's name, or add code that allocates.
_DROPPED_FEATURES = ("NoAsserts", "CPlusPlusMangling", "Profile", "ProfileByTimer")
_BARE_CALL_BYTES = 256  # return addresses, realigning the stack, and functions such as memcpy
_HOSTED_CALL_BYTES = 8192  # these, and the dynamic linker, starting threads and printing an error
_POOL_BYTES = 1024  # the thread pool's own frames, under each task


class Variant(NamedTuple):
    """A scheduled pipeline and its arena, for one target of a library."""

    target: str
    recipe: Recipe
    arena: Arena


def compile_with_arena(
    name: str, variants: Sequence[Variant], *, as_objects: bool, header: str | None = None
) -> tuple[dict[str, bytes], bytes]:
    """Returns machine code and a header, in the form that `compile_pipeline` does.

    If NAME has been compiled elsewhere, pass its `header`. NAME and the runtime are then left out.
    """
    lowering_pass = str(shared_library(_SOURCE, "libschedopt_arena.so", "the arena's lowering pass"))
    targets = [variant.target for variant in variants]
    with temporary_folder() as folder, compiler(targets) as child:
        child.call(_write_arena_code, lowering_pass, name, variants, folder)
        stack_bytes = _stack_bytes(child.take_output(), f"{name}_in_arena", variants)
        if header is None:
            child.call(_write_usual_code, name, variants, folder)
            header = read_header(folder / f"{name}.h")
        objects = sorted(path for path in folder.iterdir() if path.suffix != ".h")
        if as_objects:
            code = {path.stem.removeprefix(name): read_code(path) for path in objects}
        else:
            child.call(_write_archive, lowering_pass, archive := Path(folder, "archive"), targets[0], objects)
            code = {"": read_code(archive)}
    return code, with_arena(header, name, [variant.arena for variant in variants], stack_bytes).encode()


def _stack_bytes(remarks: str, function: str, variants: Sequence[Variant]) -> int:
    """Adds up the frames that LLVM has reported: the function's, and the largest task's for each one stacked."""
    frames = [(int(size), name.removeprefix(function)) for size, name in _FRAME.findall(remarks) if function in name]
    task = max((size for size, rest in frames if _TASK.search(rest)), default=0)
    own = max(size for size, rest in frames if not _TASK.search(rest))
    depth = max(variant.arena.stacked_tasks for variant in variants)
    is_bare = hl.Target(variants[0].target).os == hl.TargetOS.NoOS
    total = own + depth * (task + _POOL_BYTES) + (_BARE_CALL_BYTES if is_bare else _HOSTED_CALL_BYTES)
    return total + -total % 16


def _write_arena_code(lowering_pass: str, name: str, variants: Sequence[Variant], folder: Path) -> None:
    """Writes NAME_in_arena and NAME_arena_bytes. It runs in a fresh child, since LLVM reads its options only once."""
    os.environ["HL_LLVM_ARGS"] = f"{os.environ.get('HL_LLVM_ARGS', '')} -pass-remarks-analysis=prologepilog".strip()
    hl.load_plugin(lowering_pass)
    size, alignment = max(each.arena.bytes for each in variants), max(each.arena.alignment for each in variants)
    first, fence = hl.Target(variants[0].target), f"{name}_arena_fence"
    leading = [Input("schedopt_arena", Type("handle", 64), 0, False)]
    leading += [Input("schedopt_arena_bytes", Type("uint", first.bits), 0, False)]
    leading += [Input("__user_context", Type("handle", 64), 0, False)] * first.has_feature(hl.TargetFeature.UserContext)
    by_target = {_arena_target(variant.target): variant for variant in variants}

    def add_pass(pipeline: "hl.Pipeline", target: str) -> None:
        asked, arena = hl.Target(by_target[target].target), by_target[target].arena
        is_quiet = asked.os == hl.TargetOS.NoOS or asked.has_feature(hl.TargetFeature.NoAsserts)
        options = {
            "plan": "".join(" ".join(map(str, site)) + "\n" for site in arena.sites),
            "bytes": str(size),
            "alignment": str(arena.alignment),
            "required_alignment": str(alignment),
            "fence": fence,
            "messages": str(int(not is_quiet)),
        }
        pipeline.apply_autoscheduler(hl.Target(target), hl.AutoschedulerParams("SchedoptArena", options))

    recipes = {
        target: variant.recipe._replace(declared=(*leading, *variant.recipe.declared))
        for target, variant in by_target.items()
    }
    write_code(recipes, f"{name}_in_arena", "object", Path(folder, f"{name}_in_arena"), add_pass)
    constants = {fence: 0} | ({f"{name}_arena_bytes": size} if size <= LARGEST_CONSTANT else {})
    _write_constants(lowering_pass, Path(folder, f"{name}_arena_bytes.o"), list(by_target)[-1], constants)


def _arena_target(name: str) -> str:
    target = hl.Target(name).with_feature(hl.TargetFeature.NoRuntime)
    for feature in _DROPPED_FEATURES:
        target = target.without_feature(getattr(hl.TargetFeature, feature))
    return str(target.to_string())


def _write_usual_code(name: str, variants: Sequence[Variant], folder: Path) -> None:
    """Writes NAME, its header and the runtime. For several targets, Halide keeps the runtime apart by itself."""
    recipes, target = {variant.target: variant.recipe for variant in variants}, hl.Target(variants[0].target)
    if len(variants) > 1 or target.has_feature(hl.TargetFeature.NoRuntime):
        write_code(recipes, name, "object", Path(folder, name))
        return
    hl.compile_standalone_runtime(str(Path(folder, f"{name}_runtime.o")), target)
    alone = target.with_feature(hl.TargetFeature.NoRuntime).to_string()
    write_code({alone: variants[0].recipe}, name, "object", Path(folder, name))
    write_code(recipes, name, "c_header", Path(folder, name))  # With no_runtime it would lack HalideRuntime.h.


def _write_constants(lowering_pass: str, path: Path, target: str, constants: Mapping[str, int]) -> None:
    names, values = _c_strings(list(constants)), (ctypes.c_int * len(constants))(*constants.values())
    ctypes.CDLL(lowering_pass).schedopt_write_constants(bytes(path), target.encode(), len(constants), names, values)


def _write_archive(lowering_pass: str, path: Path, target: str, objects: Sequence[Path]) -> None:
    ctypes.CDLL(lowering_pass).schedopt_write_archive(bytes(path), target.encode(), len(objects), _c_strings(objects))


def _c_strings(texts: Sequence[str | Path]) -> "ctypes.Array[ctypes.c_char_p]":
    return (ctypes.c_char_p * len(texts))(*map(os.fsencode, texts))
