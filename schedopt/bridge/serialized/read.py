"""Turns a serialized pipeline into a Graph. The bindings cannot walk an Expr or read a schedule."""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import replace

from schedopt.bridge.serialized import slots
from schedopt.bridge.serialized.flat import Record
from schedopt.bridge.serialized.read_expr import ExprReader, read_type
from schedopt.errors import PipelineError
from schedopt.ir.expr import Expr, postorder
from schedopt.ir.graph import INLINE, Func, Graph, Input, Level, Loop, Range, Split, Stage

FORMAT = "18.0.1"
MAX_FUNCS = 5000

_LOOP_KINDS = ("serial", "parallel", "vectorized", "unrolled", "extern", "gpu_block", "gpu_thread", "gpu_lane")
_MEMORY = ("Auto", "Heap", "Stack", "Register", "GPUShared", "GPUTexture", "LockedCache", "VTCM", "AMXTile")
_TAILS = (
    "RoundUp", "GuardWithIf", "Predicate", "PredicateLoads", "PredicateStores", "ShiftInwards",
    "ShiftInwardsAndBlend", "RoundUpAndBlend", "Auto",
)  # fmt: skip
_FUNC_ARGUMENT, _EXPR_ARGUMENT = 1, 3
PURE_VAR, PURE_RVAR, ORDERED_RVAR = range(3)  # the kinds of a loop's variable


def read_graph(data: bytes) -> Graph:
    try:
        return _graph(Record.root(data))
    except (struct.error, IndexError, KeyError, TypeError, ValueError) as error:
        raise PipelineError(
            "the data is not a whole serialized Halide pipeline: it is cut short, damaged or of another kind; "
            "write it again with Halide 21"
        ) from error


def stage_records(func: Record) -> list[Record]:
    """Returns the pure definition and the updates of a serialized Func. An extern stage has none."""
    return [] if func.text(slots.EXTERN_NAME) else [func.child(slots.PURE_STAGE), *func.children(slots.UPDATE_STAGES)]


def _graph(root: Record) -> Graph:
    version = root.text(slots.FORMAT_VERSION)
    if version != FORMAT:
        if not version.replace(".", "").isdigit():
            raise ValueError("no format version")
        raise PipelineError(
            f"the pipeline was saved in format {version} by Halide {root.text(slots.HALIDE_VERSION)}, and only "
            f"format {FORMAT} can be read; write it again with Halide 21"
        )
    names = root.texts(slots.FUNC_NAMES)
    if len(names) > MAX_FUNCS:
        raise PipelineError(f"the pipeline has {len(names):,} Funcs, past the limit of {MAX_FUNCS:,}; split it up")
    records = dict(zip(names, root.children(slots.FUNCS), strict=True))
    wrappers = {
        name: {
            ref.text(slots.WRAPPER_READER): names[ref.number(slots.WRAPPER_FUNC)]
            for ref in record.child(slots.FUNC_SCHEDULE).children(slots.WRAPPERS)
        }
        for name, record in records.items()
    }
    wrapped = {name: table for name, table in wrappers.items() if table}
    outputs = tuple(root.texts(slots.OUTPUT_NAMES))
    output_buffers = {buffer for name in outputs for buffer in records[name].texts(slots.OUTPUT_BUFFERS)}
    inputs = list(map(_input, root.children(slots.EXTERNAL_PARAMETERS)))
    graph = Graph(
        funcs={name: _func(records[name], names, wrappers[name], _redirects(name, wrapped)) for name in names},
        outputs=outputs,
        inputs={item.name: item for item in inputs if item.name not in (*output_buffers, "__user_context")},
        embedded={record.text(slots.BUFFER_NAME): _box(record) for record in root.children(slots.BUFFERS)},
    )
    _refuse_namesakes(graph, {item.name for item in inputs if not item.is_buffer})
    return graph


def _refuse_namesakes(graph: Graph, scalars: set[str]) -> None:
    """A Func that is stored takes its name for its buffer. Halide then fails, or reads the one for the other."""
    images = {node.name for node in graph.nodes if node.op == "image"}
    for name in sorted(graph.funcs.keys() & {*scalars, *images, *graph.embedded}):
        if name in graph.outputs or len(graph.funcs[name].stages) != 1 or graph.funcs[name].compute != INLINE:
            raise PipelineError(
                f"a Func that Halide stores and an input, Param or Buffer are both named {name}; rename one of them"
            )


def _input(record: Record) -> Input:
    name, type_ = record.text(slots.INPUT_NAME), read_type(record.child(slots.INPUT_TYPE))
    return Input(name, type_, record.number(slots.INPUT_DIMENSIONS), bool(record.byte(slots.INPUT_IS_BUFFER)))


def _box(buffer: Record) -> tuple[tuple[int, int], ...]:
    dims = buffer.children(slots.BUFFER_DIMS)
    return tuple((dim.number(slots.DIM_MIN), dim.number(slots.DIM_EXTENT)) for dim in dims)


def _redirects(caller: str, wrapped: Mapping[str, Mapping[str, str]]) -> dict[str, str]:
    """Returns what each call in `caller` becomes when Halide substitutes wrappers, wrappers of wrappers included."""
    direct = {}
    for name, table in wrapped.items():
        if caller in table:
            direct[name] = table[caller]
        elif "" in table and caller != name and caller not in table.values():
            direct[name] = table[""]
    final = {}
    for name, target in direct.items():
        for _ in direct:
            target = direct.get(target, target)
        final[name] = target
    return final


