"""Names a search by a hash of all that its result depends on."""

import hashlib
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any, TypeVar

from schedopt.bridge.native import extern_digests
from schedopt.bridge.serialized.fingerprint import Fingerprint, fingerprint
from schedopt.cache.store import our_version
from schedopt.problem.options import Options
from schedopt.problem.problem import Problem

_Sized = TypeVar("_Sized")


def key_of(problem: Problem, options: Options) -> Fingerprint:
    """Hashes a Problem and the search's options. Nothing is lowered."""
    pipeline = fingerprint(problem.snapshot)
    stated = vars(problem).get("cases") or problem.asked  # Working out the cases would take a lowering.
    sizes = [renamed(case, pipeline.labels, in_order=True) for case in stated]
    facts = (
        our_version(),
        pipeline.digest,
        extern_digests(problem.graph),
        sizes,
        problem.target,
        problem.threads,
        options,
    )
    pinned = [replace(directive, line=0) for directive in problem.pinned]
    return pipeline._replace(digest=hashlib.sha256(repr((facts, pinned)).encode()).hexdigest())


def renamed(case: _Sized, names: Mapping[str, str], *, in_order: bool = False) -> _Sized:
    """Returns a size case with its buffers and Params renamed. With `in_order`, they are sorted too, for hashing."""
    changed: dict[str, Any] = {}
    for field in fields(case):  # type: ignore[arg-type]
        if isinstance(values := getattr(case, field.name), Mapping):
            pairs = [(names.get(name, name), value) for name, value in values.items()]
            changed[field.name] = dict(sorted(pairs) if in_order else pairs)
        elif isinstance(values, frozenset):  # of names such as image.stride.0
            paths = sorted(
                names.get(head, head) + dot + rest for head, dot, rest in (item.partition(".") for item in values)
            )
            changed[field.name] = paths if in_order else frozenset(paths)
    return replace(case, **changed)  # type: ignore[type-var]
