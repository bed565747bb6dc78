"""Reads serialized expressions. Lets are substituted and equal nodes shared."""

from collections.abc import Mapping, Sequence

from flatbuffers import number_types as numbers

from schedopt.bridge.serialized import slots
from schedopt.bridge.serialized.flat import Record
from schedopt.ir.expr import BOOL, INT32, Expr, Type

TAGS = (
    "none", "int", "uint", "float", "string", "cast", "reinterpret", "add", "sub", "mul", "div", "mod", "min",
    "max", "eq", "ne", "lt", "le", "gt", "ge", "and", "or", "not", "select", "load", "ramp", "broadcast", "let",
    "call", "variable", "shuffle", "reduce", "undefined",
)  # fmt: skip
_ARITHMETIC = {"add", "sub", "mul", "div", "mod", "min", "max"}
_TESTS = {"eq", "ne", "lt", "le", "gt", "ge", "and", "or"}
_LITERALS = {"int": numbers.Int64Flags, "uint": numbers.Uint64Flags, "float": numbers.Float64Flags}
IMAGE_CALL, FUNC_CALL = 0, 4  # two members of Halide's CallType, which indexes _CALL_KINDS
_CALL_KINDS = ("image", "effect", "effect", "call", "func", "call", "call")
TYPE_CODES = ("int", "uint", "float", "handle", "bfloat")


def read_type(record: Record) -> Type:
    return Type(TYPE_CODES[record.byte(slots.TYPE_CODE)], record.byte(slots.TYPE_BITS))


class ExprReader:
    """Reads the expressions of one Func, noting the Funcs that they call."""

    def __init__(self, func_names: Sequence[str], redirects: Mapping[str, str]) -> None:
        self._func_names = func_names
        self._redirects = redirects
        self._nodes: dict[tuple[object, ...], Expr] = {}
        self._lets: dict[str, Expr] = {}
        self.calls: dict[str, None] = {}

    def optional(self, parent: Record, slot: int) -> Expr | None:
        tag = parent.byte(slot)
        return None if TAGS[tag] in ("none", "undefined") else self._read(tag, parent.child(slot + 1))

    def one(self, parent: Record, slot: int) -> Expr:
        return self._read(parent.byte(slot), parent.child(slot + 1))

    def many(self, parent: Record, slot: int) -> tuple[Expr, ...]:
        return tuple([self._read(tag, record) for tag, record in parent.unions(slot)])

    def _node(self, op: str, type_: Type, args: tuple[Expr, ...] = (), name: str = "", value: float = 0) -> Expr:
        key = (op, type_, args, name, value)
        if key not in self._nodes:
            self._nodes[key] = Expr(*key)
        return self._nodes[key]

    def _read(self, tag: int, record: Record) -> Expr:
        op = TAGS[tag]
        if op in _ARITHMETIC or op in _TESTS:
            operands = self._operands(record, 2)
            return self._node(op, BOOL if op in _TESTS else operands[0].type, operands)
        if op in _LITERALS:
            value = record.number(slots.LITERAL_VALUE, _LITERALS[op])
            return self._node("const", read_type(record.child(slots.LITERAL_TYPE)), value=value)
        match op:
            case "variable":
                return self._variable(record)
            case "call":
                return self._call(record)
            case "let":
                return self._let(record)
            case "cast" | "reinterpret":
                return self._node(op, read_type(record.child(slots.CAST_TYPE)), self._operands(record, 1))
            case "not":
                return self._node(op, BOOL, self._operands(record, 1))
            case "select":
                choice = self._operands(record, 3)
                return self._node(op, choice[1].type, choice)
            case "string":
                return self._node("const", Type("handle", 64), name=record.text(slots.LITERAL_VALUE))
        return self._node("call", INT32, name=op)  # vector nodes, which the front end does not make

    def _operands(self, record: Record, count: int) -> tuple[Expr, ...]:
        return tuple([self.one(record, slot) for slot in slots.OPERANDS[:count]])

    def _variable(self, record: Record) -> Expr:
        name = record.text(slots.VARIABLE_NAME)
        if name in self._lets:
            return self._lets[name]
        op = "param" if record.text(slots.VARIABLE_PARAMETER) or record.text(slots.VARIABLE_BUFFER) else "var"
        return self._node(op, read_type(record.child(slots.VARIABLE_TYPE)), name=name)

    def _call(self, record: Record) -> Expr:
        args = self.many(record, slots.CALL_ARGS)
        op, name = _CALL_KINDS[record.byte(slots.CALL_KIND)], record.text(slots.CALL_NAME)
        if op == "func":
            index = record.number(slots.CALL_FUNC)
            written = self._func_names[index] if index >= 0 else name
            self.calls[written] = None
            name = self._redirects.get(written, written)
        return self._node(op, read_type(record.child(slots.CALL_TYPE)), args, name, record.number(slots.CALL_ELEMENT))

    def _let(self, record: Record) -> Expr:
        outer = self._lets
        self._lets = {**outer, record.text(slots.LET_NAME): self.one(record, slots.LET_VALUE)}
        body = self.one(record, slots.LET_BODY)
        self._lets = outer
        return body
