"""The rules of the search. Each file has one kind of change, and the lists here say when each is tried."""

from schedopt.moves.place.rules import (
    change_one_func,
    fuse_into_reduction,
    fuse_large_buffers,
    inline_chain,
    inline_pointwise,
    inline_reduction,
    narrow_blocks,
    nest_producers,
    pair_channels,
    store_consumer,
    turn_layouts,
)

OPENING = inline_pointwise.RULE
STEP = change_one_func.RULE  # This follows every other rule, for as long as it helps.
FOR_SPEED = (
    inline_reduction.RULE,
    inline_chain.RULE,
    fuse_large_buffers.RULE,
    store_consumer.RULE,
    turn_layouts.RULE,
    pair_channels.RULE,
    nest_producers.WHOLE_GROUP,
)
# These are tried each time that memory gets dearer.
FOR_MEMORY = (
    fuse_large_buffers.RULE,
    fuse_into_reduction.RULE,
    nest_producers.WHOLE_GROUP,
    nest_producers.INTO_ITS_READER,
    narrow_blocks.RULE,
)
ALL = tuple(dict.fromkeys((STEP, narrow_blocks.RULE, *FOR_SPEED, *FOR_MEMORY, nest_producers.ONE_HOST)))
