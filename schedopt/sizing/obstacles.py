"""Finds what would stop a schedule from running as planned at a size, though Halide compiles it."""

import math
from collections.abc import Iterator, Sequence

from schedopt.errors import UsageError
from schedopt.ir.case import Case, extents, format_extents, is_32_bit
from schedopt.ir.gpu import gpu_api, limits_of
from schedopt.ir.graph import Graph
from schedopt.ir.trace import DEVICE, HOST, Trace
from schedopt.schedule.names import base_name
from schedopt.units import format_bytes

LARGEST_BUFFER = 2**31 - 1  # without large_buffers: the bytes of an intermediate, or the elements of an input or output
_MOST_CHANNELS = 4
_ADDRESSES_IN_32_BITS = 2**32


def size_obstacles(graph: Graph, case: Case, target: str) -> list[str]:
    """Why no schedule can run at this size, with the way out. The list is empty if nothing stands in the way."""
    found = []
    for name, box in {**case.inputs, **case.outputs}.items():
        reaches = [abs(stride) * extent for stride, extent in zip(case.strides_of(name), extents(box), strict=True)]
        elements = max([math.prod(extents(box)), *reaches])
        if elements > LARGEST_BUFFER and not _has_large_buffers(target):
            found.append(
                f"{base_name(name)}, at {format_extents(box)}, spans {elements:,} elements, and Halide allows "
                f"{LARGEST_BUFFER:,}; {_larger_target(target)}, or run it in tiles with schedopt.stream"
            )
    return found or list(_address_space(graph, case, 0, target))


def obstacles(graph: Graph, case: Case, trace: Trace, target: str) -> list[str]:
    """Why this schedule cannot run at this size, with the way out. The list is empty if nothing stands in the way."""
    return size_obstacles(graph, case, target) or [
        *_large_buffers(case, trace, target),
        *_address_space(graph, case, trace.peaks["host"], target),
        *_grids(case, trace, target),
    ]


def _large_buffers(case: Case, trace: Trace, target: str) -> Iterator[str]:
    for name, allocation in trace.allocations((*HOST, *DEVICE)).items():
        size = allocation.bytes // allocation.copies
        if size > LARGEST_BUFFER and not _has_large_buffers(target):
            yield (
                f"at {case}, {base_name(name)} takes {format_bytes(size)}, and Halide allows a buffer under 2 GiB; "
                f"{_larger_target(target)}, or set a memory_limit so that it is computed in parts"
            )


def _address_space(graph: Graph, case: Case, scratch: int, target: str) -> Iterator[str]:
    total = scratch + sum(math.prod(extents(box)) * graph.inputs[name].type.size for name, box in case.inputs.items())
    total += sum(math.prod(extents(box)) * graph.funcs[name].point_bytes for name, box in case.outputs.items())
    if is_32_bit(target) and total >= _ADDRESSES_IN_32_BITS:
        way_out = "set a memory_limit" if scratch else "run it in tiles with schedopt.stream"
        yield (
            f"at {case}, the inputs, outputs and other buffers take {format_bytes(total)} together, and a 32-bit "
            f"target can address 4 GiB; use a 64-bit target, or {way_out}"
        )


def _grids(case: Case, trace: Trace, target: str) -> Iterator[str]:
    for kernel in trace.gpu.kernels if trace.gpu else ():
        for axis, blocks, allowed in zip("xyz", kernel.grid, limits_of(target).grid, strict=True):
            if blocks > allowed:
                yield (
                    f"at {case}, the kernel of {base_name(kernel.func)} has {blocks:,} blocks along {axis}, and "
                    f"{gpu_api(target)} allows {allowed:,}; give each block more to do, or keep a serial loop outside"
                )


def _has_large_buffers(target: str) -> bool:
    return "large_buffers" in target.split("-") and not is_32_bit(target)


def _larger_target(target: str) -> str:
    return "use a 64-bit target with large_buffers" if is_32_bit(target) else "add large_buffers to the target"


def check_axes(planned: Sequence[Case], call: Case) -> None:
    """Raises UsageError if a buffer has its channels on another axis than every planned case has."""
    for name, box in {**call.inputs, **call.outputs}.items():
        wanted = [{**case.inputs, **case.outputs}.get(name, box) for case in planned]
        moves = [_moved_channels(extents(each), extents(box)) for each in wanted]
        if all(moves) and moves[0]:
            source, destination = (len(box) - 1 - dim for dim in moves[0])
            raise UsageError(
                f"{base_name(name)} has shape {extents(box)[::-1]}, but the plan is for {extents(wanted[0])[::-1]}: "
                "Halide's dimensions are NumPy's axes in reverse. Pass "
                f"np.ascontiguousarray(np.moveaxis(array, {source}, {destination})), or plan for that layout"
            )


def _moved_channels(planned: Sequence[int], given: Sequence[int]) -> tuple[int, int] | None:
    """Returns the dimension that has the channels, and the one that should."""
    pairs = list(zip(planned, given, strict=False))
    for home in (dim for dim, (wanted, found) in enumerate(pairs) if wanted <= _MOST_CHANNELS < found):
        for dim, (wanted, found) in enumerate(pairs):
            if wanted > _MOST_CHANNELS and (found == planned[home] or {found, planned[home]} == {3, 4}):
                return dim, home
    return None
