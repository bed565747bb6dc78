"""Has Halide lower a scheduled copy, and says what is wrong with the result."""

import re
import warnings
from collections.abc import Sequence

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

_CYCLE = "it makes a cycle"
_WARM_UP = "this order would run a Func in the warm-up of a sliding window"
_UNREAD = "with it, nothing would read"
_MAX_MESSAGE = 600
_WIDEST_GPU = "-cuda-cuda_capability_50"  # its kernels have every type
_ANY_GPU = f"{_WIDEST_GPU}-opencl-metal-vulkan"


class LoweringCheck:
    ORDER_FAULTS = (_CYCLE, _WARM_UP, _UNREAD)
    UNREAD = _UNREAD

    def __init__(self, snapshot: Snapshot, target: str | None = None) -> None:
        self._snapshot, self._target = snapshot, target_name(target)
        self._faults: dict[tuple[Directive, ...], str] = {}

    def fault(self, directives: Sequence[Directive]) -> str:
        """Empty if there is none."""
        key = tuple(directives)
        if key not in self._faults:
            self._faults[key] = self._fault(key)
        return self._faults[key]

    def _fault(self, directives: Sequence[Directive]) -> str:
        result, labels = scheduled(self._snapshot, directives)
        precedes = dependencies(result.graph)[0]
        precedes.remove_edges_from(list(nx.selfloop_edges(precedes)))  # Halide has its own words for these
        if not nx.is_directed_acyclic_graph(precedes):
            cycle = ", ".join(labels.of.get(name, name) for name, _ in nx.find_cycle(precedes))
            return f"{_CYCLE} of {cycle}; name the reader that runs first before the others"
        if unread := [labels.of.get(name, name) for name in _stored_but_unread(result.graph)]:
            return f"{_UNREAD} {unread[0]} itself; to compute it late, write {unread[0]}.just_before(reader) instead"
        try:
            lowered = self._lowered(result)
            rest = [item for item in directives if item.name not in ORDERING]
            if len(rest) < len(directives) and _orders_beside_a_window(result.graph):
                return self._warm_up(lowered, self._lowered(scheduled(self._snapshot, rest)[0]))
        except PipelineError as error:
            return _in_our_words(str(error), labels)
        return ""

    def _lowered(self, snapshot: Snapshot) -> Lowered:
        """A schedule does not say which GPU it is for, and lowering needs none to be present."""
        loops = (loop for func in snapshot.graph.funcs.values() for stage in func.stages for loop in stage.loops)
        if is_gpu(self._target) or not any(loop.kind.startswith("gpu") for loop in loops):
            return Lowered(snapshot, self._target)
        try:
            return Lowered(snapshot, self._target + _WIDEST_GPU)
        except PipelineError as error:
            if "no compatible target feature" not in str(error):
                raise
        return Lowered(snapshot, self._target + _ANY_GPU)

    def _warm_up(self, ordered: Lowered, unordered: Lowered) -> str:
        with warnings.catch_warnings(action="ignore", category=SchedoptWarning):
            case = CaseMaker(unordered.graph, self._snapshot.hints()).make(Asked(), 1, unordered.required)
        before, after = unordered.required(case), ordered.required(case)
        grown = [base_name(name) for name in before if name in after and not contains(before[name], after[name])]
        if not grown:
            return ""
        return f"{_WARM_UP}, which needs a larger region of {', '.join(grown)}; put the sliding Func first"


def _stored_but_unread(graph: Graph) -> list[str]:
    """Those that only an edge leads to, on which Halide would crash."""
    reached = depth_first(graph.outputs, lambda name: graph.funcs[name].reads + graph.funcs[name].after)
    unread = [graph.funcs[name] for name in reached if name not in graph.consumers]
    return [func.name for func in unread if func.compute != INLINE or len(func.stages) != 1]


def _orders_beside_a_window(graph: Graph) -> bool:
    funcs = [graph.funcs[name] for name in graph.order]
    slides = any(func.store not in (INLINE, func.compute) for func in funcs)
    return slides and any(func.after and graph.compute_level(func.name) != ROOT for func in funcs)


def _in_our_words(message: str, labels: Labels) -> str:
    names = "|".join(map(re.escape, sorted(labels.of, key=len, reverse=True)))
    message = re.sub(rf"(?<![\w$])({names})(?![\w$])", lambda found: labels.of[found[0]], message)
    message = " ".join(message.replace("rejects the pipeline or its schedule", "refuses it").split())
    return message if len(message) <= _MAX_MESSAGE else message[:_MAX_MESSAGE] + " ..."
