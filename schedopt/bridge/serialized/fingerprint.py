"""Hashes all that a pipeline says, in a way that does not depend on the names that Halide made up.

The Graph leaves out much that changes memory, such as fold factors and the conditions of specializations, so this
walks every field of the serialized pipeline instead. The walk gives a list of numbers and names. Each Func and input
is then renamed to its label, and each generated Var to its rank, so that v12 and v15 hash like v40 and v41. Halide
lists Funcs and Parameters in the order of their names, so those lists are sorted again after the renaming.
"""

import hashlib
import re
import struct
from collections.abc import Iterator, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

from schedopt.bridge.serialized import slots
from schedopt.bridge.serialized.flat import Record
from schedopt.bridge.serialized.parameters import Settings, bound_buffers, box_of, strides_of
from schedopt.bridge.serialized.read_expr import FUNC_CALL, IMAGE_CALL, TAGS
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.ir.expr import Expr
from schedopt.ir.graph import Graph
from schedopt.schedule.names import label_funcs, label_inputs

# The kind of each field of each table, in order. A capitalized word is a table, [x] is a list whose order counts, and
# {x} one whose order does not. B, i and q are numbers of 1, 4 and 8 bytes, and - is a field that makes no difference.
_LAYOUTS = {
    "Pipeline": "{Func} [name] [check] - {Parameter} {Input} {Buffer} text text",
    "Func": "name name [Type] [Type] i [name] Schedule Stage [Stage] text [name] "
    "[Argument] text B B expr B B B [text] B",
    "Schedule": "Level Level Level [Storage] [Bound] [Bound] {Wrapper} B B B expr expr",
    "Stage": "B expr [value] [expr] Loops [Branch]",
    "Loops": "[RVar] [Split] [Loop] [Prefetch] Fusion [FusedPair] B B B B",
    "Level": "name i name B",
    "Storage": "name expr expr expr B",
    "Bound": "name expr expr expr expr",
    "Wrapper": "name func",
    "Branch": "expr Stage text",
    "RVar": "name expr expr",
    "RDom": "B [RVar] expr",
    "Split": "name name name expr B B B",
    "Loop": "name B B B B",
    "Prefetch": "name name name expr B name",
    "Fusion": "Level [name] [B]",
    "FusedPair": "name name i i name",
    "Argument": "B func name expr name",
    "Parameter": "B B Type i name i [Constraint] B q expr expr expr expr",
    "Constraint": "expr expr expr expr expr",
    "Input": "B Type i name",
    "Buffer": "B name Type i [Extent] pixels",
    "Extent": "i i i",
    "Type": "B B i",
    "check": "expr expr",
    **dict.fromkeys(("int", "uint", "float"), "q Type"),
    **dict.fromkeys(("cast", "reinterpret"), "expr Type"),
    **dict.fromkeys(TAGS[TAGS.index("add") : TAGS.index("not")], "expr expr"),
    "not": "expr",
    "select": "expr expr expr",
    "string": "text",
    "let": "binding expr expr",
    "variable": "use Type name name RDom",
    "call": "name [expr] callee func i name name Type",
    "load": "name expr expr name name - Type",
    "ramp": "expr expr i",
    "broadcast": "expr i",
    "shuffle": "[expr] [i]",
    "reduce": "expr B i",
    "undefined": "",
}
_UNIONS = ("expr", "value", "check")  # A union takes two slots: its tag, then its table.
_NUMBERS = {"B": struct.Struct("<B"), "i": struct.Struct("<i"), "q": struct.Struct("<q")}
_GENERATED = re.compile(r"([vr]|.+\$)([0-9]+)", re.DOTALL)
_RVAR = re.compile(r"(.+)(\$[xyzw])", re.DOTALL)
_int_at, _short_at = struct.Struct("<i").unpack_from, struct.Struct("<H").unpack_from


def _fields(layout: str) -> Iterator[tuple[int, str, str]]:
    """Yields the offset in the table's index, the opening bracket if any, and the kind of each field."""
    offset = 4
    for word in layout.split():
        kind = word.strip("[]{}")
        if kind != "-":
            yield offset, word[0] if kind != word else "", kind
        offset += 4 if kind in _UNIONS else 2


