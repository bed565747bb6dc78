"""Finds the inputs that an output may overwrite, so that a caller can pass one buffer as both.

That is right if every point of the input has had its last read by the time that the output stores over it. Inside the
output's loops, an iteration must therefore read only points that it stores itself, and no other iteration may store
them too, as the last one under ShiftInwards does.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from schedopt.analysis.bodies import Bodies, Body, Unroll
from schedopt.analysis.terms import LIKELY, Term
from schedopt.ir.case import Case
from schedopt.ir.expr import Expr
from schedopt.ir.graph import INLINE, ROOT, Graph, Stage, depth_first

_MOST_CHANNELS = 4
_ORDERED_LOOPS = ("serial", "unrolled", "vectorized")

Site = tuple[str | int | None, ...]  # For each dimension: a Var of the output, a constant, or None for anything else.


class InPlace(NamedTuple):
    """An input and an output that are given one buffer."""

    input: str
    output: str


class _Read(NamedTuple):
    name: str
    site: Site
    loop: str | None  # the output's loop at which it happens: "" for the innermost, and None for before them all


class Overwriting:
    def __init__(self, graph: Graph, realized: Sequence[str], case: Case) -> None:
        """`realized` has the stored Funcs in the order in which Halide computes them."""
        self._graph, self._case, self._bodies = graph, case, Bodies(graph)
        self._roots = [name for name in realized if name in graph.funcs and graph.compute_level(name) == ROOT]
        self._reads: dict[tuple[object, ...], set[_Read]] = {}

    @cached_property
    def safe(self) -> frozenset[InPlace]:
        """The pairs that give the same result in one buffer as in two."""
        return frozenset(filter(self._is_safe, self._alike()))

    def is_pointwise(self, pair: InPlace) -> bool:
        """Whether each pixel of the output depends on no other pixel of the input. It may mix the channels."""
        func, dims = self._graph.funcs[pair.output], self._shared_dims(pair)
        return all(
            read.site[dim] == var or extent <= _MOST_CHANNELS
            for number in range(len(func.stages))
            for read in self._reads_of(pair.output, number, {}, as_scheduled=False)
            if read.name == pair.input
            for dim, var, (_, extent) in zip(dims, func.args, self._case.outputs[pair.output], strict=True)
        )

    def shields(self, pair: InPlace) -> set[str]:
        """Returns the stored Funcs through which the output reads the input, if inlining them would not be safe."""
        graph, output = self._graph, self._graph.funcs[pair.output]
        if all(self._reads_own_points(pair, stage, as_scheduled=False) for stage in _branches(output.stages[0])):
            return set()
        stored = {name for name in graph.order if graph.compute_level(name) != INLINE}
        nearest = depth_first(output.reads, lambda name: () if name in stored else graph.funcs[name].reads)
        return stored.intersection(nearest, depth_first(self._direct_readers(pair.input), graph.consumers.__getitem__))

    def reads_while_storing(self, pair: InPlace) -> bool:
        return pair.output in self.readers(pair.input)

    def readers(self, image: str) -> set[str]:
        """Returns the Funcs at root in whose loops the input is read."""
        consumers = self._graph.consumers
        reached = depth_first(self._direct_readers(image), lambda name: () if name in self._roots else consumers[name])
        return set(reached).intersection(self._roots)

    def _direct_readers(self, image: str) -> Iterator[str]:
        """Yields the Funcs that call the input, and the extern stages, which may."""
        for func in map(self._graph.funcs.__getitem__, self._graph.order):
            nodes = (node for stage in func.stages for node in stage.nodes)
            if func.extern or any(node.op == "image" and node.name == image for node in nodes):
                yield func.name

    def _alike(self) -> Iterator[InPlace]:
        """Yields the pairs whose elements are as large, and whose shapes agree but for the input's channels."""
        for output in self._graph.outputs:
            func = self._graph.funcs[output]
            for image in self._case.inputs:
                pair, size = InPlace(image, output), self._graph.inputs[image].type.size
                if func.stages and any(size == each.size for each in func.types):
                    yield from [pair] if len(self._shared_dims(pair)) == len(func.args) else []

    def _shared_dims(self, pair: InPlace) -> list[int]:
        """Returns the input's dimension for each of the output's. A grey output may lie in a channel of the input."""
        box = self._case.inputs[pair.input]
        has_more = len(box) > len(self._graph.funcs[pair.output].args)
        return [dim for dim, (_, extent) in enumerate(box) if not has_more or extent > _MOST_CHANNELS]

    def _is_safe(self, pair: InPlace) -> bool:
        graph, output = self._graph, pair.output
        others = self.readers(pair.input) - {output}
        if output not in self._roots or not others.isdisjoint(self._roots[self._roots.index(output) :]):
            return False
        for func in map(graph.funcs.__getitem__, (output, *others)):
            shares_loops = any(stage.fused_with != INLINE for stage in func.stages)
            if others and (func.is_async or shares_loops):
                return False
        if not self.reads_while_storing(pair):
            return True
        if any(func.extern and name not in self._roots for name, func in graph.funcs.items()):
            return False
        branches = _branches(graph.funcs[output].stages[0])
        return all(self._reads_own_points(pair, stage, as_scheduled=True) for stage in branches)

    def _reads_own_points(self, pair: InPlace, loops: Stage, *, as_scheduled: bool) -> bool:
        """Tries the output as it is, and then one channel at a time, which resolves a mux over channels."""
        func, dims = self._graph.funcs[pair.output], self._shared_dims(pair)

        def sites(number: int, fixed: Mapping[str, int]) -> Iterator[_Read]:
            for read in self._reads_of(pair.output, number, fixed, as_scheduled):
                if read.name == pair.input and read.loop is not None:
                    yield read._replace(site=tuple(read.site[dim] for dim in dims))

        def holds(channel: str | None, at: int, unchanged: Collection[int]) -> bool:
            for read in sites(0, {channel: at} if channel else {}):
                moving, unordered, repeats = _loops_around(loops, read.loop or "", func.args)
                if repeats:
                    return False
                for var, index in zip(func.args, read.site, strict=True):
                    is_intact = (
                        var == channel
                        and isinstance(index, int)
                        and (index == at or index in unchanged or (index > at and var not in unordered))
                    )
                    if var in moving and index != var and not is_intact:
                        return False
            return True

        if any(next(sites(number, {}), None) for number in range(1, len(func.stages))):
            return False
        if holds(None, 0, ()):
            return True
        for var, (low, extent) in zip(func.args, self._case.outputs[pair.output], strict=True):
            channels = range(low, low + extent) if extent <= _MOST_CHANNELS else ()
            unchanged = [at for at in channels if self._is_unchanged(pair, var, at)]
            if channels and all(holds(var, at, unchanged) for at in channels):
                return True
        return False

    def _is_unchanged(self, pair: InPlace, var: str, channel: int) -> bool:
        """Whether a channel of the output is the same channel of the input, as alpha often is."""
        name, own = pair.output, self._own_site(pair.output, {var: channel})
        site = own
        while (func := self._graph.funcs.get(name)) and len(func.stages) == len(func.types) == 1:
            bound = dict(zip(func.args, site, strict=True))
            value = self._body(name, 0, bound).values[0]
            if value.op not in ("func", "image"):
                return False
            name, site = value.name, self._site(pair.output, value, bound)
            if value.op == "image":
                return name == pair.input and site == own
        return False

    def _own_site(self, output: str, fixed: Mapping[str, int]) -> Site:
        return tuple(fixed.get(var, var) for var in self._graph.funcs[output].args)

    def _reads_of(self, output: str, number: int, fixed: Mapping[str, int], as_scheduled: bool) -> set[_Read]:
        """Returns the reads of inputs that one point of a stage of the output leads to."""
        key = (output, number, *fixed.items(), as_scheduled)
        if key in self._reads:
            return self._reads[key]
        found, first = set[_Read](), _Read(output, self._own_site(output, fixed), "")
        pending, seen = [first], {first}
        while pending:
            name, site, loop = pending.pop()
            func = self._graph.funcs[name]
            # A Func that scatters or scans along a dimension is computed over more of it than is asked for.
            pure = set(func.args).intersection(*map(func.pure_vars, func.stages if name != output else ()))
            bound = {var: index for var, index in zip(func.args, site, strict=True) if var in pure}
            for stage in [number] if name == output else range(len(func.stages)):
                for load in self._body(name, stage, bound).loads:
                    read = _Read(load.name, self._site(output, load, bound), loop)
                    if load.op == "image":
                        found.add(read)
                    elif load.name != name:
                        read = read._replace(loop=self._loop_of(load.name, output, loop) if as_scheduled else "")
                        pending += [read] if read not in seen and read.loop is not None else []
                        seen.add(read)
        self._reads[key] = found
        return found

    def _body(self, name: str, stage: int, bound: Mapping[str, str | int | None]) -> Body:
        constants = tuple(Unroll(var, 1, index) for var, index in bound.items() if isinstance(index, int))
        return self._bodies.of(name, stage, unrolled=constants)

    def _loop_of(self, name: str, output: str, readers_loop: str | None) -> str | None:
        level = self._graph.compute_level(name)
        return None if level == ROOT else level.var if level.func == output else readers_loop

    def _site(self, output: str, load: Term, bound: Mapping[str, str | int | None]) -> Site:
        boxes = dict(zip(self._graph.funcs[output].args, self._case.outputs[output], strict=True))

        def index_of(term: Term) -> str | int | None:
            if term.op in ("const", "var"):
                return int(term.value) if term.op == "const" else bound.get(term.name)
            if term.name in LIKELY or term.op == "select":
                return next((index_of(arg) for arg in term.args[-2:] if arg.is_likely or term.op != "select"), None)
            if term.op not in ("min", "max") or term.reads or all(arg.vars for arg in term.args):
                return None
            # A clamp is taken to be to the input's edges, where it changes nothing, unless it plainly is not.
            inner, limit = sorted(term.args, key=lambda arg: (not arg.vars, not arg.is_likely, arg.op != "const"))
            index = index_of(inner)
            low, extent = boxes[index] if isinstance(index, str) else (0, 0)
            return None if limit.op == "const" and low < limit.value < low + extent - 1 else index

        return tuple(map(index_of, load.args))


