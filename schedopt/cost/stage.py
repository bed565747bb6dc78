"""What the innermost loops of one stage cost on a CPU, for each point and for each row."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from schedopt.analysis.bodies import Aligned, Body, Unroll, Unrolled, inner_loop
from schedopt.analysis.facts import MOST_CHANNELS, PipelineFacts
from schedopt.analysis.intervals import Ranges
from schedopt.analysis.packed_sums import packed_steps
from schedopt.analysis.regions import Needs, lengths
from schedopt.analysis.strides import Condition
from schedopt.analysis.terms import Term
from schedopt.cost.branches import gated_inner_loops, gated_rvars
from schedopt.cost.machine import Machine
from schedopt.cost.operations import Counts, OperationCounter, clamped_loads, repeats

_LONGEST_UNROLLED_REDUCTION = 12
_ADDRESS_REGISTERS, _WORKING_REGISTERS = 10, 3
_FLOAT_LATENCY, _MEMORY_LATENCY = 4, 9  # cycles from one step of a reduction to the next
_ACCESSES_IN_A_STEP = 3
_ISSUE_CYCLES = 0.4  # An instruction fills about this much of such a wait.
_OVERLAPPED_STEPS = 16  # The processor overlaps this many steps of one point's reduction with the next point's.
_IN_A_DOT_PRODUCT = ("conversion", "integer_multiply", "integer_op")  # One instruction does these for several steps.
# For each kind of execution unit, the cycles for which each feature keeps all of that kind busy.
_UNITS: tuple[Counts, ...] = (
    {"float_multiply": 0.5, "integer_multiply": 0.5, "polynomial": 5},
    {"float_op": 0.5, "conversion": 0.5, "shuffle": 0.5, "gather_lane": 1},
    {"vector_load": 0.5, "straddling_load": 0.5, "broadcast": 0.5, "scalar_load": 0.5, "gather_lane": 0.5},
    {"vector_store": 1, "scalar_store": 0.5, "scatter_lane": 1},
    {"division": 4},
    dict.fromkeys(("float_multiply", "integer_multiply", "float_op", "integer_op", "conversion", "shuffle"), 0.3),
)
_CHAIN_STEPS = {"exp_f32": 12, "log_f32": 14, "pow_f32": 28, "sqrt_f32": 4}
_WAITS_HIDDEN_BY = ("float_op", "float_multiply", "integer_op", "integer_multiply", "conversion", "gather_lane")


class Definition(NamedTuple):
    """One stage of a Func, with the Funcs that are inlined into it."""

    name: str
    number: int
    inlined: frozenset[str]
    is_wrapper: bool = False  # whether this is the one stage of `name.in_()`, with all of `name` inlined into it


class SharedSteps(NamedTuple):
    """Steps of an inlined reduction that are unrolled, since the sums of a block share their loads."""

    rvar: int
    steps: int
    apart: int = 1


class InnerLoops(NamedTuple):
    """How the innermost loops of a stage are arranged. One iteration of them is called a block.

    for x in range(0, width, lanes):    # `vector` is x.
        for r in ...:                   # With `reduces_inside`; otherwise r is outside the loop over x.
            unrolled y, c:              # `unrolled`
                vectorized lane: ...
    """

    vector: str | None = None
    lanes: int = 1
    unrolled: Unrolled = ()
    reduces_inside: bool = False
    unrolls_rvars: bool = False  # whether short RVars are unrolled, in the stage and in its inlined reductions
    reduces_across_lanes: bool = False  # whether `vector` is an RVar, whose lanes are reduced to one value
    is_atomic: bool = False  # whether that value goes to a buffer that threads share, which takes a locked update
    is_guarded: bool = True  # whether the last vector of a row is predicated
    aligned: tuple[Aligned, ...] = ()
    joins_channels: bool = False  # whether the one loop of `unrolled` is a part of the vectors instead
    shared: SharedSteps | None = None
    piece: int = 0  # If it is not 0, the block is a whole row, and is unrolled into vectors of so many lanes.
    phases: int = 1  # Each lane takes so many neighbouring points, which are unrolled.
    turned: int | None = None  # the position among the body's loads of one that is transposed in registers

    @property
    def suffers_under_a_guard(self) -> bool:
        """Halide finds the shuffles of these loops before it peels any guard off, so a guard makes them scatter."""
        return self.phases > 1 or self.turned is not None

    @property
    def block(self) -> dict[str, int]:
        """The points that one block covers along each Var."""
        return ({self.vector: self.lanes} if self.vector else {}) | {loop.var: loop.copies for loop in self.unrolled}


class Operand(NamedTuple):
    """What one block reads of a buffer, over all the steps of its reductions."""

    name: str
    bytes: float
    new_bytes: float  # that the next block along the row reads besides
    rows: float
    width: float  # of the whole buffer, along its innermost dimension
    steps: float = 1  # over which these reads are spread, if the reduction lies outside the block


@dataclass(frozen=True, eq=False)
class StageCost:
    loops: InnerLoops
    body: Body  # of one point
    along: str  # the Var of the loop over blocks
    whole_width: float  # of the stage along its vectors
    inner_rvars: frozenset[str]  # the stage's own RVars, if they run inside a block
    per_point: Counts
    per_row: Counts  # A row is one run of the loop over blocks.
    per_tail: Counts  # for each guarded row that does not end with a full vector
    operands: tuple[Operand, ...]  # empty where the order of the reads is plain streaming
    conditions: frozenset[Condition]
    code_size: float  # in Terms
    undivided: frozenset[Condition] = frozenset()  # A divisor's estimate is a guess, so 1 gets a fast path as well.


def short_rvars(facts: PipelineFacts, name: str, number: int) -> dict[str, int]:
    """Returns the innermost RVars of a stage that are constant and short enough to unroll, with their extents."""
    found: dict[str, int] = {}
    extents = facts.extents(name, number)
    for rvar in facts.graph.funcs[name].stages[number].rvars:
        total = math.prod(found.values()) * extents[rvar.var]
        if rvar.var not in facts.constant[name] or total > _LONGEST_UNROLLED_REDUCTION:
            break
        found[rvar.var] = extents[rvar.var]
    return found


def stage_cost(
    facts: PipelineFacts, machine: Machine, innermost: Mapping[str, int], stage: Definition, loops: InnerLoops
) -> StageCost:
    """Counts the features of a stage under `loops`. Raises TooLarge if inlining and unrolling make too much code."""
    name, number = stage.name, stage.number
    channels, unrolled = (loops.unrolled[0].copies, ()) if loops.joins_channels else (1, loops.unrolled)
    aligned = tuple(each for each in loops.aligned if loops.block[each.var] <= each.period)
    var, lanes = loops.vector, loops.lanes // loops.phases
    if var and loops.phases > 1:
        period = Aligned(var, loops.phases)
        unrolled, aligned, var = (Unroll(var, loops.phases), *unrolled), (*aligned, period), period.outer
    point, block = facts.bodies.of(*stage), facts.bodies.of(*stage, unrolled, aligned)
    extents = facts.extents(name, number)
    along = _row_var(loops, extents)
    if all(value.name == "undef" for value in point.values):  # Halide drops such a stage.
        return StageCost(loops, point, along, 1, frozenset(), {}, {}, {"tail_lane": 0}, (), frozenset(), 0)
    packed = (
        _packed_steps(facts, stage, point) if loops.unrolled and loops.vector and not loops.reduces_across_lanes else 1
    )
    in_row = next((each for each in loops.aligned if each.var in (loops.vector, along) and var == loops.vector), None)
    counter = OperationCounter(
        facts, machine, innermost, var, lanes, in_row, channels * packed, folds_clamps=bool(loops.piece)
    )
    if loops.turned is not None:
        counter.turn(point.loads[loops.turned].name, len(block.places))
    is_hoisted = not loops.reduces_inside and along == (loops.vector or along)
    counts = counter.count(name, block, is_hoisted, _shared_loads(facts, block, loops))
    if packed > 1:
        counts.update({name: count / packed ** (1 + (name in _IN_A_DOT_PRODUCT)) for name, count in counts.items()})
    if passing := math.prod(extents[var] for var in gated_rvars(facts, name, number)) - 1:
        counts.update({feature: count / (1 + passing) for feature, count in counts.items()})
        counts["scalar_op"] += 3 if loops.reduces_inside else 0
    if loops.reduces_across_lanes:
        if any(term.name in facts.dot_products for term in point.terms):
            counts |= _paired(facts, counter, block)
        # Each step adds one half of the lanes to the other, and waits for the step before it.
        halvings = math.log2(loops.lanes) * len(block.places)
        counts["shuffle"] += 2 * halvings
        counts["integer_op"] += 2 * halvings
        counts["atomic_update"] += len(block.places) if loops.is_atomic else 0
    own_steps = math.prod(n for var, n in extents.items() if var not in facts.graph.funcs[name].args)
    own_unrolling = _unrolling(facts, name, number, loops) if loops.reduces_inside else 1
    counts["iteration"] += 1 / own_unrolling
    waits, most_steps, most_unrolling = _own_wait(facts, stage, loops, own_steps), 1.0, own_unrolling
    reductions = {term.name: term for term in point.terms if term.op == "reduce" and term.factors}.values()
    for term in reductions:
        steps, unrolling = repeats(facts, point.loops_of(term)), _unrolling(facts, term.name, 1, loops)
        unrolling *= 2 if term.name in facts.dot_products else 1
        unrolling = loops.shared.steps if loops.shared else unrolling
        counts["iteration"] += steps / unrolling
        sums = _held_vectors(facts, machine, term, reductions, lanes)
        taken = repeats(facts, point.loops_of(term) - gated_inner_loops(facts, point))
        counts["spill"] += taken * max(0, sums * len(block.places) + _WORKING_REGISTERS - machine.vector_registers)
        if var in point.slanted_masks.get(term.name, ()) and not loops.unrolled:  # Each lane has a region of its own.
            counts["scatter_lane"] += _ACCESSES_IN_A_STEP * steps * lanes
        waits += max(0, steps - _OVERLAPPED_STEPS) * (_FLOAT_LATENCY if term.type.is_float else 1)
        most_steps, most_unrolling = max(most_steps, steps), max(most_unrolling, unrolling)
    busy = _ISSUE_CYCLES * sum(counts[feature] for feature in (*_WAITS_HIDDEN_BY, "scalar_op", "scalar_load"))
    counts["stall"] += max(0, waits - busy)
    counts["busiest_unit"] = max(sum(counts[name] * each for name, each in unit.items()) for unit in _UNITS)
    counts["chain"] = _longest_chain(point)

    clamped = clamped_loads(block, var) if var else []
    if clamped and loops.vector:
        at_edges = min(1, 2 * loops.lanes / extents[loops.vector])
        counts["edge_lane"] += at_edges * lanes * sum(repeats(facts, block.loops_of(load)) for load in clamped)
    rows_read = {(load.name, *(index for index in load.args if var not in index.vars)) for load in block.loads}
    counts["address_spill"] += max(0, len(rows_read) - _ADDRESS_REGISTERS)
    counts["spill"] += max(0, _reused_vectors(machine, block, var, lanes) - machine.vector_registers)
    # In a predicated tail, an inlined reduction leaves its registers, and stores its sums at every step.
    stores = len(block.places) + sum(
        repeats(facts, block.loops_of(each)) for each in block.terms if each.op == "reduce"
    )
    tail_lanes = counter.unmasked_accesses * lanes
    rereads = most_steps > _LONGEST_UNROLLED_REDUCTION or (loops.reduces_inside and own_steps > 1)
    operands = _operands(facts, machine, innermost, stage, loops) if rereads or counter.crosses_rows else ()
    if not operands and own_steps > _LONGEST_UNROLLED_REDUCTION:
        operands = _shared_by_rows(facts, machine, innermost, stage, loops, own_steps)
    points, conditions = math.prod(loops.block.values()), counter.conditions | _conditions(facts, name, point, loops)
    # Halide's own passes cost the same for any width. It writes edges and unmasked tails out lane by lane.
    code = len(block.terms) * math.sqrt(machine.vectors(lanes, 4)) * (1 + most_unrolling) / 2
    code = code * (3 if clamped else 1) + len(clamped) * lanes
    if loops.is_guarded and loops.vector:
        code = code * (3 if most_steps > 1 and loops.unrolled else 1.5) + min(tail_lanes, len(block.loads) * lanes)
    return StageCost(
        loops=loops,
        body=point,
        along=along,
        whole_width=extents.get(loops.vector or "", 1),
        inner_rvars=frozenset(extents.keys() - set(facts.graph.funcs[name].args) if loops.reduces_inside else ()),
        per_point={feature: count / points for feature, count in counts.items() if count},
        per_row={"row": 1, "row_address": len(rows_read)},
        per_tail={"tail_lane": tail_lanes, "row": 1, "masked_store": stores * machine.vectors(lanes, 4)},
        operands=operands,
        conditions=frozenset(conditions),
        code_size=code * (2 if conditions else 1) + 25,
        undivided=frozenset(counter.undivided),
    )


def _held_vectors(facts: PipelineFacts, machine: Machine, term: Term, reductions: Iterable[Term], lanes: int) -> int:
    """Returns the vectors of one point that are live inside an inlined reduction.

    They are its own sums, those of the reductions around it, and what the one that it is nested in has loaded.
    """
    around = [each for each in reductions if each is not term and not term.vars.isdisjoint(each.factors)]
    sizes = [element.size for each in (term, *around) for element in facts.graph.funcs[each.name].types]
    return sum(machine.vectors(lanes, size) for size in (*sizes, *sizes[: len(around)]))


def _row_var(loops: InnerLoops, extents: Mapping[str, int]) -> str:
    """A loop that one vector covers goes away, and the next one takes its place."""
    if loops.vector and (extents[loops.vector] > min(loops.lanes, MOST_CHANNELS) or len(extents) == 1):
        return loops.vector
    long = [var for var in extents if var not in loops.block or (loops.vector and extents[var] > loops.block[var])]
    return next(iter(long), loops.vector or "")


def _packed_steps(facts: PipelineFacts, stage: Definition, body: Body) -> int:
    names = [term.name for term in body.terms if term.op == "reduce"]
    found = (packed_steps(facts, name, 1, facts.bodies.inlined_in(name, stage.inlined)) for name in names)
    return max((each.steps for each in found if each), default=1)


def _shared_loads(facts: PipelineFacts, block: Body, loops: InnerLoops) -> dict[Term, float]:
    """Returns the share of each load that is left when `steps` steps of n sums read only n + steps - 1 values."""
    if not loops.shared:
        return {}
    name, (rvar, steps, apart) = next(term.name for term in block.terms if term.op == "reduce"), loops.shared
    loop = inner_loop(name, 1, facts.graph.funcs[name].stages[1].rvars[rvar].var)
    var, sums = loops.unrolled[0][:2] if apart == 1 else (loops.vector, loops.lanes // apart)
    shared = [load for load in block.loads if any({loop, var} <= index.vars for index in load.args)]
    return dict.fromkeys(shared, (sums + steps - 1) / (sums * steps))


@lru_cache(maxsize=1)  # The candidates for one body are priced one after another.
def _longest_chain(body: Body) -> float:
    """A float operation is a step, and an integer one a third of a step."""
    depths: dict[Term, float] = {}
    for term in sorted((term for term in body.terms if term.reads), key=attrgetter("serial")):
        steps = _CHAIN_STEPS.get(term.name, (3 if term.op == "div" else 1) if term.type.is_float else 1 / 3)
        depths[term] = steps + max((depths.get(arg, 0) for arg in term.args), default=0)
    return max(depths.values(), default=0)


def _reused_vectors(machine: Machine, block: Body, var: str | None, lanes: int) -> int:
    """Returns the vectors that are computed once and used several times. Those inside reductions are left out."""
    uses = Counter(arg for term in block.outer_terms if term.op != "reduce" for arg in term.args)
    reused = [term for term, count in uses.items() if count > 1 and term.reads and var in term.vars]
    return sum(machine.vectors(lanes, term.type.size) for term in reused)


def _paired(facts: PipelineFacts, counter: OperationCounter, block: Body) -> Counts:
    """Returns the counts that change when each lane takes two neighbouring products in one instruction."""
    counts, steps = counter.counts, max(repeats(facts, load.vars) for load in block.loads)
    dense = sum(counter.step(load.name, load.args) == 2 for load in block.loads) * steps
    return {
        "vector_load": counts["vector_load"] - 1.5 * dense,
        "shuffle": counts["shuffle"] - 2 * dense,
        **{feature: counts[feature] / 2 for feature in _IN_A_DOT_PRODUCT},
    }


def _conditions(facts: PipelineFacts, name: str, body: Body, loops: InnerLoops) -> set[Condition]:
    """Returns what Halide must know to give each channel a constant index, and to see that a block is aligned."""
    func, extents = facts.graph.funcs[name], facts.whole_extents[name]
    channels = {loop.var for loop in loops.unrolled if loop.first is not None}
    channels |= {var for var, n in zip(func.args, extents, strict=True) if var == loops.vector and n == loops.lanes}
    fields = []
    if (channels & facts.fixed_by_channels[name]) - facts.fixed[name]:
        fields += [(output, field, dim) for output, dim in facts.short_output_dims for field in ("min", "extent")]
    if name in facts.graph.outputs:
        fields += [(name, "min", func.args.index(var)) for var, _ in loops.aligned]
    if loops.piece and name in facts.graph.outputs and loops.vector in {*func.args} - facts.fixed[name]:
        fields += [(name, field, func.args.index(loops.vector or "")) for field in ("min", "extent")]
    if loops.joins_channels:
        packed = [(name, body.places[0]), *((load.name, load.args) for load in body.loads)]
        fields += [(at, "stride", dim) for at, args in packed for dim, arg in enumerate(args) if arg.vars & channels]
    return {condition for field in fields for condition in facts.unless_fixed(*field)}


def _unrolling(facts: PipelineFacts, name: str, number: int, loops: InnerLoops) -> int:
    return math.prod(short_rvars(facts, name, number).values()) if loops.unrolls_rvars else 1


def _own_wait(facts: PipelineFacts, stage: Definition, loops: InnerLoops, steps: int) -> float:
    """Returns the cycles that a step of the stage's own reduction waits for the step before it."""
    if stage.is_wrapper or not loops.reduces_inside or steps <= _OVERLAPPED_STEPS or loops.reduces_across_lanes:
        return 0
    func = facts.graph.funcs[stage.name]
    if any(index.reads for index in facts.bodies.of(*stage).places[0]):  # A histogram seldom hits one bin twice.
        return 0
    if not any(each.is_float for each in func.types):  # LLVM keeps the last value in a register.
        return 1
    accumulates = len(func.pure_vars(func.stages[stage.number])) == len(func.args)
    return _FLOAT_LATENCY if accumulates and not loops.unrolled else _MEMORY_LATENCY


