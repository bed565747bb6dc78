"""Applies directives to a live pipeline."""

from collections.abc import Sequence
from itertools import pairwise

import halide as hl

from schedopt.bridge.edge import realize_after
from schedopt.bridge.environment import halide_errors
from schedopt.bridge.handles import func_handles, var_handle
from schedopt.bridge.snapshot import Snapshot
from schedopt.errors import ScheduleError
from schedopt.language.directives import ORDERING, Directive
from schedopt.language.names import Labels, label_funcs

_TAKES_A_LIST = ("in_", "clone_in", "never_partition", "reorder_storage")


def scheduled(snapshot: Snapshot, directives: Sequence[Directive]) -> tuple[Snapshot, Labels]:
    """A scheduled copy, and the labels of its Funcs."""
    labels = label_funcs(snapshot.graph)
    if not directives:
        return snapshot, labels
    return snapshot.edited(lambda copy: apply_directives(copy, labels, directives)), labels


def apply_directives(pipeline: "hl.Pipeline", labels: Labels, directives: Sequence[Directive]) -> None:
    """Adds the Funcs that the directives make to `labels`. Edges come last, since clones would inherit them."""
    funcs = func_handles(pipeline, labels)
    for directive in sorted(directives, key=lambda directive: directive.name in ORDERING):
        for label in directive.funcs():
            if label not in funcs:
                raise ScheduleError(f"line {directive.line}: the pipeline has no Func {label}")
        with halide_errors(f"line {directive.line}: Halide rejects {directive.func}.{directive.name}", ScheduleError):
            made = _apply(directive, funcs)
        if directive.result:
            funcs[directive.result] = made
            labels.of[made.name()] = directive.result
    pipeline.invalidate_cache()


def _apply(directive: Directive, funcs: dict[str, "hl.Func"]) -> "hl.Func":
    if directive.name in ORDERING:
        named = [funcs[label] for label in directive.funcs()]
        for first, then in pairwise(named if directive.name == "order" else named[::-1]):
            realize_after(then, first, unwrapped=directive.name == "after_unwrapped")
        return None
    func = funcs[directive.func]
    args = []
    for arg, kind in zip(directive.args, directive.kinds(), strict=True):
        if kind == "func":
            args.append(funcs[str(arg)])
        elif kind == "loop":
            args.append(var_handle(args[-1], 0, str(arg)))
        elif kind in ("var", "new"):
            args.append(var_handle(func, directive.stage, str(arg)))
        else:
            args.append(
                arg if kind == "int" else getattr(hl.TailStrategy if kind == "tail" else hl.MemoryType, str(arg))
            )
    subject = func.update(directive.stage - 1) if directive.stage else func
    return getattr(subject, directive.name)(*([args] if args and directive.name in _TAKES_A_LIST else args))
