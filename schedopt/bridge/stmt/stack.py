"""Works out where Halide's code generator puts stack buffers, which the lowered statement does not show.

The pipeline and each of its parallel tasks is one function. A buffer whose size is constant and small lies in that
function's frame. It takes the place of a freed buffer if one has its type and is large enough, and otherwise the frame
grows. A place in the frame is held from its first use until the function returns. The exception is a buffer no
larger than a vector, such as the accumulator of a sum, which ends up in a register and counts only while it is live.

A buffer that is stored in MemoryType.Stack but is large, or of a size known only at run time, gets a pseudostack slot.
It takes over a freed slot of its type if there is one. A slot only grows, and is released when the function returns.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import count

from schedopt.bridge.stmt.nodes import Allocate, Block, Free

STACK_LIMIT = 16384  # the most bytes that Halide puts on the stack for one buffer
_REGISTER_BYTES = 64


@dataclass
class _Function:
    block: Block
    slots: Iterator[int]
    live: dict[str, tuple[Allocate, int]] = field(default_factory=dict)  # with the bytes of its place in the frame
    freed: list[tuple[Allocate, int]] = field(default_factory=list)

    def allocate(self, node: Allocate) -> None:
        size = node.constant_bytes or 0
        node.is_in_frame = size > 0 and node.memory != "Heap" and (size <= STACK_LIMIT or node.memory == "Register")
        node.is_in_register = node.is_in_frame and size <= _REGISTER_BYTES
        if node.is_in_register or (not node.is_in_frame and node.memory != "Stack"):
            return
        room = size * node.is_in_frame
        for place in self.freed:
            if (place[0].type, place[0].is_in_frame) == (node.type, node.is_in_frame) and place[1] >= room:
                self.freed.remove(place)
                node.pseudostack_slot, room = place[0].pseudostack_slot, place[1]
                break
        else:
            node.pseudostack_slot = None if node.is_in_frame else next(self.slots)
            self.block.frame_bytes += room
        node.frame_in_use = self.block.frame_bytes
        self.live[node.name] = (node, room)

    def visit(self, block: Block) -> None:
        for node in (*block.body, block.otherwise):
            if type(node) is Allocate and not node.is_unused:
                self.allocate(node)
                block.has_pseudostack |= node.pseudostack_slot is not None
            elif type(node) is Free and node.name in self.live:
                self.freed.append(self.live.pop(node.name))
            elif type(node) is Block and node.has_events and not node.is_on_device:
                (_Function(node, self.slots) if node.is_task else self).visit(node)
                block.has_pseudostack |= node.has_pseudostack and not node.is_task
                node.frame_in_use = self.block.frame_bytes


def lay_out_stack(root: Block) -> None:
    """Marks each allocation with its place, and each function with the size of its frame."""
    _Function(root, count()).visit(root)


def slot_bytes(sizes: Collection[int], pointer_bytes: int) -> tuple[int, int]:
    """The most heap and stack that a pseudostack slot holds after requests of these sizes, in any order.

    Each larger request takes new room on the stack, until the requests add up to more than STACK_LIMIT. From then on
    the slot is one block of the heap. Halide 21 reserves a pointer, and not a byte, for each byte on the stack.
    """
    on_stack = min(STACK_LIMIT, sum(size for size in sizes if size <= STACK_LIMIT))
    return max(sizes) if sum(sizes) > STACK_LIMIT else 0, on_stack * pointer_bytes