def dense_dims(facts: PipelineFacts, machine: Machine, name: str, innermost: Mapping[str, int]) -> list[int]:
    """Returns the dimensions along which a buffer is read in one run. Interleaved channels join the rows."""
    extents = facts.whole_extents[name]
    strides = facts.layout(name, innermost)
    order = sorted(range(len(extents)), key=lambda dim: abs(strides[dim]))
    short = 2 * machine.cache_line_bytes / facts.element_bytes(name)
    return [dim for at, dim in enumerate(order) if not at or abs(strides[dim]) <= short]


def _shared_by_rows(
    facts: PipelineFacts,
    machine: Machine,
    innermost: Mapping[str, int],
    stage: Definition,
    loops: InnerLoops,
    steps: int,
) -> tuple[Operand, ...]:
    """Returns what each row of sums reads again, when the `steps` of their reduction lie outside the vectors."""
    extents, body = facts.extents(stage.name, stage.number), facts.bodies.of(*stage)
    rows = {var for var in facts.graph.funcs[stage.name].args if var != loops.vector and extents.get(var, 1) > 1}
    shared = {load.name for load in body.loads if loops.vector in load.vars and not rows <= load.vars}
    operands = _operands(facts, machine, innermost, stage, loops._replace(reduces_inside=True)) if shared else ()
    return tuple(each._replace(rows=1, steps=steps) for each in operands if each.name in shared)


