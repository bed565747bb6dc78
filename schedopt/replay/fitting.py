"""Fits a schedule to a pipeline: what can be applied, and why the rest cannot.

Each directive is tried on a copy, placements and orders are checked on the result, and then Halide lowers it.
What fails is taken out and the checks run again, so that one pass finds every mismatch.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from schedopt.bridge.scheduling.apply import scheduled
from schedopt.bridge.scheduling.rehearse import rehearse
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.errors import ScheduleError
from schedopt.ir.graph import INLINE
from schedopt.replay.lowering_check import Cause, Fault, LoweringCheck
from schedopt.replay.order_rules import Orders
from schedopt.replay.placement_rules import check_placements
from schedopt.schedule.directives import MAKERS, ORDERING, Directive
from schedopt.schedule.mismatch import Mismatch
from schedopt.schedule.names import Labels, aliases, label_funcs
from schedopt.schedule.recompute import ExpandedRecomputes, parted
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


@dataclass(frozen=True)
class Replay:
    """What a schedule did to a pipeline."""

    applied: tuple[Directive, ...]
    skipped: tuple[Mismatch, ...]

    def __str__(self) -> str:
        passed_over = "".join(f"\n  skipped {item}" for item in self.skipped)
        return f"{len(self.applied)} directives applied{passed_over}"


class _FittedSchedule(NamedTuple):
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
    """Returns the directives that fit, lowered to Halide's own and to orderings, and the mismatches of the rest.

    With `strict`, any mismatch raises a ScheduleError instead. With `partial`, a search is to finish the schedule: a
    Func that the directives need stored is put at root, and a pipeline with no schedule of its own is not lowered.
    """
    written = spelled_out(directives)
    fit = _fitted(snapshot, *_expanded(snapshot, _with_roots(snapshot, written) if partial else written))
    if fit.directives and (snapshot.graph.is_scheduled or not partial):
        check = LoweringCheck(snapshot, target)
        while fault := check.fault(fit.directives):
            fit = _without_culprit(snapshot, fit, fault, check)
    skipped = tuple(sorted(dict.fromkeys(fit.skipped), key=lambda item: item.line))
    if strict and skipped:
        count = f"{len(skipped)} mismatches" if len(skipped) > 1 else "a mismatch"
        found = "".join(f"\n  {item}" for item in skipped)
        raise ScheduleError(f"the schedule does not fit the pipeline, which is left as it was; {count}:{found}")
    told = (
        replace(item, reason=item.reason + "; it is computed at root instead" * item.moves_to_root) for item in skipped
    )
    return Replay(tuple(fit.labels.defined(fit.directives)), tuple(told))


def _with_roots(snapshot: Snapshot, directives: list[Directive]) -> list[Directive]:
    """Returns the directives, after a compute_root for each inlined Func that they schedule and do not place."""
    graph, labels = snapshot.graph, label_funcs(snapshot.graph).of
    full = aliases(set(labels.values()))
    inlined = {label for name, label in labels.items() if graph.compute_level(name) == INLINE}
    inlined -= {full.get(item.func) for item in directives if item.name in _PLACING}
    lines = {
        full.get(label, label): item.line
        for item in reversed(directives)
        if item.name not in ("in_", "clone_in", "after_unwrapped", "just_before")
        for label in item.funcs()[: 1 if item.name == "prefetch" else None]
    }
    return [
        *(Directive(label, "compute_root", line=lines[label]) for label in sorted(inlined & lines.keys())),
        *directives,
    ]


def _expanded(snapshot: Snapshot, directives: list[Directive]) -> tuple[list[Directive], list[Mismatch]]:
    """Returns the directives with each recompute lowered, and the mismatches of those that cannot be."""
    parts = parted(directives)
    if not parts.recomputes:
        return directives, []
    trial = rehearse(snapshot, parts.before, [])
    parts = parts._replace(recomputes=_in_full(parts.recomputes, trial.labels))
    expansion = ExpandedRecomputes(parts, trial.snapshot.graph, trial.labels)
    return expansion.directives, expansion.mismatches


def _in_full(directives: Sequence[Directive], labels: Labels) -> list[Directive]:
    full = aliases(set(labels.of.values())) | labels.synonyms
    return [relabelled(item, lambda label: full.get(label, label)) for item in directives]


def _fitted(snapshot: Snapshot, directives: Sequence[Directive], lost: Sequence[Mismatch]) -> _FittedSchedule:
    """Takes out the directives that break a rule which can be checked without lowering, until none does."""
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
            return _FittedSchedule([*rest, *checked.kept], [*skipped, *checked.mismatches], trial.labels)


def _without(
    directives: Sequence[Directive], found: Sequence[Mismatch], known: set[str]
) -> tuple[list[Directive], list[Mismatch]]:
    """Returns the directives that are left once those in `found` are taken out, and all that were taken out.

    A Func that loses its loop level is still stored, at root, since inlining it could multiply the work.
    """
    gone = {id(item.directive) for item in found}
    homeless = {item.directive.func: item for item in found if item.directive.name == "compute_at"}
    homeless = {label: item for label, item in homeless.items() if label in known}
    skipped = [replace(item, moves_to_root=True) if item in homeless.values() else item for item in found]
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


def _without_culprit(snapshot: Snapshot, fit: _FittedSchedule, fault: Fault, check: LoweringCheck) -> _FittedSchedule:
    """Returns the schedule without the first group of suspect directives whose removal changes the fault."""
    known = set(fit.labels.of.values())
    for suspects in _suspects(fit, fault):
        rest, passed_over = _without(fit.directives, [Mismatch(item, fault.message) for item in suspects], known)
        trial = _fitted(snapshot, rest, [*fit.skipped, *passed_over])
        if check.fault(trial.directives) != fault:
            return trial
    if own := check.fault([]):
        raise ScheduleError(f"the pipeline cannot be compiled, with this schedule or without it: {own.message}")
    everything = [Mismatch(item, fault.message) for item in fit.directives]
    return _FittedSchedule([], [*fit.skipped, *everything], scheduled(snapshot, [])[1])


def _suspects(fit: _FittedSchedule, fault: Fault) -> Iterator[list[Directive]]:
    """Yields single directives on the Funcs that are involved, the latest first, and then all of one Func's."""
    rank = {label: index for index, label in enumerate(fault.funcs)}
    named = [item for item in fit.directives[::-1] if rank.keys() & item.funcs()] or fit.directives[::-1]
    named.sort(key=lambda item: (item.name == "compute_root", rank.get(item.func, len(rank)), item.name in MAKERS))
    if fault.cause == Cause.UNREAD:
        yield from ([item] for item in named if item.name == "clone_in")
    if fault.cause != Cause.REFUSED:
        named = [item for item in fit.directives[::-1] if item.name in ORDERING]
        yield from ([item] for item in named[:_MAX_SUSPECTS])
        yield named
    yield from ([item] for item in named[:_MAX_SUSPECTS])
    for label in list(dict.fromkeys(item.func for item in named))[:_MAX_SUSPECTS]:
        yield [item for item in fit.directives if item.func == label and item.name not in _PLACING]
