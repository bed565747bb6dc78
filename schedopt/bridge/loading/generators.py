"""Halide's Python generators. They have no public way to build their pipeline, so this uses their private one."""

import contextlib
import inspect
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import halide as hl
from halide import _generator_helpers

from schedopt.bridge.serialized.snapshot import as_pipeline
from schedopt.errors import PipelineError, UsageError


def pipeline_of(source: object) -> "hl.Pipeline":
    """Returns `source` as a Pipeline. A generator stands for its outputs, once generate() has defined them."""
    if not isinstance(source, hl.Generator):
        return as_pipeline(source)
    outputs = [getattr(source, name) for name in source._outputs_dict or ()]
    if not outputs or not all(isinstance(func, hl.Func) and func.defined() for func in outputs):
        raise PipelineError("the generator's outputs are not all defined yet; schedule it at the end of generate()")
    return as_pipeline(outputs)


def target_of(source: object) -> str | None:
    """Returns a generator's target, and None for anything else."""
    return str(source.target()) if isinstance(source, hl.Generator) else None


def is_generator(found: object) -> bool:
    return inspect.isclass(found) and issubclass(found, hl.Generator) and found is not hl.Generator


@contextlib.contextmanager
def own_registry() -> Iterator[dict[str, Any]]:
    """Yields the generators that the block registers, by name. Halide refuses to register a name twice."""
    registry = _generator_helpers._python_generators
    before, made = dict(registry), dict[str, Any]()
    registry.clear()
    try:
        yield made
    finally:
        made.update(registry)
        registry.update(before)


def settings_of(generator: Any) -> list[str]:
    """Returns the names of a generator's GeneratorParams."""
    return [name for name, _ in inspect.getmembers(generator, lambda item: isinstance(item, hl.GeneratorParam))]


class Generated(NamedTuple):
    pipeline: "hl.Pipeline"
    inputs: list["hl.Parameter"]  # in the order declared
    settings: dict[str, str]  # those of `params` that were the generator's own; the rest are scalar inputs


def generate(generator: Any, target: str, params: Mapping[str, str]) -> Generated:
    """Builds the pipeline of a generator class, giving it those of `params` that are its own."""
    own = settings_of(generator)
    settings = {name: value for name, value in params.items() if name in own or name.endswith((".type", ".dim"))}
    with hl.GeneratorContext(hl.Target(target)):
        try:
            instance = generator(generator_params=settings)
        except (ValueError, hl.HalideError) as error:
            given = ", ".join(f"{name}={value}" for name, value in settings.items())
            raise UsageError(f"the generator cannot take {given}: {error}") from None
        pipeline = instance._build_pipeline()
    inputs = {name: instance._get_input_parameter(name) for name in instance._inputs_dict}
    known = [*own, *(name for name, parameter in inputs.items() if not parameter.is_buffer())]
    if unknown := [name for name in params if name not in (*settings, *known)]:
        raise UsageError(f"the generator has no parameter {unknown[0]!r}; it has {', '.join(known) or 'none'}")
    return Generated(pipeline, list(inputs.values()), settings)
