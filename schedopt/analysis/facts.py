"""What is known about a pipeline at one size, whatever its schedule."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from schedopt.analysis.bodies import Bodies, Body, wrapper_of
from schedopt.analysis.extents import LeastExtents
from schedopt.analysis.fast_paths import FastPath
from schedopt.analysis.growth import Growth
from schedopt.analysis.hazards import Hazards
from schedopt.analysis.intervals import Intervals
from schedopt.analysis.regions import Regions, constant_vars, lengths, volume
from schedopt.analysis.row_reads import RowReads
from schedopt.analysis.strides import Condition
from schedopt.ir.case import Case, dense_strides, extents
from schedopt.ir.constraints import Constraints
from schedopt.ir.graph import INLINE, Func, Graph

PAIR, ROW_LANE = "pair_of_products", "lane_of_row"  # loops that our rfactors make
MOST_CHANNELS = 4


class PipelineFacts:
    """The regions, sizes and layouts of every Func and input. The cost model and the placement search read them."""

    def __init__(
        self,
        graph: Graph,
        case: Case,
        target: str,
        constraints: Constraints,
        hazards: Hazards,
        fast_paths: Sequence[FastPath] = (),
    ) -> None:
        """`fast_paths` are those of an author's schedule that has been dropped."""
        self.hazards, self.fast_paths = hazards, fast_paths
        self.unsliced, self.slices = self, 1  # See `one_slice`.
        self.graph, self.case, self.target, self.constraints = graph, case, target, constraints
        self.bodies = Bodies(graph)
        self.regions = Regions(self.bodies, case)
        self.rank = {name: index for index, name in enumerate(graph.order)}
        self.trips = _Trips(self.bodies, self.regions.intervals)
        self.boxes = {**graph.embedded, **case.inputs, **case.outputs}
        self.strides = {name: case.strides.get(name) or dense_strides(box) for name, box in self.boxes.items()}
        self.whole_extents = {name: lengths(self.regions.whole[name].stored) for name in graph.order}
        self.buffer_bytes = {name: self.regions.stored_bytes(name) for name in graph.order}
        for name, box in {**graph.embedded, **case.inputs}.items():
            self.whole_extents[name] = list(extents(box))
            self.buffer_bytes[name] = math.prod(extents(box)) * self.element_bytes(name)

    @cached_property
    def one_slice(self) -> "PipelineFacts":
        """The same facts with the regions that one index of the only output's last dimension needs."""
        ((output, (*box, (low, count))),) = self.case.outputs.items()
        case = replace(self.case, outputs={output: (*box, (low + count // 2, 1))})
        func = self.graph.funcs[output]  # A bound on that dimension holds for the whole, and not for a slice.
        unbound = replace(func, bounds=tuple(bound for bound in func.bounds if bound.var != func.args[-1]))
        graph = replace(self.graph, funcs={**self.graph.funcs, output: unbound})
        sliced = PipelineFacts(graph, case, self.target, self.constraints, self.hazards, self.fast_paths)
        sliced.unsliced, sliced.slices = self, count
        # The caller's buffers are as large as ever.
        sliced.boxes, sliced.strides, sliced.buffer_bytes[output] = self.boxes, self.strides, self.buffer_bytes[output]
        return sliced

    @cached_property
    def dot_products(self) -> dict[str, str]:
        """The partial sums that our rfactor made of dot products, each with its RVar of two steps."""
        rvars = (
            (name, rvar.var) for name, func in self.graph.funcs.items() for stage in func.stages for rvar in stage.rvars
        )
        return {name: var for name, var in rvars if var.rpartition(".")[2] == PAIR}

    @cached_property
    def constant(self) -> dict[str, set[str]]:
        """The Vars and RVars of each Func that Halide can see to have a constant range."""
        return constant_vars(self.bodies)

    @cached_property
    def fixed(self) -> dict[str, set[str]]:
        """The constant Vars of each Func, and those that the constraints on the outputs fix."""
        constrained = [
            (name, var)
            for name in self.graph.outputs
            for dim, var in enumerate(self.graph.funcs[name].args)
            if not self.unless_fixed(name, "min", dim) and not self.unless_fixed(name, "extent", dim)
        ]
        return constant_vars(self.bodies, constrained) if constrained else self.constant

    @cached_property
    def short_output_dims(self) -> list[tuple[str, int]]:
        """The dimensions of the outputs that look like colour channels, and so are seldom any other size."""
        images = [name for name in self.graph.outputs if max(extents(self.boxes[name]), default=0) > 32]
        return [
            (name, dim)
            for name in images
            for dim, (_, extent) in enumerate(self.boxes[name])
            if extent <= MOST_CHANNELS
        ]

    @cached_property
    def fixed_by_channels(self) -> dict[str, set[str]]:
        """The Vars of each Func whose range is fixed once the short dimensions of the outputs are."""
        return constant_vars(
            self.bodies, [(name, self.graph.funcs[name].args[dim]) for name, dim in self.short_output_dims]
        )

    @cached_property
    def least_extents(self) -> LeastExtents:
        return LeastExtents(self.bodies, self.regions, self.fixed)

    @cached_property
    def growth(self) -> Growth:
        return Growth(self.bodies, self.case, lambda name, dim: bool(self.unless_fixed(name, "min", dim)))

    @cached_property
    def row_reads(self) -> RowReads:
        return RowReads(self.regions, self.is_constant_rvar)

    @cached_property
    def operations(self) -> float:
        """A rough count of the operations of a whole run, with nothing inlined."""
        counts = (
            volume(loops.values()) * len(stage.nodes)
            for name in self.graph.order
            for stage, loops in zip(self.graph.funcs[name].stages, self.regions.whole[name].loops, strict=True)
        )
        return float(sum(filter(math.isfinite, counts)))

    def unless_fixed(self, name: str, field: str, dim: int) -> list[Condition]:
        """Returns the condition that a field of an input or output is as planned, unless it always is."""
        buffer = self.graph.buffers_of(name)[0] if name in self.graph.outputs else name
        if name in self.graph.embedded or getattr(self.constraints.fixed(buffer, dim), field) is not None:
            return []
        value = self.strides[name][dim] if field == "stride" else self.boxes[name][dim][field == "extent"]
        return [Condition(name, field, dim, value)]

    def is_constant_rvar(self, name: str, var: str) -> bool:
        """Returns whether an RVar of the Func, or of a reduction that is inlined into it, has a constant range."""
        inlined = self.bodies.inner_ranges.get(var)
        return all(term.op == "const" for term in inlined) if inlined else var in self.constant[name]

    def may_unroll(self, name: str, inlined: Collection[str]) -> bool:
        """Returns whether Halide can be trusted to unroll or specialize a Func with these others inlined."""
        return self.hazards.not_unrolled.keys().isdisjoint((name, *inlined))

    def may_vectorize(self, name: str, inlined: Collection[str]) -> bool:
        """Returns whether Halide can be trusted to vectorize a Func with these others inlined."""
        return self.hazards.not_vectorized.keys().isdisjoint((name, *inlined))

    def is_stored_as_given(self, name: str) -> bool:
        return self.graph.compute_level(name) != INLINE

    def element_bytes(self, name: str) -> int:
        if name in self.graph.funcs:
            return self.graph.funcs[name].point_bytes
        return self.graph.inputs[name].type.size if name in self.graph.inputs else 4

    def extents(self, name: str, stage: int) -> dict[str, int]:
        """Returns the extent of each loop of the stage, when the Func is computed whole."""
        loops = self.regions.whole[name].loops[stage]
        return {var: int(min(extent, 2**31)) for var, extent in zip(loops, lengths(loops.values()), strict=True)}

    def func(self, name: str, wrapped: bool = False) -> Func:
        return wrapper_of(self.graph.funcs[name]) if wrapped else self.graph.funcs[name]

    def stage_bodies(self, name: str, inlined: frozenset[str], wrapped: bool = False) -> list[Body]:
        stages = range(1 if wrapped else len(self.graph.funcs[name].stages))
        return [self.bodies.of(name, stage, inlined, wrapped) for stage in stages]

    def layout(self, name: str, innermost: Mapping[str, int]) -> Sequence[float]:
        """Returns the stride of each dimension of a buffer. Those of a Func that depend on its region are infinite."""
        if name in self.strides:
            return self.strides[name]
        extents, first = self.whole_extents[name], innermost.get(name, 0)
        strides = [1 if dim == first else math.inf for dim in range(len(extents))]
        if (
            len(extents) > 1
            and extents[first] <= MOST_CHANNELS
            and self.graph.funcs[name].args[first] in self.fixed[name]
        ):
            strides[0 if first else 1] = extents[first]
        return strides


class _Trips(Mapping[str, float]):
    """The extent of each RVar of an inlined reduction."""

    def __init__(self, bodies: Bodies, intervals: Intervals) -> None:
        self._ranges, self._intervals = bodies.inner_ranges, intervals

    def __getitem__(self, name: str) -> float:
        return max(1.0, self._intervals.point(self._ranges[name][1]))

    def __contains__(self, name: object) -> bool:
        return name in self._ranges

    def __iter__(self) -> Iterator[str]:
        return iter(self._ranges)

    def __len__(self) -> int:
        return len(self._ranges)