def _operands(
    facts: PipelineFacts, machine: Machine, innermost: Mapping[str, int], stage: Definition, loops: InnerLoops
) -> tuple[Operand, ...]:
    whole, body = facts.regions.whole[stage.name].loops[stage.number], facts.bodies.of(*stage)
    pure = facts.graph.funcs[stage.name].args

    def touched(blocks: int) -> dict[str, tuple[float, float]]:
        ranges: Ranges = {
            var: (low, high)
            if loops.reduces_inside and var not in pure
            else (
                start := (low + high) // 2,
                start + loops.block.get(var, 1) * (blocks if var == loops.vector else 1) - 1,
            )
            for var, (low, high) in whole.items()
        }
        needs: Needs = {}
        facts.regions.read(body, ranges, needs)
        found = {}
        for name, region in needs.items():
            pairs = zip(lengths(region), facts.whole_extents[name], strict=True)
            sizes = [max(1, min(size, most)) for size, most in pairs]  # An input that Halide never reads is empty.
            run = math.prod(sizes[dim] for dim in dense_dims(facts, machine, name, innermost))
            found[name] = (math.prod(sizes) / run, run * facts.element_bytes(name))
        return found

    one, two = touched(1), touched(2)
    operands = []
    for name, (rows, run) in one.items():
        padded = max(run, machine.cache_line_bytes) if two[name][1] == run else run
        if name not in body.looked_up and math.isfinite(rows * run):
            new = (two[name][0] - rows) * padded + rows * (two[name][1] - run)
            width = math.prod(facts.whole_extents[name][innermost.get(name, 0) :][:1])
            operands.append(Operand(name, rows * padded, new, rows, width if math.isfinite(width) else 1))
    return tuple(operands)
