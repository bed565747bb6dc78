"""Finds the Params and loops that a statement's memory depends on, and the threads that it needs."""

from schedopt.bridge.stmt.nodes import Allocate, Block, Call, Let, Store
from schedopt.bridge.stmt.printed_expr import NAME


def find_size_sources(root: Block) -> set[str]:
    """Returns the names from outside that may change the memory, and marks the loops whose Vars may.

    The walk goes backwards. It starts from each allocation's extents, adds the conditions and loop bounds around it,
    and replaces the name of each let that it meets by the names in that let's value.
    """
    needed: set[str] = set()

    def visit(block: Block) -> tuple[bool, int]:
        """Returns whether the block's memory may vary, and the depth of the loops in it that make it do so."""
        varies, depth = visit(block.otherwise) if block.otherwise else (False, 0)
        for node in reversed(block.body):
            if type(node) is Let:
                if node.name in needed:
                    needed.difference_update(() if node.shadows else (node.name,))
                    needed.update(NAME.findall(node.value))
            elif type(node) is Block:
                if node.has_events:
                    inner_varies, inner_depth = visit(node)
                    varies, depth = varies or inner_varies, max(depth, inner_depth)
            elif text := _sizing_text(node):
                needed.update(NAME.findall(text))
                varies = True
        varies = varies or block.frame_bytes > 0 or block.is_on_device
        if block.is_loop and block.name in needed:
            needed.remove(block.name)
            block.varying_depth = depth = depth + (not block.is_on_device)
        if varies:
            needed.update(NAME.findall(block.header))
        return varies, depth

    visit(root)
    return needed


def _sizing_text(node: object) -> str:
    if type(node) is Allocate and not node.is_in_frame:
        return f"{node.elements} {node.condition or ''} {node.new}"
    if type(node) is Call and node.concerns_memory:
        return node.text
    return node.value if type(node) is Store else ""


def threads_needed(block: Block) -> int:
    """An upper bound on the threads that Halide's pool starts so that async tasks cannot block each other.

    The pool grows to this size whatever HL_NUM_THREADS says, and its new threads then join every parallel loop. A task
    that waits on a semaphore needs a thread, the branches of a fork need theirs at once, and whatever starts a task
    that may wait needs one more.
    """
    inner = [threads_needed(child) for child in block.children() if child.has_tasks or child.is_task]
    most = sum(inner) if block.kind == "fork" else max(inner, default=0)
    return most + (block.kind == "acquire" or (most > 0 and block.kind in ("fork", "parallel")))
