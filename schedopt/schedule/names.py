"""Labels for Funcs, Vars and inputs that are the same each time a pipeline is built.

A Func's label is its name without the counters that Halide adds. Funcs that would share a label are told apart as
sum#1of3, sum#2of3, ... in the order in which they were made. The total is there so that a schedule notices when one is
added or removed. ImageParams and Params are labelled in the same way.

A Var's label is its name. If it has none, the label is args[0] for a pure Var and unnamed[0] for one that a split
made. An RVar's label is r[0], or r.name if a split made it.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

from schedopt.ir.graph import OUTERMOST, Func, Graph, Loop, depth_first
from schedopt.schedule.directives import Directive
from schedopt.schedule.halide_names import (
    is_generated_var,
    numbered,
    split_generated_name,
    split_input_name,
    unnamed_loops,
)

POSITION = re.compile(r"(args|r|unnamed)\[([0-9]{1,4})\]")
NAMESPACES = ("hl", "halide", "Halide")
DIMENSIONS = ("r.x", "r.y", "r.z", "r.w")  # of the RDom, whatever its name
_MAX_MADE_LABEL = 60  # a clone for a clone for a clone would otherwise name them all


@dataclass
class Labels:
    """The labels of one pipeline's Funcs."""

    of: dict[str, str] = field(default_factory=dict)  # by Halide's name
    definitions: dict[str, Directive] = field(default_factory=dict)  # how a wrapper or clone is reached, by label
    synonyms: dict[str, str] = field(default_factory=dict)  # further labels that a schedule gave to one wrapper

    def unused(self, wanted: str) -> str:
        taken = set(self.of.values())
        return next(label for n in count(1) if (label := f"{wanted}{n if n > 1 else ''}") not in taken)

    def defined(self, directives: Sequence[Directive]) -> list[Directive]:
        """Returns `directives` with a definition put before the first use of each wrapper that they do not define."""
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
        """Returns the directive with a label for its result. As in Halide, asking again gives the same wrapper."""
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
    """Returns the label for a wrapper, clone or intermediate that its author did not name."""
    words = {"rfactor": ["intm"], "recompute": ["again"]}.get(verb, [verb.strip("_"), *sorted(readers)[:1]])
    return "_".join([func, *words]).replace("#", "_")[:_MAX_MADE_LABEL]


def canonical(label: str) -> str:
    """Returns the label of a Func that may be written as Halide shows it, with a $."""
    return base_name(label) if "$" in label else label


def aliases(labels: Collection[str]) -> dict[str, str]:
    """Maps each way of writing a label to the label: sum#2of3 may be shortened to sum#2."""
    return {re.sub(r"(#[0-9]+)of[0-9]+\Z", r"\1", label): label for label in labels} | {
        label: label for label in labels
    }


def base_name(name: str) -> str:
    """Returns a Func's name without the counters that Halide adds."""
    return split_generated_name(name)[0]


def label_inputs(graph: Graph) -> dict[str, str]:
    """Returns the label of each ImageParam and Param, by Halide's name."""
    return numbered(graph.inputs, split_input_name)


def label_funcs(graph: Graph) -> Labels:
    """Returns the labels of a pipeline's Funcs. A wrapper or clone is labelled after its Func and its readers."""
    funcs = graph.funcs
    wrappers = {wrapper for func in funcs.values() for wrapper in func.wrappers.values()}
    called = set(depth_first(graph.outputs, lambda name: funcs[name].written_calls))
    reached = depth_first(graph.outputs, lambda name: (*funcs[name].written_calls, *funcs[name].wrappers.values()))
    own = [name for name in reached if name not in wrappers]
    label_of = numbered(own, lambda name: split_generated_name(name, called))
    labels = Labels({name: label_of[name] for name in own})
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
    """Returns whether the name of a pure Var may change, or would be read as something else."""
    return is_generated_var(var) or var in ("r", "outermost") or bool(POSITION.fullmatch(var))


def loop_label(func: Func, stage: int, loop: Loop) -> str:
    """Returns the label of one loop of a stage. An RVar's label holds only beside that stage's `stage_label`."""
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
