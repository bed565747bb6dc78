"""Fits a schedule to a pipeline: what can be applied, and why the rest cannot.

Each directive is tried on a copy, placements and orders are checked on the result, and then Halide lowers it.
What fails is taken out and the checks run again, so that one pass finds every mismatch.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from schedopt.bridge.scheduling.apply import scheduled
from schedopt.bridge.scheduling.rehearse import rehearse
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.errors import ScheduleError
from schedopt.ir.graph import INLINE
from schedopt.replay.lowering_check import LoweringCheck
from schedopt.replay.order_rules import Orders
from schedopt.replay.placement_rules import check_placements
from schedopt.schedule.directives import MAKERS, ORDERING, Directive
from schedopt.schedule.mismatch import Mismatch
from schedopt.schedule.names import Labels, aliases, label_funcs
from schedopt.schedule.recompute import Expansion, parted
from schedopt.schedule.spelling import relabelled, spelled_out

_PLACING = ("compute_at", "compute_root", "compute_inline")
# These hold only for the small region that a Func has inside another's loop.
_SIZED_BY_PLACE = (
    "store_at",
    "store_in",
    "hoist_storage",
    "fold_storage",
    "bound_storage",
    "bound_extent",
    "ring_buffer",
)
_MAX_SUSPECTS = 40
_AT_ROOT = "; it is computed at root instead"


@dataclass(frozen=True)
class Replay:
    """What a schedule did to a pipeline."""

    applied: tuple[Directive, ...]
    skipped: tuple[Mismatch, ...]

    def __str__(self) -> str:
        passed_over = "".join(f"\n  skipped {item}" for item in self.skipped)
        return f"{len(self.applied)} directives applied{passed_over}"


class _Fit(NamedTuple):
    directives: list[Directive]
    skipped: list[Mismatch]
    labels: Labels


def replayed(
    snapshot: Snapshot,
    directives: Sequence[Directive],
    *,
    strict: bool,
    partial: bool = False,
    target: str | None = None,
) -> Replay:
    """With `partial`, a Func that the directives need stored is stored, and an unscheduled pipeline is not lowered."""
    written = spelled_out(directives)
    fit = _fitted(snapshot, *_expanded(snapshot, _with_roots(snapshot, written) if partial else written))
    if fit.directives and (snapshot.graph.is_scheduled or not partial):
        check = LoweringCheck(snapshot, target)
        while fault := check.fault(fit.directives):
            fit = _without_culprit(snapshot, fit, fault, check)
    skipped = tuple(sorted(dict.fromkeys(fit.skipped), key=lambda item: item.line))
    if strict and skipped:
        count = f"{len(skipped)} mismatches" if len(skipped) > 1 else "a mismatch"
        found = "".join(f"\n  {replace(item, reason=item.reason.removesuffix(_AT_ROOT))}" for item in skipped)
        raise ScheduleError(f"the schedule does not fit the pipeline, which is left as it was; {count}:{found}")
    return Replay(tuple(fit.labels.defined(fit.directives)), skipped)


def _with_roots(snapshot: Snapshot, directives: list[Directive]) -> list[Directive]:
    graph, labels = snapshot.graph, label_funcs(snapshot.graph).of
    full = aliases(set(labels.values()))
    inlined = {label for name, label in labels.items() if graph.compute_level(name) == INLINE}
    inlined -= {full.get(item.func) for item in directives if item.name in _PLACING}
    lines = {
        full.get(label, label): item.line
        for item in reversed(directives)
        if item.name not in ("in_", "clone_in", "after_unwrapped", "just_before")
        for label in item.funcs()
    }
    return [
        *(Directive(label, "compute_root", line=lines[label]) for label in sorted(inlined & lines.keys())),
        *directives,
    ]


def _expanded(snapshot: Snapshot, directives: list[Directive]) -> tuple[list[Directive], list[Mismatch]]:
    parts = parted(directives)
    if not parts.recomputes:
        return directives, []
    trial = rehearse(snapshot, parts.before, [])
    parts = parts._replace(recomputes=_in_full(parts.recomputes, trial.labels))
    expansion = Expansion(parts, trial.snapshot.graph, trial.labels)
    return expansion.directives, expansion.mismatches


def _in_full(directives: Sequence[Directive], labels: Labels) -> list[Directive]:
    full = aliases(set(labels.of.values())) | labels.synonyms
    return [relabelled(item, lambda label: full.get(label, label)) for item in directives]


def _fitted(snapshot: Snapshot, directives: Sequence[Directive], lost: Sequence[Mismatch]) -> _Fit:
    skipped = list(lost)
    orders = [item for item in directives if item.name in ORDERING]
    rest = [item for item in directives if item.name not in ORDERING]
    while True:
        trial = rehearse(snapshot, rest, skipped)
        orders = _in_full(orders, trial.labels)
        graph, known = trial.snapshot.graph, set(trial.labels.of.values())
        found = trial.mismatches or check_placements(graph, trial.labels, trial.kept)
        rest, passed_over = _without(trial.kept, found, known)
        skipped += passed_over
        if not found:
            checked = Orders(graph, trial.labels, orders, skipped)
            return _Fit([*rest, *checked.kept], [*skipped, *checked.mismatches], trial.labels)


def _without(
    directives: Sequence[Directive], found: Sequence[Mismatch], known: set[str]
) -> tuple[list[Directive], list[Mismatch]]:
    """A Func that loses its loop level is still stored, at root: inlining it could multiply the work."""
    gone = {id(item.directive) for item in found}
    homeless = {item.directive.func: item for item in found if item.directive.name == "compute_at"}
    homeless = {label: item for label, item in homeless.items() if label in known}
    skipped = [replace(item, reason=item.reason + _AT_ROOT) if item in homeless.values() else item for item in found]
    kept = []
    for item in directives:
        if item.func in homeless and item.name in _SIZED_BY_PLACE and id(item) not in gone:
            skipped.append(Mismatch(item, f"it depends on line {homeless[item.func].line}, which places {item.func}"))
        elif id(item) not in gone:
            kept.append(item)
    for label, cause in homeless.items():
        made = max((index + 1 for index, item in enumerate(kept) if item.result == label), default=0)
        at = next((index for index in range(made, len(kept)) if kept[index].line >= cause.line), len(kept))
        kept.insert(at, Directive(label, "compute_root", line=cause.line))
    return kept, skipped


def _without_culprit(snapshot: Snapshot, fit: _Fit, fault: str, check: LoweringCheck) -> _Fit:
    """Halide's message has no line, so take out the suspects in turn until it changes."""
    known = set(fit.labels.of.values())
    for suspects in _suspects(fit, fault):
        rest, passed_over = _without(fit.directives, [Mismatch(item, fault) for item in suspects], known)
        trial = _fitted(snapshot, rest, [*fit.skipped, *passed_over])
        if _gist(check.fault(trial.directives)) != _gist(fault):
            return trial
    if own := check.fault([]):
        raise ScheduleError(f"the pipeline cannot be compiled, with this schedule or without it: {own}")
    everything = [Mismatch(item, fault) for item in fit.directives]
    return _Fit([], [*fit.skipped, *everything], scheduled(snapshot, [])[1])