_FIELDS = {table: list(_fields(layout)) for table, layout in _LAYOUTS.items()}


class Fingerprint(NamedTuple):
    """The hash of a pipeline, with the stable names of its Funcs and inputs and of its generated Vars."""

    digest: str
    labels: Mapping[str, str]
    var_labels: Mapping[str, str]


def fingerprint(snapshot: Snapshot, *, with_pixels: bool = False) -> Fingerprint:
    """Hashes the algorithm, the schedule, the Parameters' settings, and the shapes of bound and embedded Buffers.

    The pixels of those Buffers count too with `with_pixels`, or if the size of some allocation could depend on them.
    """
    graph = snapshot.graph
    labels = label_inputs(graph) | label_funcs(graph).of
    labels |= {
        name: f"b#{rank}"
        for rank, name in enumerate(sorted(filter(re.compile(r"b[0-9]+").fullmatch, graph.embedded), key=_by_counter))
    }
    walk = _Tokenizer(snapshot.data)
    tokens = walk.tokens("Pipeline", Record.root(snapshot.data).Pos)
    parameters = dict(sorted(snapshot.parameters.items(), key=lambda item: _renamed(item[0], labels)))
    settings = Settings.of(parameters)
    carrier = Record.root(settings.carrier).children(slots.FUNCS)[0].child(slots.PURE_STAGE)
    tokens += _Tokenizer(settings.carrier).tokens("Stage", carrier.Pos)
    tokens += [part for item in (*settings.keys, *settings.alignments) for part in item]
    pixels = dict(walk.pixels)
    for name, buffer in bound_buffers(parameters).items():
        tokens += [name, box_of(buffer), strides_of(buffer)]
    if with_pixels or walk.reads_outside_values or _reads_choose_regions(graph):
        pixels |= {name: memoryview(array.tobytes()) for name, array in snapshot.bound_arrays().items()}
        tokens.append([[name, hashlib.sha256(data).digest()] for name, data in pixels.items()])
    names = set(_names_in(tokens))
    ranks = _ranks(names, labels)
    table = ranks | labels
    text = _spelled(tokens, {name: _renamed(name, table) for name in names})
    return Fingerprint(hashlib.sha256(text.encode()).hexdigest(), labels, ranks)


def _find_fields(data: bytes, table: str, index: int) -> list[tuple[int, int, str, str]]:
    """Returns where each field lies in the tables that share an index, and where its tag does if it is a union."""

    def entry(offset: int) -> int:
        return _short_at(data, index + offset)[0] if offset < _short_at(data, index)[0] else 0

    return [
        (entry(offset + 2), entry(offset), bracket, kind) if kind in _UNIONS else (entry(offset), 0, bracket, kind)
        for offset, bracket, kind in _FIELDS[table]
    ]


