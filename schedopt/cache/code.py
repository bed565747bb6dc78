"""Turns a scheduled pipeline into Code, and keeps the machine code for later processes."""

import contextlib
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from schedopt.bridge.environment import is_gpu
from schedopt.cache.store import Store, digest_of
from schedopt.calling.code import Code
from schedopt.calling.library import Library

if TYPE_CHECKING:
    from schedopt.bridge.runtime.aot import Recipe

_SYMBOL = "pipeline"
_KEPT_LIBRARIES = 64
_library = lru_cache(_KEPT_LIBRARIES)(Library)


def cached_code(
    store: Store, key: str, recipe: Callable[[], "Recipe"], target: str, threads: int, outputs: int
) -> Code:
    """Returns the code under `key`, which must cover all that the recipe and the target say.

    Where no library can be linked or loaded, Halide's JIT compiles the pipeline in each process.
    """
    data = store.read(key) or _compiled(store, key, recipe, target)
    if data:
        with contextlib.suppress(OSError):
            return _library(data, threads).code(_SYMBOL, outputs, uses_device=is_gpu(target))
    from schedopt.bridge.runtime.jit import jit_code

    pipeline, inputs = recipe().load()
    return jit_code(pipeline, list(inputs.values()), target, threads)


def _compiled(store: Store, key: str, recipe: Callable[[], "Recipe"], target: str) -> bytes | None:
    from schedopt.bridge.runtime.linking import NoLinker

    try:
        data = library_of(store, {_SYMBOL: recipe()}, [target])
    except NoLinker:
        return None
    store.write(key, data)
    return data


def library_of(store: Store, recipes: dict[str, "Recipe"], targets: Sequence[str]) -> bytes:
    """Returns a shared library. Compiling Halide's runtime takes longer than a small pipeline, so that is kept too."""
    from schedopt.bridge.runtime.linking import linked, linker, runtime_object
    from schedopt.bridge.runtime.stand_in import without_processor_features

    linker()
    key = digest_of("runtime", without_processor_features(targets[-1]))
    if (runtime := store.read(key)) is None:
        store.write(key, runtime := runtime_object(targets[-1]))
    return linked(recipes, targets, runtime)
