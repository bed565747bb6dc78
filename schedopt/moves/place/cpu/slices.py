"""Runs a whole pipeline one channel, or one image of a batch, at a time. Its whole buffers then hold only that much.

    for c in the output:
        allocate columns[width, height]       # compute_at(output, c), where it would have been compute_root
        parallel strip: columns[...] = ...
        parallel strip: output[..., c] = ...

This helps where tiles cannot, as between scans in two directions. The search plans one slice as if it were the whole.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

from schedopt.analysis.facts import PipelineFacts
from schedopt.ir.graph import depth_first
from schedopt.moves.place.backend import Written
from schedopt.schedule.directives import Directive

_MOST_SLICES = 64
_MOST_REPEATED = 1.25  # All the slices together may store this many times what the whole does.


def divides_into_slices(facts: PipelineFacts, stored: Collection[str]) -> bool:
    """Returns whether the `stored` Funcs divide along the last dimension of the only output."""
    graph, (output, *others) = facts.graph, facts.graph.outputs
    box, strides = facts.boxes[output], facts.strides[output]
    if others or len(box) < 2 or not 1 < box[-1][1] <= _MOST_SLICES or strides[-1] != max(strides):
        return False
    if len(graph.funcs[output].stages) > 1 or any(func.extern or func.has_effects for func in graph.funcs.values()):
        return False
    sliced = facts.one_slice
    whole, part = (sum(each.buffer_bytes[name] for name in stored if name != output) for each in (facts, sliced))
    return 0 < part * sliced.slices <= _MOST_REPEATED * whole


def inside_slices(sliced: PipelineFacts) -> set[str]:
    """Returns the Funcs that differ from slice to slice. The rest, such as lookup tables, are computed once."""
    graph = sliced.graph
    shrunk = [name for name in graph.order if sliced.whole_extents[name] != sliced.unsliced.whole_extents[name]]
    return set(depth_first(shrunk, graph.consumers.__getitem__)) - set(graph.outputs)


def slice_by_slice(written: Written, output: str, var: str, inside: Collection[str]) -> Written:
    """Moves the loop over `var` outermost, and the whole buffers of `inside` into it. All are labels."""

    def directives() -> Iterator[Directive]:
        for item in written.directives:
            if item.name == "compute_root" and item.func in inside:
                yield replace(item, name="compute_at", args=(output, var))
            elif item.name == "reorder" and item.func == output and var in item.args:
                yield replace(item, args=(*(loop for loop in item.args if loop != var), var))
            else:
                yield item

    reasons = {
        label: f"{reason}; it holds one {var} of {output} at a time" if label in inside else reason
        for label, reason in written.reasons.items()
    }
    return replace(written, directives=list(directives()), reasons=reasons)
