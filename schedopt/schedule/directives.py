"""The directives that a schedule is made of. Applying, printing and emitting all read this one table."""

import difflib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import product

from schedopt.errors import ScheduleError
from schedopt.schedule.formula import COMPARISONS, IF_ZERO, MULTIPLE, Formula

Argument = str | int | Formula
# A specialization of a stage is named by its conditions, or by its position among those of that stage.
Specialization = tuple[Formula, ...] | int

# An argument of one of these kinds is a member of Halide's enum.
ENUMS: dict[str, tuple[str, tuple[str, ...]]] = {
    "tail": (
        "TailStrategy",
        (
            "Auto", "RoundUp", "GuardWithIf", "Predicate", "PredicateLoads", "PredicateStores", "ShiftInwards",
            "ShiftInwardsAndBlend", "RoundUpAndBlend",
        ),
    ),
    "memory": ("MemoryType", ("Auto", "Heap", "Stack", "Register", "GPUShared", "GPUTexture", "LockedCache", "VTCM")),
    "device": ("DeviceAPI", ("Default_GPU", "CUDA", "Vulkan", "OpenCL", "Metal", "Host")),
    "align": ("LoopAlignStrategy", ("Auto", "AlignStart", "AlignEnd", "NoAlign")),
    "policy": ("Partition", ("Auto", "Never", "Always")),
    "bool": ("", ("True", "False")),
}  # fmt: skip

# The forms of each directive, parted by |. A trailing ? marks an optional argument, and + one or more.
#   func: a Func's label;  stage: the same, or "label.update(0)";  loop: a loop of the stage named just before
#   var: a loop of this stage;  new: a loop that the directive makes;  dim: a pure Var of this Func;  int: a number
#   factor: a number, or a Formula that takes a min;  condition: a Formula that compares
#   modulus: a number, or a Formula that selects one
_OF_A_STAGE = {
    "split": "var new new factor tail?",
    "fuse": "var var new",
    "rename": "var new",
    "reorder": "var+",
    "tile": "var var new new factor factor tail? | var var new new new new factor factor tail?",
    "serial": "var",
    "parallel": "var | var factor tail?",
    "vectorize": "var | var int tail?",
    "unroll": "var | var int tail?",
    "specialize": "condition+",
    "compute_with": "stage loop align?",
    "prefetch": "func var var int?",
    "atomic": "bool?",
    "allow_race_conditions": "",
    "partition": "var policy",
    "never_partition": "var+",
    "always_partition": "var+",
    "never_partition_all": "",
    "always_partition_all": "",
    "gpu_blocks": "var var? var? device?",
    "gpu_threads": "var var? var? device?",
    "gpu_lanes": "var device?",
    "gpu_single_thread": "device?",
    "gpu": "var var | var var var var | var var var var var var",
    "gpu_tile": (
        "var new int tail? | var new new int tail? | var var new new int int tail?"
        " | var var new new new new int int tail? | var var var new new new int int int tail?"
        " | var var var new new new new new new int int int tail?"
    ),
}
_OF_AN_UPDATE = {
    "unscheduled": "",
    "rfactor": " | var new | var new var new | var new var new var new | var new var new var new var new",
}
_OF_A_FUNC = {
    "compute_root": "",
    "compute_inline": "",
    "compute_at": "stage loop",
    "store_root": "",
    "store_at": "stage loop",
    "hoist_storage_root": "",
    "hoist_storage": "stage loop",
    "store_in": "memory",
    "fold_storage": "dim int bool?",
    "align_storage": "dim int",
    "bound_storage": "dim int",
    "reorder_storage": "dim dim+",
    "ring_buffer": "int",
    "bound": "dim int int",
    "bound_extent": "dim int",
    "align_bounds": "dim modulus int?",
    "align_extent": "dim int",
    "set_estimate": "dim int int",
    "async_": "",
    "memoize": "",
    "copy_to_device": "device?",
    "copy_to_host": "",
    "in_": " | func+",
    "clone_in": "func+",
    "after": "func+",
    "after_unwrapped": "func",  # `after`, with no check that the two share a loop level
    "just_before": "func",  # after every other stored Func that this reader calls
}
_ALONE = {"order": "func+", "recompute": "func func+"}
SIGNATURES = _OF_A_STAGE | _OF_AN_UPDATE | _OF_A_FUNC | _ALONE

ORDERING = ("order", "after", "after_unwrapped", "just_before")
# These give a label, `result`, to a new Func, or to the wrapper or clone that the pipeline already has.
MAKERS = ("in_", "clone_in", "rfactor", "recompute")
TAKES_A_LIST = ("in_", "clone_in", "never_partition", "always_partition", "reorder_storage")
VAR_KINDS = ("var", "new", "dim", "loop")

_SHOWN = {
    "stage": "func",
    "loop": "var",
    "dim": "var",
    "new": "new_var",
    "int": "number",
    "factor": "number",
    "modulus": "number",
    "bool": "True or False",
}


