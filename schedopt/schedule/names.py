"""Labels for Funcs and Vars that are the same each time a pipeline is built.

Halide adds $n to a name that it has seen before, and numbers unnamed things with a global counter. A Func's label is
its name without those. Funcs that would share a label are told apart as sum#1of3, sum#2of3, ... in the order in which
they were made, which the counters keep. The total is there so that a schedule notices when one is added or removed.

A Var's label is its name. With none, it is args[0] for a pure Var and unnamed[0] for one that a split made.
An RVar's is r[0], or r.name if a split made it.
"""

import re
from collections import Counter
from collections.abc import Collection, Container, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

from schedopt.ir.graph import OUTERMOST, Func, Graph, Loop, depth_first
from schedopt.schedule.directives import Directive

POSITION = re.compile(r"(args|r|unnamed)\[([0-9]{1,4})\]")
DIMENSIONS = ("r.x", "r.y", "r.z", "r.w")  # of the RDom, whatever its name
_MAX_MADE_LABEL = 60  # a clone for a clone for a clone would otherwise name them all
_DERIVED = re.compile(r"(.+?)(_intm|_[0-9]+_d_def__)", re.DOTALL)
_UNNAMED = re.compile(r"(f(?=[0-9]+$)|lambda(?=_)|[pb](?=[0-9]+_[id]))_?([0-9]+)(_im|_d__|)(?:\$[0-9]+)?")


@dataclass
class Labels:
    of: dict[str, str] = field(default_factory=dict)  # by Halide's name
    definitions: dict[str, Directive] = field(default_factory=dict)  # how a wrapper or clone is reached, by label
    synonyms: dict[str, str] = field(default_factory=dict)  # further labels that a schedule gave to one wrapper

    def unused(self, wanted: str) -> str:
        taken = set(self.of.values())
        return next(label for n in count(1) if (label := f"{wanted}{n if n > 1 else ''}") not in taken)

    def defined(self, directives: Sequence[Directive]) -> list[Directive]:
        """`directives`, with the definition of each wrapper that they mention and do not define before its use."""
        missing = self.definitions.keys() - {directive.result for directive in directives}
        complete = []
        for directive in directives:
            needed = depth_first(directive.funcs(), lambda at: self.definitions[at].funcs() if at in missing else ())
            found = [label for label in needed if label in missing]
            missing.difference_update(found)
            complete += [*(replace(self.definitions[label], line=directive.line) for label in found), directive]
        return complete


class MadeLabels:
    """Labels the Funcs that directives make."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)
        self._wrappers: dict[Directive, str] = {}
        self._counts = Counter[str]()

    def named(self, directive: Directive, label: str = "") -> Directive:
        """As in Halide, asking for a wrapper or a clone again gives the same one."""
        label = label or self._wrappers.get(directive, "")
        source, *readers = directive.funcs()
        wanted = made_label(source, directive.name, readers)
        while not label:
            self._counts[wanted] += 1
            offered = f"{wanted}{self._counts[wanted] if self._counts[wanted] > 1 else ''}"
            label = "" if offered in self.taken else offered
        self.taken.add(label)
        if directive.name in ("in_", "clone_in"):
            self._wrappers[directive] = label
        return replace(directive, result=label)


def made_label(func: str, verb: str, readers: Sequence[str] = ()) -> str:
    """What to call a wrapper, clone or intermediate that its author did not name."""
    words = {"rfactor": ["intm"], "recompute": ["again"]}.get(verb, [verb.strip("_"), *sorted(readers)[:1]])
    return "_".join([func, *words]).replace("#", "_")[:_MAX_MADE_LABEL]


def canonical(label: str) -> str:
    """A Func may also be named as Halide shows it, with a $."""
    return base_name(label) if "$" in label else label


def aliases(labels: Collection[str]) -> dict[str, str]:
    """Each label by itself and, if it is sum#2of3, also by sum#2."""
    return {re.sub(r"(#[0-9]+)of[0-9]+\Z", r"\1", label): label for label in labels} | {
        label: label for label in labels
    }


def base_name(name: str) -> str:
    return _split_name(name, ())[0]


