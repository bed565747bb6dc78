"""Turns the ways in which people write a thing into the one way that is applied and emitted."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from schedopt.schedule.directives import MAKERS, VAR_KINDS, Directive, split_stage, stage_label
from schedopt.schedule.names import DIMENSIONS, POSITION, MadeLabels, canonical


def spelled_out(directives: Sequence[Directive]) -> list[Directive]:
    """Returns the directives with a label for every Func that they make, and with every RVar marked as one."""
    made = MadeLabels(canonical(directive.result) for directive in directives)
    loops = _MadeLoops()
    result = []
    for written in directives:
        directive = relabelled(written, canonical)
        if directive.name in MAKERS:
            directive = made.named(directive, directive.result)
        result.append(loops.marked(directive))
    return result


def relabelled(directive: Directive, label_for: Callable[[str], str]) -> Directive:
    """Returns the directive with `label_for` applied to the label of each Func."""

    def changed(label: str) -> str:
        func, stage = split_stage(label)
        return stage_label(label_for(func), stage) if func else ""

    pairs = zip(directive.args, directive.kinds(), strict=True)
    args = tuple(changed(str(arg)) if kind in ("func", "stage") else arg for arg, kind in pairs)
    return replace(directive, func=changed(directive.func), args=args, result=changed(directive.result))


def is_rvar(label: str) -> bool:
    return label.startswith(("r.", "r["))


class _MadeLoops:
    """Marks the loops that come from splitting an RVar as RVars, so that a schedule's author need not."""

    def __init__(self) -> None:
        self._labels: dict[str, dict[tuple[int, str], str]] = {}  # by Func, then by stage and the name as written

    def marked(self, directive: Directive) -> Directive:
        own = self._labels.setdefault(directive.func, {})
        args, olds = list(directive.args), list[str]()
        for index, kind in enumerate(directive.kinds()):
            written = str(args[index])
            if kind == "loop":
                made = self._labels.get(split_stage(str(args[0]))[0], {})
                args[index] = written if written in made.values() else _of_the_rdom(written)
            elif kind == "new" and directive.name != "rfactor":
                sources = olds if directive.name == "fuse" else [olds[(index - len(olds)) % len(olds)]]
                args[index] = own[directive.stage, written] = _new(written, any(map(is_rvar, sources)))
            elif kind in VAR_KINDS and kind != "new":
                label = own.get((directive.stage, written)) or (_of_the_rdom(written) if directive.stage else written)
                args[index] = label
                olds.append(label)
        if directive.name == "rfactor":
            kept = {(1, name): label for (stage, name), label in own.items() if stage == directive.stage}
            self._labels[directive.result] = kept | {(1, name): name for name in directive.of_kind("new")}
        elif directive.name in ("clone_in", "recompute"):
            self._labels[directive.result] = dict(self._labels.get(directive.funcs()[0], {}))
        return replace(directive, args=tuple(args))


def _of_the_rdom(written: str) -> str:
    """A one-dimensional RDom stands for its RVar, and Halide prints r.x as r$x."""
    printed = re.fullmatch(r".+\$([xyzw])", written)
    return f"r.{printed[1]}" if printed else "r[0]" if written == "r" else written


def _new(written: str, from_rvar: bool) -> str:
    if not from_rvar or is_rvar(written) or POSITION.fullmatch(written):
        return written
    if _of_the_rdom(written) != written:
        return _of_the_rdom(written)
    return f"r.{written}_" if f"r.{written}" in DIMENSIONS else f"r.{written}"
