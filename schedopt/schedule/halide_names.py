"""How Halide names Funcs, Vars and Params.

Halide adds $n to a name that it has seen before, and numbers unnamed things with a global counter. A name is split
into the part that lasts and those counters. Emitted Python holds a copy of the source of `split_name`,
`split_generated_name`, `numbered` and `unnamed_loops`, so they use only `re` and each other.
"""

import re
from collections.abc import Callable, Container, Iterable

_DERIVED = re.compile(r"(?s).+(_intm|_[0-9]+_d_def__)")


def split_name(name: str, names: Container[str] = ()) -> tuple[str, list[int]]:
    """Returns the name without the $n that Halide adds to a repeated one, and that number."""
    repeated = re.fullmatch(r"(?s)(.+)\$([0-9]+)", name)
    return (repeated[1] if repeated else name).replace("$", "_"), [0, int(repeated[2]) if repeated else 0]


def split_generated_name(name: str, names: Container[str] = ()) -> tuple[str, list[int]]:
    """Does as split_name, and also knows unnamed Funcs, rfactor's intermediates and the adjoints among `names`."""
    if derived := re.fullmatch(r"(?s)(.+?)(_intm|_[0-9]+_d_def__)(?:\$([0-9]+))?", name):
        parent = derived[1]
        if derived[3] and parent not in names:  # in adding a $n, Halide turned the parent's own into _n
            parent = re.sub(r"_([0-9]+)\Z", r"$\1", parent)
        label, counters = split_generated_name(parent, names)
        return label + derived[2], [*counters, int(derived[3] or 0)]
    if made := re.fullmatch(r"(f(?=[0-9]+$)|lambda(?=_)|[pb](?=[0-9]+_[id]))_?([0-9]+)(_im|_d__|)(?:\$[0-9]+)?", name):
        return made[1] + made[3], [made[1] == "f", int(made[2])]
    return split_name(name)


def split_input_name(name: str) -> tuple[str, list[int]]:
    """Does as split_name for an ImageParam or a Param, which Halide calls p7 if its author gives it no name."""
    return ("p", [1, int(name[1:])]) if re.fullmatch(r"p[0-9]+", name) else split_name(name)


def numbered(names: Iterable[str], split: Callable[[str], tuple[str, list[int]]]) -> dict[str, str]:
    """Returns the label of each name. Those that share one are label#1of3, label#2of3, ... in the order made."""
    alike: dict[str, list[str]] = {}
    for name in sorted(names, key=lambda name: (split(name), name)):
        alike.setdefault(split(name)[0], []).append(name)
    return {
        name: f"{label}#{number}of{len(group)}" if len(group) > 1 else label
        for label, group in alike.items()
        for number, name in enumerate(group, start=1)
    }


def unnamed_loops(paths: Iterable[str]) -> list[str]:
    """Returns the unnamed Vars and RVars in a stage's loops, such as x.v7, in the order in which they were made."""
    found = {part for path in paths for part in path.split(".") if re.fullmatch(r"[rv][0-9]+", part)}
    return sorted(found, key=lambda name: (name[0], int(name[1:])))


def may_be_generated(label: str) -> bool:
    """Returns whether finding the Func with this label takes split_generated_name, and not just split_name."""
    base = label.partition("#")[0]
    return bool(_DERIVED.fullmatch(base)) or base in ("f", "lambda", "p_im", "p_d__", "b_im", "b_d__")


def is_generated_var(var: str) -> bool:
    """Returns whether Halide made up the name of this Var, so that it may differ in another build."""
    return bool(re.fullmatch(r"v[0-9]+|_[0-9]+|.*\$[0-9]+", var))
