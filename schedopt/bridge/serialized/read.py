"""Turns a serialized pipeline into a Graph. The bindings cannot walk an Expr or read a schedule."""

import struct
from collections.abc import Mapping, Sequence

from schedopt.bridge.serialized.flat import Record
from schedopt.bridge.serialized.read_expr import ExprReader, read_type
from schedopt.errors import PipelineError
from schedopt.ir.expr import Expr, postorder
from schedopt.ir.graph import Func, Graph, Input, Level, Loop, Range, Split, Stage

FORMAT = "18.0.1"
MAX_FUNCS = 5000

_LOOP_KINDS = ("serial", "parallel", "vectorized", "unrolled", "extern", "gpu_block", "gpu_thread", "gpu_lane")
_MEMORY = ("Auto", "Heap", "Stack", "Register", "GPUShared", "GPUTexture", "LockedCache", "VTCM", "AMXTile")
_TAILS = (
    "RoundUp", "GuardWithIf", "Predicate", "PredicateLoads", "PredicateStores", "ShiftInwards",
    "ShiftInwardsAndBlend", "RoundUpAndBlend", "Auto",
)  # fmt: skip
_FUNC_ARGUMENT, _EXPR_ARGUMENT = 1, 3


def read_graph(data: bytes) -> Graph:
    try:
        return _graph(Record.root(data))
    except (struct.error, IndexError, KeyError, TypeError, ValueError) as error:
        raise PipelineError(
            "the data is not a whole serialized Halide pipeline: it is cut short, damaged or of another kind; "
            "write it again with Halide 21"
        ) from error


def _graph(root: Record) -> Graph:
    version = root.text(9)
    if version != FORMAT:
        if not version.replace(".", "").isdigit():
            raise ValueError("no format version")
        raise PipelineError(
            f"the pipeline was saved in format {version} by Halide {root.text(8)}, and only format {FORMAT} "
            "can be read; write it again with Halide 21"
        )
    names = root.texts(4)
    if len(names) > MAX_FUNCS:
        raise PipelineError(f"the pipeline has {len(names):,} Funcs, past the limit of {MAX_FUNCS:,}; split it up")
    records = dict(zip(names, root.children(0), strict=True))
    wrappers = {
        name: {ref.text(0): names[ref.number(1)] for ref in record.child(6).children(6)}
        for name, record in records.items()
    }
    wrapped = {name: table for name, table in wrappers.items() if table}
    outputs = tuple(root.texts(1))
    output_buffers = {buffer for name in outputs for buffer in records[name].texts(10)}
    return Graph(
        funcs={name: _func(records[name], names, wrappers[name], _redirects(name, wrapped)) for name in names},
        outputs=outputs,
        inputs={
            record.text(3): Input(record.text(3), read_type(record.child(1)), record.number(2), bool(record.byte(0)))
            for record in root.children(6)
            if record.text(3) not in (*output_buffers, "__user_context")
        },
        embedded={
            record.text(1): tuple((dim.number(0), dim.number(1)) for dim in record.children(4))
            for record in root.children(7)
        },
    )


def _redirects(caller: str, wrapped: Mapping[str, Mapping[str, str]]) -> dict[str, str]:
    """What each call in `caller` becomes when Halide substitutes wrappers, wrappers of wrappers included."""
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
    name, schedule = record.text(0), record.child(6)
    reader, edge_reader = ExprReader(names, redirects), ExprReader(names, redirects)
    bounds = tuple(_range(reader, bound) for bound in schedule.children(4))
    estimates = tuple(_without_edge(_range(edge_reader, bound)) for bound in schedule.children(5))
    extern = record.text(12)
    definitions = [] if extern else [record.child(7), *record.children(8)]
    stages = tuple(_stage(reader, edge_reader, definition) for definition in definitions)
    extern_scalars = []
    for argument in record.children(11):
        if argument.byte(0) == _FUNC_ARGUMENT:
            reader.calls[names[argument.number(1)]] = None
        elif argument.byte(0) == _EXPR_ARGUMENT:
            extern_scalars.append(reader.one(argument, 3).type)
    written = tuple(callee for callee in reader.calls if callee != name)
    storage = schedule.children(3)
    return Func(
        name=name,
        origin=record.text(1),
        args=tuple(record.texts(5)),
        types=tuple(map(read_type, record.children(2))),
        stages=stages,
        # Halide does not substitute wrappers for the arguments of an extern.
        reads=written if extern else tuple(dict.fromkeys(redirects.get(callee, callee) for callee in written)),
        written_calls=written,
        after=tuple(redirects.get(callee, callee) for callee in edge_reader.calls),
        compute=_level(schedule.child(1)),
        store=_level(schedule.child(0)),
        hoist=_level(schedule.child(2)),
        bounds=bounds,
        estimates=estimates,
        wrappers=wrappers,
        storage_order=tuple(dim.text(0) for dim in storage),
        has_storage_directives=any(reader.optional(dim, slot) for dim in storage for slot in (1, 3, 5)),
        memory=_MEMORY[schedule.byte(7)],
        is_memoized=bool(schedule.byte(8)),
        is_async=bool(schedule.byte(9)),
        is_traced=bool(record.text(9)) or any(record.byte(slot) for slot in (17, 18, 19)),
        extern=extern,
        extern_scalars=tuple(extern_scalars),
    )


def _stage(reader: ExprReader, edge_reader: ExprReader, definition: Record) -> Stage:
    predicate = reader.optional(definition, 1)
    values, args = reader.many(definition, 3), reader.many(definition, 5)
    schedule = definition.child(7)
    rvars = tuple(_range(reader, rvar) for rvar in schedule.children(0))
    branches = [
        _stage(reader, edge_reader, branch.child(2))
        for branch in definition.children(8)
        if not _calls_a_func(edge_reader.one(branch, 0))
    ]
    return Stage(
        args=args,
        values=values,
        predicate=None if predicate is None or (predicate.op == "const" and predicate.value) else predicate,
        rvars=rvars,
        loops=tuple(
            Loop(dim.text(0), _LOOP_KINDS[dim.byte(1)], is_rvar=dim.byte(3) > 0, is_ordered=dim.byte(3) == 2)
            for dim in schedule.children(2)
        ),
        splits=tuple(_split(reader, split) for split in schedule.children(1)),
        fused_with=_level(schedule.child(4).child(0)),
        specializations=tuple(branches),
        touched=bool(schedule.byte(6)),
    )


def _split(reader: ExprReader, record: Record) -> Split:
    kind = ("split", "rename", "fuse")[record.byte(7)]
    old, outer, inner = record.text(0), record.text(1), record.text(2)
    return Split(kind, old, outer, inner, reader.optional(record, 3), _TAILS[record.byte(6)])


def _level(record: Record) -> Level:
    func, var = record.text(0), record.text(2)
    return Level(func, var, record.number(1) if func else -1)


def _range(reader: ExprReader, record: Record) -> Range:
    return Range(record.text(0), reader.optional(record, 1), reader.optional(record, 3))


def _without_edge(estimate: Range) -> Range:
    """An ordering edge hides in an estimate as select(false, call, value)."""

    def value_of(part: Expr | None) -> Expr | None:
        while part is not None and part.op == "select" and _calls_a_func(part):
            part = part.args[2]
        return part

    return Range(estimate.var, value_of(estimate.min), value_of(estimate.extent))


def _calls_a_func(expr: Expr) -> bool:
    return any(node.op == "func" for node in postorder([expr]))