@dataclass(frozen=True)
class Directive:
    """One call of a scheduling directive, with Funcs and Vars given by their labels."""

    func: str  # empty for order and recompute, which stand alone
    name: str
    args: tuple[Argument, ...] = ()
    stage: int = 0  # 0 is the pure definition, 1 is update(0)
    result: str = ""
    line: int = field(default=0, compare=False)
    specialization: Specialization | None = None  # None is the stage's default branch

    def kinds(self) -> tuple[str, ...]:
        """Returns the kind of each argument given."""
        return _kinds(self.name, self.args)

    def of_kind(self, *wanted: str) -> list[str]:
        return [str(arg) for arg, kind in zip(self.args, self.kinds(), strict=True) if kind in wanted]

    def formulas(self) -> list[Formula]:
        """Returns the conditions of its specialization, and the Formulas among its arguments."""
        conditions = self.specialization if isinstance(self.specialization, tuple) else ()
        return [arg for arg in (*conditions, *self.args) if isinstance(arg, Formula)]

    def funcs(self) -> list[str]:
        """Returns the label of every Func that it schedules or takes as an argument."""
        named = [split_stage(label)[0] for label in self.of_kind("func", "stage")]
        return [self.func, *named] if self.func else named

    def chains(self) -> list[list[str]]:
        """Returns the runs of Funcs that an `order` or an `after` lines up, earliest first."""
        if self.name == "order":
            return [self.funcs()]
        return [[first, self.func] for first in self.of_kind("func")] if self.name.startswith("after") else []

    def checked(self) -> "Directive":
        """Returns the directive, or raises ScheduleError if it is ill formed whatever the pipeline."""
        name, kinds = self.name, self.kinds()
        if name in _ALONE and self.func:
            raise ScheduleError(f"{name} stands alone, with no Func before it: {usage(name)}")
        if name not in _ALONE and not self.func:
            raise ScheduleError(f"{name} needs a Func before it: f.{usage(name)}")
        if self.stage and name in _OF_A_FUNC:
            raise ScheduleError(f"{name} applies to a whole Func; write it without update()")
        if not self.stage and name in _OF_AN_UPDATE:
            raise ScheduleError(f"{name} applies to an update; write f.update(0).{usage(name)}")
        if self.specialization is not None and (name in _OF_A_FUNC or name in ("compute_with", "specialize")):
            raise ScheduleError(f"{name} cannot apply to one specialization; give it a statement of its own")
        for number in (*self.args, *(formula.number for formula in self.formulas())):
            if isinstance(number, int) and not -(2**31) <= number < 2**31:
                raise ScheduleError(f"the number {number} does not fit Halide's 32-bit indices")
        for arg, kind in zip(self.args, kinds, strict=True):
            if kind != "stage" and split_stage(str(arg))[1]:
                raise ScheduleError(f"{name} cannot take an update stage here; write {usage(name)}")
        return self


def split_stage(label: str) -> tuple[str, int]:
    """Returns the Func and the stage. Halide allows no dot in a Func's name, so "f.update(0)" is always a stage."""
    found = re.fullmatch(r"(.+)\.update\(([0-9]{1,9})\)", label, re.DOTALL)
    return (found[1], int(found[2]) + 1) if found else (label, 0)


def stage_label(func: str, stage: int) -> str:
    return f"{func}.update({stage - 1})" if stage else func


def nearest(word: str, known: Iterable[str]) -> str:
    """Returns a question that offers the closest names, or an empty string if none is close."""
    matches = difflib.get_close_matches(word, list(known), 3, 0.6)
    return f"did you mean {' or '.join(matches)}?" if matches else ""


def usage(name: str) -> str:
    """Returns the forms in which a directive can be written."""
    if name == "specialize":
        return "specialize(out.extent(0) >= 16, radius == 2, ...); any other Expr belongs in the pipeline's own code"
    if name == "recompute":
        return "recompute(func, in_=reader)"

    def shown(part: str) -> str:
        word = _SHOWN.get(part.rstrip("?+"), part.rstrip("?+"))
        return {"?": f"[{word}]", "+": f"{word}, ..."}.get(part[-1], word)

    return " or ".join(f"{name}({', '.join(map(shown, form.split()))})" for form in SIGNATURES[name].split("|"))


@lru_cache(maxsize=4096)
def _kinds(name: str, args: tuple[Argument, ...]) -> tuple[str, ...]:
    if name not in SIGNATURES:
        hint = nearest(name, SIGNATURES) or "docs/language.md lists them"
        raise ScheduleError(f"there is no directive {name!r}; {hint}")
    forms = _forms(name, len(args))
    fitting = [form for form in forms if all(map(_fits, form, args))]
    if fitting:
        return max(fitting, key=lambda form: sum(kind in ENUMS for kind in form))
    members = [f"; {kind} is one of {', '.join(ENUMS[kind][1])}" for kind in ENUMS if any(kind in f for f in forms)]
    raise ScheduleError(f"{name} cannot take these arguments; write {usage(name)}{''.join(members)}")


def _forms(name: str, count: int) -> list[tuple[str, ...]]:
    forms = []
    for parts in map(str.split, SIGNATURES[name].split("|")):
        repeats = {"?": (0, 1), "+": (max(1, count - len(parts) + 1),)}
        for times in product(*(repeats.get(part[-1], (1,)) for part in parts)):
            forms.append(tuple(part.rstrip("?+") for part, n in zip(parts, times, strict=True) for _ in range(n)))
    return [form for form in forms if len(form) == count]


def _fits(kind: str, arg: Argument) -> bool:
    if kind in ENUMS:
        return arg in ENUMS[kind][1]
    if isinstance(arg, Formula):
        return (kind, arg.op) in (("factor", "min"), ("modulus", IF_ZERO)) or (
            kind == "condition" and arg.op in (*COMPARISONS, MULTIPLE)
        )
    return (
        isinstance(arg, int)
        if kind in ("int", "factor", "modulus")
        else kind != "condition" and isinstance(arg, str) and arg != ""
    )
