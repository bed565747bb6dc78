"""Loops for images whose few channels may lie side by side in memory.

If a stage keeps the channels of packed pixels apart, a vector can hold whole pixels, and nothing is shuffled:

    for x:
        vectorized x_in, c:     out[3 * (x + x_in) + c] = in[3 * (x + x_in) + c] + ...
"""

from schedopt.analysis.bodies import Body
from schedopt.analysis.facts import MOST_CHANNELS, PipelineFacts
from schedopt.analysis.strides import stride
from schedopt.cost.operations import clamped_loads
from schedopt.cost.stage import Definition, InnerLoops

PIXEL, CHANNEL = 0, 2  # the dimensions, as Halide's buffers of images have them


def channel_count(facts: PipelineFacts, name: str) -> int:
    """Returns the channels of an input or output that looks like a colour image, or else 0."""
    box = facts.boxes.get(name, ())
    is_image = len(box) > CHANNEL and 1 < box[CHANNEL][1] <= MOST_CHANNELS < box[PIXEL][1]
    return box[CHANNEL][1] if is_image else 0


def has_free_layout(facts: PipelineFacts, name: str) -> bool:
    return bool(channel_count(facts, name) and facts.unless_fixed(name, "stride", PIXEL))


def can_join(
    facts: PipelineFacts, stage: Definition, body: Body, loops: InnerLoops, *, if_packed: bool = False
) -> bool:
    """Returns whether the channels can join the vectors. With `if_packed`, a free layout counts as a packed one."""
    func, count = facts.graph.funcs[stage.name], channel_count(facts, stage.name)
    if not count or stage.number or loops.vector != func.args[PIXEL] or clamped_loads(body, loops.vector):
        return False
    if loops.unrolled != ((func.args[CHANNEL], count, facts.boxes[stage.name][CHANNEL][0]),):
        return False

    def is_packed(name: str) -> bool:
        is_planned = name in facts.strides and facts.strides[name][: CHANNEL + 1 : CHANNEL] == (count, 1)
        return channel_count(facts, name) == count and (is_planned or (if_packed and has_free_layout(facts, name)))

    moving = [load for load in body.loads if not load.vars.isdisjoint(loops.block)]
    uses_place = any(
        arg.op == "var" and arg.name == func.args[CHANNEL]
        for term in body.terms
        for arg in term.args
        if term not in moving
    )
    return (
        is_packed(stage.name)
        and not uses_place
        and not body.outer_reductions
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
