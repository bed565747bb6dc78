"""Loops for images whose few channels may lie side by side in memory.

If a stage keeps the channels of packed pixels apart, a vector can hold whole pixels, and nothing is shuffled:

    for x:
        vectorized x_in, c:     out[3 * (x + x_in) + c] = in[3 * (x + x_in) + c] + ...

A pipeline that leaves its strides free gets one fast path for planar images, and one for packed ones.
"""

from collections.abc import Collection

from schedopt.analysis.bodies import Body
from schedopt.analysis.facts import MOST_CHANNELS, PipelineFacts
from schedopt.analysis.strides import Condition, stride
from schedopt.cost.operations import clamped_loads
from schedopt.cost.stage import Definition, InnerLoops

_PIXEL, _CHANNEL = 0, 2  # the dimensions, as Halide's buffers of images have them


def channel_count(facts: PipelineFacts, name: str) -> int:
    """Returns the channels of an input or output that looks like a colour image, or else 0."""
    box = facts.boxes.get(name, ())
    is_image = len(box) > _CHANNEL and 1 < box[_CHANNEL][1] <= MOST_CHANNELS < box[_PIXEL][1]
    return box[_CHANNEL][1] if is_image else 0


def has_free_layout(facts: PipelineFacts, name: str) -> bool:
    return bool(channel_count(facts, name) and facts.unless_fixed(name, "stride", _PIXEL))


def other_layouts(facts: PipelineFacts, planned: Collection[Condition]) -> dict[bool, list[Condition]]:
    """Returns the conditions for planar images and, under True, for packed ones. Either is left out if planned."""
    free = {each.name for each in planned if each.field == "stride" and has_free_layout(facts, each.name)}
    kept = {each for each in planned if each.field != "stride" or each.name not in free}
    planar = kept | {Condition(name, "stride", _PIXEL, 1) for name in free}
    packed = kept | {Condition(name, "stride", _PIXEL, channel_count(facts, name)) for name in free}
    packed |= {each._replace(value=1) for name in free for each in facts.unless_fixed(name, "stride", _CHANNEL)}
    layouts = {False: planar, True: packed}
    return {is_packed: sorted(each) for is_packed, each in layouts.items() if free and not set(planned) <= each}


def can_join(
    facts: PipelineFacts, stage: Definition, body: Body, loops: InnerLoops, *, if_packed: bool = False
) -> bool:
    """Returns whether the channels can join the vectors. With `if_packed`, a free layout counts as a packed one."""
    func, count = facts.graph.funcs[stage.name], channel_count(facts, stage.name)
    if not count or stage.number or loops.vector != func.args[_PIXEL] or clamped_loads(body, loops.vector):
        return False
    if loops.unrolled != ((func.args[_CHANNEL], count, facts.boxes[stage.name][_CHANNEL][0]),):
        return False

    def is_packed(name: str) -> bool:
        is_planned = name in facts.strides and facts.strides[name][: _CHANNEL + 1 : _CHANNEL] == (count, 1)
        return channel_count(facts, name) == count and (is_planned or (if_packed and has_free_layout(facts, name)))

    moving = [load for load in body.loads if not load.vars.isdisjoint(loops.block)]
    uses_place = any(
        arg.op == "var" and arg.name == func.args[_CHANNEL]
        for term in body.terms
        for arg in term.args
        if term not in moving
    )
    return (
        is_packed(stage.name)
        and not uses_place
        and not any(term.op == "reduce" for term in body.terms)
        and all(
            is_packed(load.name)
            and [[stride(index, var) for index in load.args[:3]] for var in loops.block] == [[1, 0, 0], [0, 0, 1]]
            for load in moving
        )
    )


def looked_up_channels(facts: PipelineFacts, name: str, body: Body) -> dict[str, dict[str, int]]:
    """Returns the short Vars that pass straight into a lookup, each with the dimension that it indexes in each table.

    With vectors along such a Var, one load fetches all the channels, where each would have needed a gather.
    """
    func, found = facts.graph.funcs[name], dict[str, dict[str, int]]()
    known = facts.fixed[name] | facts.fixed_by_channels[name]
    short = {var for var, n in zip(func.args, facts.whole_extents[name], strict=True) if 1 < n <= MOST_CHANNELS} & known
    for load in (load for load in body.loads if any(index.reads for index in load.args)):
        for dim, index in enumerate(load.args):
            if index.op == "var" and index.name in short and sum(index.name in each.vars for each in load.args) == 1:
                found.setdefault(index.name, {})[load.name] = dim
    return found