def _func(record: Record, names: Sequence[str], wrappers: Mapping[str, str], redirects: Mapping[str, str]) -> Func:
    name, schedule = record.text(slots.FUNC_NAME), record.child(slots.FUNC_SCHEDULE)
    reader, edge_reader = ExprReader(names, redirects), ExprReader(names, redirects)
    bounds = tuple(_range(reader, bound) for bound in schedule.children(slots.BOUNDS))
    estimates = tuple(_without_edge(_range(edge_reader, bound)) for bound in schedule.children(slots.ESTIMATES))
    extern = record.text(slots.EXTERN_NAME)
    stages = tuple(_stage(reader, edge_reader, definition) for definition in stage_records(record))
    extern_scalars = []
    for argument in record.children(slots.EXTERN_ARGUMENTS):
        if argument.byte(slots.ARGUMENT_KIND) == _FUNC_ARGUMENT:
            reader.calls[names[argument.number(slots.ARGUMENT_FUNC)]] = None
        elif argument.byte(slots.ARGUMENT_KIND) == _EXPR_ARGUMENT:
            extern_scalars.append(reader.one(argument, slots.ARGUMENT_EXPR).type)
    written = tuple(callee for callee in reader.calls if callee != name)
    storage = schedule.children(slots.STORAGE_DIMS)
    return Func(
        name=name,
        origin=record.text(slots.FUNC_ORIGIN),
        args=tuple(record.texts(slots.FUNC_ARGS)),
        types=tuple(map(read_type, record.children(slots.FUNC_TYPES))),
        stages=stages,
        # Halide does not substitute wrappers for the arguments of an extern.
        reads=written if extern else tuple(dict.fromkeys(redirects.get(callee, callee) for callee in written)),
        written_calls=written,
        after=tuple(redirects.get(callee, callee) for callee in edge_reader.calls),
        compute=_level(schedule.child(slots.COMPUTE_LEVEL)),
        store=_level(schedule.child(slots.STORE_LEVEL)),
        hoist=_level(schedule.child(slots.HOIST_LEVEL)),
        bounds=bounds,
        estimates=estimates,
        wrappers=wrappers,
        storage_order=tuple(dim.text(slots.STORAGE_VAR) for dim in storage),
        has_storage_directives=any(reader.optional(dim, slot) for dim in storage for slot in slots.STORAGE_SETTINGS),
        memory=_MEMORY[schedule.byte(slots.MEMORY_TYPE)],
        is_memoized=bool(schedule.byte(slots.IS_MEMOIZED)),
        is_async=bool(schedule.byte(slots.IS_ASYNC)),
        is_traced=bool(record.text(slots.DEBUG_FILE)) or any(record.byte(slot) for slot in slots.TRACE_FLAGS),
        extern=extern,
        extern_scalars=tuple(extern_scalars),
    )


def _stage(reader: ExprReader, edge_reader: ExprReader, definition: Record) -> Stage:
    predicate = reader.optional(definition, slots.STAGE_PREDICATE)
    values, args = reader.many(definition, slots.STAGE_VALUES), reader.many(definition, slots.STAGE_ARGS)
    schedule = definition.child(slots.STAGE_SCHEDULE)
    rvars = tuple(_range(reader, rvar) for rvar in schedule.children(slots.RVARS))
    branches = [
        replace(_stage(reader, edge_reader, branch.child(slots.SPECIALIZATION_STAGE)), condition=condition)
        for branch in definition.children(slots.SPECIALIZATIONS)
        if not _calls_a_func(condition := edge_reader.one(branch, slots.SPECIALIZATION_CONDITION))
    ]
    return Stage(
        args=args,
        values=values,
        predicate=None if predicate is None or (predicate.op == "const" and predicate.value) else predicate,
        rvars=rvars,
        loops=tuple(map(_loop, schedule.children(slots.LOOPS))),
        splits=tuple(_split(reader, split) for split in schedule.children(slots.SPLITS)),
        fused_with=_level(schedule.child(slots.FUSED_WITH).child(slots.FUSED_LEVEL)),
        specializations=tuple(branches),
        touched=bool(schedule.byte(slots.IS_TOUCHED)),
    )


def _loop(record: Record) -> Loop:
    kind, var_kind = _LOOP_KINDS[record.byte(slots.LOOP_KIND)], record.byte(slots.LOOP_VAR_KIND)
    return Loop(record.text(slots.LOOP_VAR), kind, is_rvar=var_kind != PURE_VAR, is_ordered=var_kind == ORDERED_RVAR)


def _split(reader: ExprReader, record: Record) -> Split:
    kind = ("split", "rename", "fuse")[record.byte(slots.SPLIT_KIND)]
    old, outer, inner = map(record.text, (slots.SPLIT_OLD, slots.SPLIT_OUTER, slots.SPLIT_INNER))
    factor = reader.optional(record, slots.SPLIT_FACTOR)
    return Split(kind, old, outer, inner, factor, _TAILS[record.byte(slots.SPLIT_TAIL)])


def _level(record: Record) -> Level:
    func, var = record.text(slots.LEVEL_FUNC), record.text(slots.LEVEL_VAR)
    return Level(func, var, record.number(slots.LEVEL_STAGE) if func else -1)


def _range(reader: ExprReader, record: Record) -> Range:
    low, extent = reader.optional(record, slots.RANGE_MIN), reader.optional(record, slots.RANGE_EXTENT)
    return Range(record.text(slots.RANGE_VAR), low, extent)


def _without_edge(estimate: Range) -> Range:
    """Returns the estimate without any ordering edge, which hides in it as select(false, call, value)."""

    def value_of(part: Expr | None) -> Expr | None:
        while part is not None and part.op == "select" and _calls_a_func(part):
            part = part.args[2]
        return part

    return Range(estimate.var, value_of(estimate.min), value_of(estimate.extent))


def _calls_a_func(expr: Expr) -> bool:
    return any(node.op == "func" for node in postorder([expr]))
