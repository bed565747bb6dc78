"""Serializes an unscheduled Graph, so that Halide can load a pipeline that was put together here.

The bindings can build only the calls that have a Python function, and they fold constants as they go. Writing the
FlatBuffer directly keeps every expression exactly as its author wrote it.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import flatbuffers

from schedopt.bridge.environment import halide_version
from schedopt.bridge.serialized.read import FORMAT
from schedopt.bridge.serialized.read_expr import FUNC_CALL, IMAGE_CALL, TAGS, TYPE_CODES
from schedopt.ir.expr import BOOL, INT32, Expr, Type, postorder
from schedopt.ir.graph import Func, Graph, Range, Stage

_NUMBERS = {"int": "Int64", "uint": "Uint64", "float": "Float64"}
_TRUE, _ONE = Expr("const", BOOL, value=1), Expr("const", INT32, value=1)


class _Slot(NamedTuple):
    kind: str  # as in the names of the builder's Prepend...Slot methods
    value: Any


_Union = tuple[_Slot, _Slot]  # a tag and a table, or a vector of each


def write_graph(graph: Graph, call_types: Mapping[str, int]) -> bytes:
    """Returns the serialized pipeline. Of a schedule, only each Func's `bounds` are written."""
    return _GraphWriter(graph, call_types).pipeline()


def _byte(value: int) -> _Slot:
    return _Slot("Uint8", value)


def _int(value: int) -> _Slot:
    return _Slot("Int32", value)


def _offset(value: int) -> _Slot:
    return _Slot("UOffsetTRelative", value)


