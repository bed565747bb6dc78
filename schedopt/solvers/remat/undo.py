"""Takes repetitions back, by holding the earlier copy of a buffer in place of computing it again."""

from itertools import pairwise

from schedopt.solvers.remat.timeline import Flow, Rerun, Timeline


def undos(flow: Flow, plan: Rerun, count: int) -> list[Rerun]:
    """Returns up to `count` plans that each have one repetition less.

    It picks the repetitions whose removal seems to raise the peak least for the work that it saves.
    """
    timeline = Timeline(flow, plan)
    ranked = []
    for step, runs in enumerate(timeline.runs):
        for earlier, position in pairwise(runs):
            # The earlier copy must now last until here.
            end = min((timeline.life(buffer, position)[1] for buffer in flow.writes[step]), default=earlier)
            size = sum(flow.size[buffer] for buffer in flow.writes[step])
            rise = max(0, max(plan.profile[end + 1 : position], default=0) + size - plan.peak)
            ranked.append((rise / (flow.cost[step] or 1e-9), -flow.cost[step], position))
            flow.work += 5 + (position - end) / 20
    return [flow.plan(plan.order[:at] + plan.order[at + 1 :]) for _, _, at in sorted(ranked)[:count]]


def without_needless(flow: Flow, plan: Rerun, count: int, stop: float) -> Rerun:
    """Takes repetitions back for as long as the peak does not rise.

    It tries `count` of them in each round, and gives up when `flow.work` reaches `stop`.
    """
    while flow.work < stop and (cheaper := [other for other in undos(flow, plan, count) if other.peak <= plan.peak]):
        plan = min(cheaper, key=lambda other: other.price)
    return plan
