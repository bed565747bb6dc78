"""The cases for which a stage gets code of its own.

One is the case that it was planned for. If strides are free, planar and packed images each get one. If the schedule
takes the place of an author's, so do the cases that the author specialized for.
"""

from collections.abc import Collection

from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.strides import Condition
from schedopt.cost.stage import Definition, InnerLoops, StageCost
from schedopt.moves.place.cpu.channels import CHANNEL, PIXEL, can_join, channel_count, has_free_layout


def specializations(
    facts: PipelineFacts, stage: Definition, cost: StageCost
) -> dict[tuple[Condition, ...], InnerLoops]:
    """Returns the loops for each list of conditions, in the order of their tests. An empty list comes last."""
    if not facts.may_unroll(stage.name, stage.inlined):
        return {(): cost.loops}
    paths = {cost.conditions: cost.loops}
    if cost.conditions and cost.undivided:
        paths[cost.undivided] = cost.loops
    for is_packed, conditions in _other_layouts(facts, cost.conditions).items():
        joins = is_packed and can_join(facts, stage, cost.body, cost.loops, if_packed=True)
        paths[conditions] = cost.loops._replace(joins_channels=joins)
    used, authors = {stage.name, *(term.name for term in cost.body.terms if term.op in ("param", "image"))}, {}
    for path in facts.fast_paths:
        asked = {each for each in path if each.name in used}
        # A layout that has a path of its own needs no other.
        if not any(asked <= known for known in paths):
            decided = {each[:2] for each in asked}
            kept = {each for each in cost.conditions if each[:2] not in decided}
            authors[frozenset(asked | kept)] = cost.loops._replace(joins_channels=False)
    return {tuple(sorted(conditions)): loops for conditions, loops in (authors | paths).items()}


def _other_layouts(facts: PipelineFacts, planned: Collection[Condition]) -> dict[bool, frozenset[Condition]]:
    """Returns the conditions for planar images and, under True, for packed ones. Either is left out if planned."""
    free = {each.name for each in planned if each.field == "stride" and has_free_layout(facts, each.name)}
    kept = {each for each in planned if each.field != "stride" or each.name not in free}
    planar = kept | {Condition(name, "stride", PIXEL, 1) for name in free}
    packed = kept | {Condition(name, "stride", PIXEL, channel_count(facts, name)) for name in free}
    packed |= {each._replace(value=1) for name in free for each in facts.unless_fixed(name, "stride", CHANNEL)}
    layouts = {False: planar, True: packed}
    return {is_packed: frozenset(each) for is_packed, each in layouts.items() if free and not set(planned) <= each}
