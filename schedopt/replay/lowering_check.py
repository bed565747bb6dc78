"""Has Halide lower a scheduled copy, and says what is wrong with the result."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

import networkx as nx

from schedopt.bridge.environment import is_gpu, target_name
from schedopt.bridge.scheduling.apply import scheduled
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.bridge.stmt.lowered import Lowered
from schedopt.errors import PipelineError, SchedoptWarning
from schedopt.ir.case import contains
from schedopt.ir.graph import INLINE, ROOT, Graph, depth_first
from schedopt.replay.order_rules import dependencies
from schedopt.schedule.directives import ORDERING, Directive
from schedopt.schedule.names import Labels, base_name
from schedopt.sizing.cases import CaseMaker
from schedopt.sizing.sizes import Asked

_MAX_MESSAGE = 600
_WIDEST_GPU = "-cuda-cuda_capability_50"  # its kernels have every type
_ANY_GPU = f"{_WIDEST_GPU}-opencl-metal-vulkan"


class Cause(Enum):
    CYCLE = auto()  # the order asked for cannot hold
    UNREAD = auto()  # a stored Func is ordered, but all its readers have a clone
    WARM_UP = auto()  # the order makes a sliding window read more of an input
    REFUSED = auto()  # Halide does not lower it


@dataclass(frozen=True)
class Fault:
    """Why a schedule fails as a whole. Two faults are equal if the same thing is wrong, however it is worded."""

    cause: Cause
    message: str = field(compare=False)
    funcs: tuple[str, ...] = field(compare=False)  # the labels of those involved, the likeliest culprit first
    identity: object = None  # what tells it from other faults with the same cause


class LoweringCheck:
    """Finds the fault in each set of directives for one pipeline, and remembers it."""

    def __init__(self, snapshot: Snapshot, target: str | None = None) -> None:
        self._snapshot, self._target = snapshot, target_name(target)
        self._faults: dict[tuple[Directive, ...], Fault | None] = {}

    def fault(self, directives: Sequence[Directive]) -> Fault | None:
        key = tuple(directives)
        if key not in self._faults:
            self._faults[key] = self._fault(key)
        return self._faults[key]

    def _fault(self, directives: Sequence[Directive]) -> Fault | None:
        result, labels = scheduled(self._snapshot, directives)
        precedes = dependencies(result.graph)[0]
        precedes.remove_edges_from(list(nx.selfloop_edges(precedes)))  # Halide has its own words for these
        if not nx.is_directed_acyclic_graph(precedes):
            cycle = tuple(labels.of.get(name, name) for name, _ in nx.find_cycle(precedes))
            message = f"it makes a cycle of {', '.join(cycle)}; name the reader that runs first before the others"
            return Fault(Cause.CYCLE, message, cycle, cycle)
        for label in (labels.of.get(name, name) for name in _stored_but_unread(result.graph)):
            way_out = f"to compute it late, write {label}.just_before(reader) instead"
            return Fault(Cause.UNREAD, f"with it, nothing would read {label} itself; {way_out}", (label,), label)
        try:
            lowered = self._lowered(result)
            rest = [item for item in directives if item.name not in ORDERING]
            if len(rest) < len(directives) and _orders_beside_a_window(result.graph):
                return self._warm_up(lowered, self._lowered(scheduled(self._snapshot, rest)[0]))
        except PipelineError as error:
            return _refusal(str(error), labels)
        return None

    def _lowered(self, snapshot: Snapshot) -> Lowered:
        """Lowers for the target, adding a GPU if the schedule needs one. Lowering works with no GPU present."""
        loops = (loop for func in snapshot.graph.funcs.values() for stage in func.stages for loop in stage.loops)
        if is_gpu(self._target) or not any(loop.kind.startswith("gpu") for loop in loops):
            return Lowered(snapshot, self._target)
        try:
            return Lowered(snapshot, self._target + _WIDEST_GPU)
        except PipelineError as error:
            if "no compatible target feature" not in str(error):
                raise
        return Lowered(snapshot, self._target + _ANY_GPU)

    def _warm_up(self, ordered: Lowered, unordered: Lowered) -> Fault | None:
        with warnings.catch_warnings(action="ignore", category=SchedoptWarning):
            case = CaseMaker(unordered.graph, self._snapshot.hints()).make(Asked(), 1, unordered.required)
        before, after = unordered.required(case), ordered.required(case)
        grown = [base_name(name) for name in before if name in after and not contains(before[name], after[name])]
        if not grown:
            return None
        message = (
            "this order would run a Func in the warm-up of a sliding window, which needs a larger region of "
            f"{', '.join(grown)}; put the sliding Func first"
        )
        return Fault(Cause.WARM_UP, message, (), tuple(grown))


def _stored_but_unread(graph: Graph) -> list[str]:
    """Returns the stored Funcs that only an ordering edge leads to. Halide would crash on them."""
    reached = depth_first(graph.outputs, lambda name: graph.funcs[name].reads + graph.funcs[name].after)
    unread = [graph.funcs[name] for name in reached if name not in graph.consumers]
    return [func.name for func in unread if func.compute != INLINE or len(func.stages) != 1]


def _orders_beside_a_window(graph: Graph) -> bool:
    funcs = [graph.funcs[name] for name in graph.order]
    slides = any(func.store not in (INLINE, func.compute) for func in funcs)
    return slides and any(func.after and graph.compute_level(func.name) != ROOT for func in funcs)


def _refusal(message: str, labels: Labels) -> Fault:
    """Returns Halide's refusal with labels in place of its names. The Funcs that it names are the suspects."""
    names = "|".join(map(re.escape, sorted(labels.of, key=len, reverse=True)))
    pattern = re.compile(rf"(?<![\w$])(?:{names})(?![\w$])")
    funcs = tuple(dict.fromkeys(labels.of[name] for name in pattern.findall(message)))
    message = " ".join(pattern.sub(lambda found: labels.of[found[0]], message).split())
    message = message if len(message) <= _MAX_MESSAGE else message[:_MAX_MESSAGE] + " ..."
    # Halide's counters and its list of legal locations change when any directive is taken out, guilty or not.
    return Fault(Cause.REFUSED, message, funcs, re.sub(r"[0-9]+", "", message.partition("Legal locations")[0]))