def _suspects(fit: _Fit, fault: str) -> Iterator[list[Directive]]:
    """Single directives on the Funcs that the message names, the latest first; then all of a Func's."""

    def first_mention(label: str) -> int:
        found = re.search(rf"(?<![\w$]){re.escape(label)}(?!\w)", fault)
        return found.start() if found else len(fault)

    mentions = {label: first_mention(label) for label in fit.labels.of.values()}
    named = [
        item for item in fit.directives[::-1] if any(mentions.get(at, len(fault)) < len(fault) for at in item.funcs())
    ]
    named = named or fit.directives[::-1]
    named.sort(key=lambda item: (item.name == "compute_root", mentions.get(item.func, 0), item.name in MAKERS))
    if fault.startswith(LoweringCheck.UNREAD):
        yield from ([item] for item in named if item.name == "clone_in")
    if fault.startswith(LoweringCheck.ORDER_FAULTS):
        named = [item for item in fit.directives[::-1] if item.name in ORDERING]
        yield from ([item] for item in named[:_MAX_SUSPECTS])
        yield named
    yield from ([item] for item in named[:_MAX_SUSPECTS])
    for label in list(dict.fromkeys(item.func for item in named))[:_MAX_SUSPECTS]:
        yield [item for item in fit.directives if item.func == label and item.name not in _PLACING]


def _gist(fault: str) -> str:
    return re.sub(r"[0-9]+", "", fault.partition("; legal")[0].partition("Legal locations")[0])
