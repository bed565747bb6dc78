"""Labels for Funcs and Vars that are the same each time a pipeline is built.

Halide adds $n to a name that it has seen before, and numbers unnamed things with a global counter. A Func's label is
its name without those. Funcs that would share a label get #1, #2, ... in the order of Pipeline.get_func.
A Var's label is its name, or args[0] if it has none; an RVar's is r[0], or r.name if a split made it.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from schedopt.language.directives import Directive
from schedopt.model.graph import Func, Graph, Loop, depth_first


@dataclass
class Labels:
    of: dict[str, str] = field(default_factory=dict)  # by Halide's name
    definitions: dict[str, Directive] = field(default_factory=dict)  # how a wrapper or clone is reached, by label

    def unused(self, wanted: str) -> str:
        taken = set(self.of.values())
        return next(label for n in range(1, len(taken) + 2) if (label := f"{wanted}{n if n > 1 else ''}") not in taken)

    def defined(self, directives: Sequence[Directive]) -> list[Directive]:
        """`directives`, after the definitions of the wrappers that they mention and do not define."""
        own = {directive.result for directive in directives}
        mentioned = (label for directive in directives for label in directive.funcs())
        needed = depth_first(
            mentioned, lambda label: self.definitions[label].funcs() if label in self.definitions else ()
        )
        return [*(self.definitions[label] for label in needed if label in self.definitions.keys() - own), *directives]


def base_name(name: str) -> str:
    return "f" if re.fullmatch(r"f\d+", name) else name.partition("$")[0]


def label_funcs(graph: Graph) -> Labels:
    order = listing_order(graph)
    counts, seen = Counter(map(base_name, order)), Counter[str]()
    labels = Labels()
    for name in order:
        base = base_name(name)
        seen[base] += 1
        labels.of[name] = base if counts[base] == 1 else f"{base}#{seen[base]}"
    while _label_wrappers(graph, labels):
        pass
    return labels


def _label_wrappers(graph: Graph, labels: Labels) -> bool:
    count = len(labels.of)
    for name, label in list(labels.of.items()):
        wrappers = graph.funcs[name].wrappers
        for wrapper in dict.fromkeys(wrappers.values()):
            users = [user for user, target in wrappers.items() if target == wrapper and user]
            if wrapper in labels.of or not all(user in labels.of for user in users):
                continue
            consumers = sorted(labels.of[user] for user in users)
            verb = "in_" if name in graph.funcs[wrapper].written_calls else "clone_in"
            wanted = "_".join([label, verb.strip("_"), *consumers[:1]]).replace("#", "_")
            result = labels.of[wrapper] = labels.unused(wanted)
            labels.definitions[result] = Directive(label, verb, tuple(consumers), result=result)
    return len(labels.of) > count


def listing_order(graph: Graph) -> list[str]:
    """The order of Pipeline.get_func on a pipeline that has no ordering edges."""

    def calls(name: str) -> tuple[str, ...]:
        func = graph.funcs[name]
        through = [callee for argument in func.written_calls for callee in calls(argument)] if func.extern else []
        return (*through, *func.written_calls)

    met: dict[str, int] = {}

    def meet(name: str) -> Iterable[str]:
        met[name] = len(met)
        return (*calls(name), *(wrapper for _, wrapper in sorted(graph.funcs[name].wrappers.items())))

    for _ in depth_first(graph.outputs, meet):
        pass

    def by_name(name: str) -> list[str]:
        return sorted(calls(name), key=lambda callee: (callee.partition("$")[0].rstrip("0123456789"), met[callee]))

    return list(depth_first(graph.outputs, by_name))


def arg_label(func: Func, var: str) -> str:
    return f"args[{func.args.index(var)}]" if re.fullmatch(r"v\d+|_\d+|.*\$\d+", var) else var


def loop_label(func: Func, stage: int, loop: Loop) -> str:
    rvars = [rvar.var for rvar in func.stages[stage].rvars]
    if loop.var in rvars:
        return f"r[{rvars.index(loop.var)}]"
    if loop.is_rvar:
        return f"r.{loop.name}"
    return arg_label(func, loop.var) if loop.var in func.args else loop.name