def _branches(stage: Stage) -> list[Stage]:
    return [stage, *(branch for each in stage.specializations for branch in _branches(each))]


def _loops_around(stage: Stage, loop: str, args: Sequence[str]) -> tuple[set[str], set[str], bool]:
    """Describes the loops from `loop` outwards.

    Returns the Vars that they move along, those that they may take out of order, and whether they repeat a point.
    """
    origins, repeating = {var: {var} for var in args}, set[str]()
    for split in stage.splits:
        olds, news = [split.old], [split.outer, split.inner]
        olds, news = (news, olds) if split.kind == "fuse" else (olds, news)
        origins |= {new: set().union(*(origins.get(old, ()) for old in olds)) for new in news}
        shifts = split.shifts_inwards and not _is_one(split.factor)
        if shifts or not repeating.isdisjoint(olds):
            repeating.update(news)
    around = stage.loops[(loop and stage.loop_index(loop)) or 0 :]
    moving = {var for each in around for var in origins.get(each.var, ())}
    unordered = {var for each in around if each.kind not in _ORDERED_LOOPS for var in origins.get(each.var, ())}
    return moving, unordered, any(each.var in repeating for each in around)


def _is_one(factor: Expr | None) -> bool:
    return factor is not None and factor.op == "const" and factor.value == 1
