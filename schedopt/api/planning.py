"""Turns the result of a competition into a Plan, or into the error for a missed limit."""

from schedopt.api.plan import Plan
from schedopt.driver.competition import Competition
from schedopt.errors import MemoryLimitError
from schedopt.ir.gpu import VULKAN_SETTING, gpu_api
from schedopt.moves.attempt import Attempt
from schedopt.report.account import live_at_peak
from schedopt.units import format_bytes


def winner_of(competition: Competition) -> Attempt:
    """Returns the best attempt. Raises MemoryLimitError if it misses the limit."""
    best = competition.best()
    if competition.limit is not None and not competition.fits(best):
        raise _missed(competition, plan_of(competition, best), competition.limit)
    return best


def plan_of(competition: Competition, attempt: Attempt) -> Plan:
    notes = attempt.notes
    if competition.baseline is not competition.problem.given:
        notes = ('the pipeline had no schedule, so "before" is with every Func stored whole', *notes)
    if gpu_api(competition.problem.target) == "vulkan":
        notes = (*notes, f"run it with {'='.join(VULKAN_SETTING)}, or Halide may lose the end of a buffer")
    return Plan(
        competition.baseline, attempt.result, reasons=attempt.reasons, notes=notes, memory_limit=competition.limit
    )


def _missed(competition: Competition, plan: Plan, limit: int) -> MemoryLimitError:
    wanted, smallest = format_bytes(limit), format_bytes(plan.after.peak_bytes)
    if wanted == smallest:
        wanted, smallest = f"{limit:,} B", f"{plan.after.peak_bytes:,} B"
    if competition.allowed <= {"order"} and plan.lower_bound > limit:
        verdict = f"a peak of {wanted} is impossible by reordering alone"
    else:
        verdict = f"no plan was found with a peak of at most {wanted}"
    others = sorted({"recompute", "place"} - competition.allowed)
    way_out = f"allow the move {' or '.join(others)}" if others else "use fewer threads or a smaller size"
    if not others and competition.problem.is_author_scheduled:
        way_out = "leave the pipeline unscheduled (--unscheduled), so that its loops can be chosen too"
    return MemoryLimitError(
        f"{verdict}: the smallest takes a predicted {smallest}, with {live_at_peak(plan.after)} live at its peak; "
        f"raise the limit, or {way_out}",
        plan,
    )