class _GraphWriter:
    """Each method writes one table of Halide's schema, with its fields in the schema's order."""

    def __init__(self, graph: Graph, call_types: Mapping[str, int]) -> None:
        self._graph, self._call_types = graph, call_types
        self._indices = {name: index for index, name in enumerate(graph.order)}
        self._builder = flatbuffers.Builder()
        self._lets = 0

    def pipeline(self) -> bytes:
        graph = self._graph
        funcs = [graph.funcs[name] for name in graph.order]
        buffers = [
            self._output_buffer(buffer, kind, len(func.args))
            for func in funcs
            for buffer, kind in zip(graph.buffers_of(func.name), func.types, strict=True)
        ]
        inputs = [
            self._table(_byte(item.is_buffer), self._type(item.type), _int(item.dimensions), item.name)
            for item in graph.inputs.values()
        ]
        version = ".".join(halide_version().split(".")[:3])
        root = self._table(
            list(map(self._func, funcs)), graph.outputs, *self._unions([]), graph.order, buffers, inputs, [], version,
            FORMAT,
        )  # fmt: skip
        self._builder.Finish(root.value, b"HLDE")
        return bytes(self._builder.Output())

    def _output_buffer(self, name: str, kind: Type, rank: int) -> _Slot:
        nothing = self._expr(None)
        dims = [self._table(*nothing * 2, *self._expr(None if dim else _ONE), *nothing * 2) for dim in range(rank)]
        return self._table(_byte(1), _byte(1), self._type(kind), _int(rank), name, _int(kind.size), dims)

    def _func(self, func: Func) -> _Slot:
        nothing = self._expr(None)
        schedule = self._table(
            self._inline(), self._inline(), self._inline(),
            [self._table(var, *nothing * 3) for var in func.args],
            [self._range(bound, *nothing * 2) for bound in func.bounds],
            [], [], _byte(0), _byte(0), _byte(0), *nothing * 2,
        )  # fmt: skip
        first, *updates = [self._definition(stage, number == 0) for number, stage in enumerate(func.stages)]
        return self._table(
            func.name, func.name, list(map(self._type, func.types)), [], _int(-1), func.args, schedule, first, updates,
            "", self._graph.buffers_of(func.name), [], "", _byte(0), _byte(1), *nothing, *[_byte(0)] * 3, [],
        )  # fmt: skip

    def _definition(self, stage: Stage, is_pure: bool) -> _Slot:
        loops = [
            self._table(loop.var, _byte(0), _byte(0), _byte(loop.is_rvar + loop.is_ordered)) for loop in stage.loops
        ]
        unfused = self._table(self._inline(), [], [])
        schedule = self._table(list(map(self._range, stage.rvars)), [], loops, [], unfused, [])
        values, args = (self._unions(list(map(self._expr, part))) for part in (stage.values, stage.args))
        return self._table(_byte(is_pure), *self._expr(stage.predicate or _TRUE), *values, *args, schedule, [], "")

    def _range(self, item: Range, *rest: _Slot) -> _Slot:
        return self._table(item.var, *self._expr(item.min), *self._expr(item.extent), *rest)

    def _inline(self) -> _Slot:
        return self._table("", _int(-1), "")

    def _type(self, kind: Type) -> _Slot:
        return self._table(_byte(TYPE_CODES.index(kind.code)), _byte(kind.bits), _int(1))

    def _expr(self, root: Expr | None) -> _Union:
        """A node with several users becomes a Let, as after Halide's own CSE, or loading would expand it each time."""
        if root is None:
            return self._tagged("undefined")
        nodes = postorder([root])
        users = Counter(arg for node in nodes for arg in node.args)
        written: dict[Expr, _Union] = {}
        lets = []
        for node in nodes:
            written[node] = self._node(node, [written[arg] for arg in node.args])
            if users[node] > 1 and not _is_trivial(node):
                self._lets += 1
                lets.append((name := f"common${self._lets}", written[node]))
                written[node] = self._variable(name, node.type)
        body = written[root]
        for name, value in reversed(lets):
            body = self._tagged("let", name, *value, *body)
        return body

    def _node(self, node: Expr, args: Sequence[_Union]) -> _Union:
        operands = [field for arg in args for field in arg]
        match node.op:
            case "const" if node.type.code == "handle":
                return self._tagged("string", node.name)
            case "const":
                tag = "float" if node.type.is_float else node.type.code
                return self._tagged(tag, _Slot(_NUMBERS[tag], node.value), self._type(node.type))
            case "var" | "param":
                return self._variable(node.name, node.type, node.name if node.op == "param" else "")
            case "cast" | "reinterpret":
                return self._tagged(node.op, *operands, self._type(node.type))
            case "func":
                return self._call(node, args, FUNC_CALL, self._indices[node.name])
            case "image":
                return self._call(node, args, IMAGE_CALL, parameter=node.name)
            case "call" | "effect":
                return self._call(node, args, self._call_types[node.name])
        return self._tagged(node.op, *operands)

    def _variable(self, name: str, kind: Type, parameter: str = "") -> _Union:
        return self._tagged("variable", name, self._type(kind), parameter, "", self._table(_byte(0)))

    def _call(self, node: Expr, args: Sequence[_Union], kind: int, func: int = -1, parameter: str = "") -> _Union:
        return self._tagged(
            "call", node.name, *self._unions(args), _byte(kind), _int(func), _int(int(node.value)), "", parameter,
            self._type(node.type),
        )  # fmt: skip

    def _tagged(self, tag: str, *fields: Any) -> _Union:
        return _byte(TAGS.index(tag)), self._table(*fields)

    def _unions(self, items: Sequence[_Union]) -> _Union:
        tags = self._builder.CreateByteVector(bytes(tag.value for tag, _ in items))
        return _offset(tags), self._field([table for _, table in items])

    def _table(self, *values: Any) -> _Slot:
        """Every field is written, default or not, since the edits that schedule a copy patch fields in place."""
        fields = list(map(self._field, values))
        self._builder.StartObject(len(fields))
        for slot, (kind, value) in enumerate(fields):
            getattr(self._builder, f"Prepend{kind}Slot")(slot, value, 0 if kind == "UOffsetTRelative" else None)
        return _offset(self._builder.EndObject())

    def _field(self, value: _Slot | str | Sequence[_Slot | str]) -> _Slot:
        if isinstance(value, _Slot):
            return value
        if isinstance(value, str):
            return _offset(self._builder.CreateString(value))
        items = list(map(self._field, value))
        self._builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            self._builder.PrependUOffsetTRelative(item.value)
        return _offset(self._builder.EndVector())


def _is_trivial(node: Expr) -> bool:
    """Returns whether Halide's CSE would leave the node in place: a leaf, perhaps cast or combined with constants."""
    while node.op in ("cast", "add", "sub", "mul", "div"):
        varying = [arg for arg in node.args if arg.op != "const"]
        if len(varying) != 1:
            return not varying
        node = varying[0]
    return node.op in ("const", "var", "param") or node.name == "undef"
