"""The nodes of a lowered statement, as far as they concern memory and work."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from schedopt.bridge.stmt.evaluate import Scope
from schedopt.bridge.stmt.printed_expr import parse, unreadable
from schedopt.bridge.stmt.values import Unknown, Value, highest, maximum
from schedopt.errors import PipelineError

_LOOPS = {"for", "parallel", "gpu_block", "gpu_thread", "gpu_lane"}
_LARGEST_SIZE = 1 << 56  # sums of sizes up to this cannot overflow 64 bits
_CONSTANT = re.compile(r"[\d *+()]+")


def unknown_size(what: str, unknown: Unknown) -> PipelineError:
    return PipelineError(
        f"the size of {what} depends on {unknown}, which is not known before a run; "
        "bind the inputs, or bound() that Func"
    )


class Let(NamedTuple):
    name: str
    value: str
    shadows: bool  # whether the name is already in use


@dataclass(eq=False)
class Allocate:
    name: str
    type: str
    element_bytes: int
    elements: str
    memory: str
    condition: str | None
    new: str = ""  # the expression that supplies the memory, if not Halide's allocator
    is_memoized: bool = False
    # Where the compiler puts a buffer that is not an ordinary one on the heap; see stack.py.
    is_in_frame: bool = False
    is_in_register: bool = False
    frame_in_use: int = 0  # the bytes of the frame that have been used once this buffer is
    pseudostack_slot: int | None = None

    @cached_property
    def constant_bytes(self) -> int | None:
        return int(self.bytes_in(Scope())) if _CONSTANT.fullmatch(self.elements) else None

    @property
    def is_unused(self) -> bool:
        """Whether this is the host side of a buffer that lives only on a device."""
        return self.condition == "(uint1)0"

    def bytes_in(self, scope: Scope) -> Value:
        try:
            size = maximum(highest(scope.value(self.elements)), 0) * self.element_bytes
        except Unknown as unknown:
            raise unknown_size(self.name, unknown) from None
        if type(size) is int and size > _LARGEST_SIZE:
            raise PipelineError(
                f"{self.name} would take {size:.1e} bytes, more than any machine can address; use a smaller size"
            )
        return size


class Store(NamedTuple):
    """A store that tells the size of a GPU's shared memory. Other stores are not kept as nodes."""

    name: str
    position: str
    value: str


class Free(NamedTuple):
    name: str


class Call(NamedTuple):
    function: str
    text: str

    @property
    def concerns_memory(self) -> bool:
        return "device" in self.function or "_host" in self.function or "bounds_query" in self.text


@dataclass(eq=False)
class Block:
    """`kind` is produce, a loop (for, parallel, gpu_block, ...), if, fork, branch, acquire or plain."""

    kind: str
    name: str = ""
    header: str = ""  # a loop's "min, extent", or a condition
    body: list["Node"] = field(default_factory=list)
    otherwise: "Block | None" = None
    # What the block's own lines compute.
    operations: int = 0
    lanes: int = 1
    stores: list[tuple[str, str]] = field(default_factory=list)  # the buffer and the index of each
    # Facts about all that lies inside, so that walks can pass over what does not concern them.
    has_events: bool = False
    has_tasks: bool = False
    has_pseudostack: bool = False
    frame_bytes: int = 0  # the stack buffers of a block that is compiled to a function of its own
    frame_in_use: int = 0  # the bytes of the enclosing frame that have been used by the end of this block
    varying_depth: int = 0  # for a loop whose Var decides sizes, the depth of such loops from here inward

    @property
    def is_loop(self) -> bool:
        return self.kind in _LOOPS

    @property
    def is_on_device(self) -> bool:
        return self.kind.startswith("gpu_")

    @property
    def is_task(self) -> bool:
        """Whether the body is compiled to a function of its own, for the thread pool to call."""
        return self.kind in ("parallel", "branch", "acquire")

    def add(self, child: "Block", *, as_else: bool = False) -> None:
        if as_else:
            self.otherwise = child
        else:
            self.body.append(child)
        self.has_events |= child.has_events
        self.has_tasks |= child.has_tasks or child.is_task

    def children(self) -> Iterator["Block"]:
        yield from (node for node in self.body if type(node) is Block)
        if self.otherwise:
            yield self.otherwise

    def bounds_in(self, scope: Scope) -> tuple[Value, Value]:
        """A loop's first iteration and its extent."""
        trees = parse(self.header)
        if len(trees) != 2:
            raise unreadable(f"{self.kind} ({self.name}, {self.header})")
        return scope.evaluate(trees[0]), highest(scope.evaluate(trees[1]))


Node = Let | Allocate | Store | Free | Call | Block