class _Tokenizer:
    """Turns tables into tokens: a str is a name, a list holds items whose order does not count, the rest is data."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._func_names = Record.root(data).texts(slots.FUNC_NAMES)
        self._lets: dict[bytes, int] = {}
        self._in_value = False
        self._present = cache(partial(_find_fields, data))
        self.pixels: list[tuple[str, memoryview]] = []  # of each embedded Buffer
        self.reads_outside_values = False  # as in a reduction domain, an update's index or a specialization

    def tokens(self, table: str, at: int) -> list[Any]:
        if table == "Func":
            self._lets = {}
        out: list[Any] = []
        self._table(table, at, out)
        return out

    def _table(self, table: str, at: int, out: list[Any]) -> None:
        data = self._data
        for field, tags, bracket, kind in self._present(table, at - _int_at(data, at)[0]):
            if kind == "B" and not bracket:
                out.append(data[at + field] if field else 0)
            elif tags:
                if not bracket:
                    self._expr(data[at + tags], at + field, out)
                    continue
                outer, self._in_value = self._in_value, self._in_value or kind == "value"
                items = self._items(at + field, 4)
                out.append(len(items))
                for tag, item in zip(self._items(at + tags, 1), items, strict=True):
                    if kind == "check":
                        self._table(kind, item + _int_at(data, item)[0], out)
                    else:
                        self._expr(data[tag], item, out)
                self._in_value = outer
            elif not bracket:
                self._field(kind, at + field if field else 0, out)
            else:
                items = self._items(at + field, 1 if kind == "B" else 4) if field else range(0)
                if bracket == "{":
                    out.append([self.tokens(kind, item + _int_at(data, item)[0]) for item in items])
                    continue
                out.append(len(items))
                for item in items:
                    self._field(kind, item, out)

    def _expr(self, tag: int, at: int, out: list[Any]) -> None:
        out.append(tag)
        self._table(TAGS[tag], at + _int_at(self._data, at)[0], out)

    def _field(self, kind: str, at: int, out: list[Any]) -> None:
        """Reads the field at the address `at`, which is 0 if the field was left out."""
        data = self._data
        if kind in _NUMBERS:
            out.append(_NUMBERS[kind].unpack_from(data, at)[0] if at else 0)
        elif kind == "func":
            number = _int_at(data, at)[0] if at else 0
            out.append(self._func_names[number] if number >= 0 else None)
        elif kind == "callee":
            out.append(data[at] if at else 0)
            self.reads_outside_values |= out[-1] in (IMAGE_CALL, FUNC_CALL) and not self._in_value
        elif not at:
            out.append(None)
        elif kind in _FIELDS:
            self._table(kind, at + _int_at(data, at)[0], out)
        elif kind == "pixels":
            span = self._items(at, 1)
            name = next(token for token in out if isinstance(token, str))
            self.pixels.append((name, memoryview(data)[span.start : span.stop]))
        else:
            start = at + _int_at(data, at)[0] + 4
            text = bytes(data[start : start + _int_at(data, start - 4)[0]])
            if kind == "binding":
                self._lets.setdefault(text, len(self._lets))
            is_let = kind in ("binding", "use") and text in self._lets
            out.append(self._lets[text] if is_let else text if kind == "text" else text.decode())

    def _items(self, at: int, stride: int) -> range:
        start = at + _int_at(self._data, at)[0] + 4
        return range(start, start + stride * _int_at(self._data, start - 4)[0], stride)


def _reads_choose_regions(graph: Graph) -> bool:
    """Returns whether a value that is read is used as an index, or is read at one fixed place like a setting."""
    for stage in (stage for func in graph.funcs.values() for stage in func.stages):
        reads: set[Expr] = set()
        varies: set[Expr] = set()
        for node in stage.nodes:
            is_read, has_read = node.op in ("func", "image"), not reads.isdisjoint(node.args)
            if node.op == "var" or not varies.isdisjoint(node.args):
                varies.add(node)
            if is_read and (has_read or node not in varies):
                return True
            if is_read or has_read:
                reads.add(node)
    return False


def _names_in(tokens: list[Any]) -> Iterator[str]:
    for token in tokens:
        if type(token) is str:
            yield token
        elif type(token) is list:
            for item in token:
                yield from _names_in(item)


def _by_counter(name: str) -> tuple[int, str]:
    return len(name), name


def _ranks(names: set[str], labels: Mapping[str, str]) -> dict[str, str]:
    """Numbers the generated names that have no label, in the order made. `names` may be paths such as x.v7."""
    parts = {_RVAR.sub(r"\1", part) for name in names for part in name.split(".")}
    generated = [
        found for part in sorted(parts - labels.keys(), key=_by_counter) if (found := _GENERATED.fullmatch(part))
    ]
    return {
        found[0]: f"{stem}#{rank}"
        for stem in {found[1] for found in generated}
        for rank, found in enumerate(found for found in generated if found[1] == stem)
    }


def _renamed(name: str, table: Mapping[str, str]) -> str:
    def part(text: str) -> str:
        found = None if text in table else _RVAR.fullmatch(text)
        return table.get(found[1], found[1]) + found[2] if found else table.get(text, text)

    return ".".join(map(part, name.split(".")))


def _spelled(tokens: list[Any], names: Mapping[str, str]) -> str:
    """Returns the tokens as text, with stable names, and with each unordered list sorted."""

    def unordered(items: list[list[Any]]) -> list[bytes]:
        return sorted(hashlib.sha256(_spelled(item, names).encode()).digest() for item in items)

    return repr(
        [names[token] if type(token) is str else unordered(token) if type(token) is list else token for token in tokens]
    )