def may_be_generated(label: str) -> bool:
    """Whether finding its Func takes more than dropping a $n."""
    base = label.partition("#")[0]
    return bool(_DERIVED.fullmatch(base)) or base in ("f", "lambda", "p_im", "p_d__", "b_im", "b_d__")


def _split_name(name: str, names: Container[str]) -> tuple[str, list[int]]:
    """The name less Halide's counters, and the counters. The emitted source has this function too."""
    found = re.fullmatch(r"(.+)\$([0-9]+)", name, re.DOTALL)
    stem, counter = (found[1], int(found[2])) if found else (name, 0)
    if derived := _DERIVED.fullmatch(stem):
        parent = derived[1]
        if found and parent not in names:  # in adding a $n, Halide turned the parent's own into _n
            parent = re.sub(r"_([0-9]+)\Z", r"$\1", parent)
        label, counters = _split_name(parent, names)
        return label + derived[2], [*counters, counter]
    if unnamed := _UNNAMED.fullmatch(name):
        return unnamed[1] + unnamed[3], [unnamed[1] == "f", int(unnamed[2])]
    return stem.replace("$", "_"), [0, counter]


def label_funcs(graph: Graph) -> Labels:
    funcs = graph.funcs
    wrappers = {wrapper for func in funcs.values() for wrapper in func.wrappers.values()}
    called = set(depth_first(graph.outputs, lambda name: funcs[name].written_calls))
    alike: dict[str, list[tuple[list[int], str]]] = {}
    for name in depth_first(graph.outputs, lambda name: (*funcs[name].written_calls, *funcs[name].wrappers.values())):
        if name not in wrappers:
            base, counters = _split_name(name, called)
            alike.setdefault(base, []).append((counters, name))
    labels = Labels()
    for base, group in alike.items():
        for number, (_, name) in enumerate(sorted(group), start=1):
            labels.of[name] = base if len(group) == 1 else f"{base}#{number}of{len(group)}"
    while _label_wrappers(graph, labels):
        pass
    return labels


def _label_wrappers(graph: Graph, labels: Labels) -> bool:
    before = len(labels.of)
    for name, label in sorted(labels.of.items(), key=lambda item: item[1]):
        wrappers = graph.funcs[name].wrappers
        by_reader = sorted(wrappers, key=lambda user: labels.of.get(user, ""))
        for wrapper in dict.fromkeys(wrappers[user] for user in by_reader):
            users = [
                user for user, target in wrappers.items() if target == wrapper and (user in graph.funcs or not user)
            ]
            if wrapper in labels.of or not users or not all(user in labels.of for user in users if user):
                continue
            readers = sorted(labels.of[user] for user in users if user)
            verb = "in_" if name in graph.funcs[wrapper].written_calls else "clone_in"
            result = labels.of[wrapper] = labels.unused(made_label(label, verb, readers))
            labels.definitions[result] = Directive(label, verb, tuple(readers), result=result)
    return len(labels.of) > before


def arg_label(func: Func, var: str) -> str:
    return f"args[{func.args.index(var)}]" if is_unnamed(var) else var


def is_unnamed(var: str) -> bool:
    """Whether the name of a pure Var may change, or would be read as something else."""
    return bool(re.fullmatch(r"v[0-9]+|_[0-9]+|.*\$[0-9]+|r|outermost", var) or POSITION.fullmatch(var))


def unnamed_loops(paths: Iterable[str]) -> list[str]:
    """The unnamed Vars and RVars in a stage's loops, such as x.v7, in the order in which they were made."""
    found = {part for path in paths for part in path.split(".") if re.fullmatch(r"[rv][0-9]+", part)}
    return sorted(found, key=lambda name: (name[0], int(name[1:])))


def loop_label(func: Func, stage: int, loop: Loop) -> str:
    """To compute at a loop of one update, name the Func as directives.stage_label does."""
    own = func.stages[stage]
    rvars, unnamed = [rvar.var for rvar in own.rvars], unnamed_loops(each.var for each in own.loops)
    if loop.name == OUTERMOST:
        return "outermost"
    if loop.name in rvars:
        return f"r[{rvars.index(loop.name)}]"
    if loop.name in func.args:
        return arg_label(func, loop.name)
    if loop.name in unnamed:
        return f"unnamed[{unnamed.index(loop.name)}]"
    return f"r.{loop.name}" if loop.is_rvar else loop.name
