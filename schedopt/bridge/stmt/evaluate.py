"""Evaluates printed expressions in the scope of the lets and loops around them."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from schedopt.bridge.stmt.intrinsics import call
from schedopt.bridge.stmt.printed_expr import NAME, PrintedType, Tree, parse, read_type
from schedopt.bridge.stmt.values import (
    CONDITIONS,
    EITHER,
    OPERATORS,
    Lanes,
    Span,
    Unknown,
    Value,
    highest,
    lowest,
    typed,
)


@dataclass
class Shape:
    """A halide_buffer_t: [min, extent, stride] for each dimension."""

    dims: list[list[Value]]
    type_code: int = 0
    bits: int = 0
    pixels: np.ndarray | None = None  # of a bound input, whose values may decide sizes
    free_strides: Collection[int] = ()  # the dimensions whose stride the caller has yet to choose

    def stride(self, dim: int) -> Value:
        if dim in self.free_strides:
            raise Unknown("a stride")
        return self.dims[dim][2]

    def load(self, index: Value) -> Value:
        """The pixel at an offset from the buffer's first, counted in elements."""
        assert self.pixels is not None
        if type(index) is Lanes:
            return Lanes(map(self.load, index))
        if type(index) is Span:
            raise Unknown("a pixel whose position is not known exactly")
        index = index - sum(min(0, stride * (extent - 1)) for _, extent, stride in self.dims)
        position = [0] * self.pixels.ndim
        for dim, (_, extent, stride) in sorted(enumerate(self.dims), key=lambda item: -abs(item[1][2])):
            steps = np.clip(index // (abs(stride) or 1), 0, extent - 1)
            index = index - steps * abs(stride)
            position[dim] = steps if stride >= 0 else extent - 1 - steps
        kind = read_type(self.pixels.dtype.name) or PrintedType("uint", 1)
        return typed(self.pixels[tuple(position[::-1])], kind)


class Scope:
    """The names that a statement can see. A let is evaluated on first use, since few of them matter to memory."""

    __slots__ = ("_floats", "_parent", "_values")

    def __init__(
        self,
        values: dict[str, Value] | None = None,
        parent: "Scope | None" = None,
        floats: Callable[[str, int], Span] | None = None,
    ) -> None:
        """`floats` gives the value of a printed float of so many bits. The outermost scope needs it."""
        self._values = values or {}
        self._parent = parent
        self._floats: Callable[[str, int], Span] | None = parent._floats if parent else floats

    def let(self, name: str, text: str, shadows: bool) -> "Scope":
        """Returns the scope of the next statement. That is a new one only if the name hides another."""
        scope = Scope(parent=self) if shadows else self
        scope._values[name] = _Deferred(text, self)
        return scope

    def lookup(self, name: str) -> Value:
        value = self._find(name)
        if value is None:
            raise Unknown(name)
        return value.force() if type(value) is _Deferred else value

    def _find(self, name: str) -> Value:
        scope: Scope | None = self
        while scope is not None:
            if name in scope._values:
                return scope._values[name]
            scope = scope._parent
        return None

    def sources(self, text: str) -> set[str]:
        """The names that an expression depends on, with each let replaced by the names that it depends on."""
        found: set[str] = set()
        for name in set(NAME.findall(text)):
            value = self._find(name)
            found |= value.sources() if type(value) is _Deferred else {name}
        return found

    def definition(self, name: str) -> str | None:
        """The text of a let."""
        value = self._find(name)
        return str(value.source) if type(value) is _Deferred else None

    def value(self, text: str) -> Value:
        return self.evaluate(parse(text)[0])

    def condition(self, text: str) -> Value:
        """The value of a condition, which is EITHER if only a run would tell."""
        try:
            return self.value(text)
        except Unknown:
            return EITHER

    def evaluate(self, tree: Tree) -> Value:
        kind = tree[0]
        if kind == "call":
            return self._call(tree)
        if kind == "name":
            return self.lookup(tree[1])
        if kind == "int":
            return tree[1]
        if kind == "literal":
            assert self._floats
            return self._floats(tree[1], tree[2].bits) if tree[2].code == "float" else typed(int(tree[1]), tree[2])
        if kind == "let":
            return Scope({tree[1]: _Deferred(tree[2], self)}, self).evaluate(tree[3])
        if kind == "load" and (shape := self._find(f"{tree[1]}.buffer")) and getattr(shape, "pixels", None) is not None:
            return shape.load(self.evaluate(tree[2]))
        raise Unknown(f"the pixels of {tree[1]}" if kind == "load" else "a string")

    def _call(self, tree: Tree) -> Value:
        name = tree[1]
        if name == "_halide_buffer_init":
            type_code, bits, rank = map(self.evaluate, tree[8:11])
            fields = self.evaluate(tree[11]) if rank else []
            dims = [
                [lowest(fields[at]), highest(fields[at + 1]), highest(fields[at + 2])] for at in range(0, 4 * rank, 4)
            ]
            return Shape(dims, type_code, bits)
        try:
            operands = [self.evaluate(operand) for operand in tree[3:]]
        except Unknown:
            if name in CONDITIONS:
                return EITHER
            raise
        if name in OPERATORS:
            for operand in operands:
                if type(operand) is Span or type(operand) is Lanes:
                    break
            else:
                return OPERATORS[name](*operands)
        return _BUFFER_CALLS[name](*operands) if name in _BUFFER_CALLS else call(name, tree[2], operands)


class _Deferred:
    __slots__ = ("_scope", "_sources", "_value", "source")

    def __init__(self, source: str | Tree, scope: Scope) -> None:
        self.source, self._scope = source, scope
        self._value: Value = None
        self._sources: set[str] | None = None

    def force(self) -> Value:
        if self._value is None:
            source = self.source
            try:
                self._value = self._scope.value(source) if isinstance(source, str) else self._scope.evaluate(source)
            except Unknown as unknown:
                self._value = unknown
        if type(self._value) is Unknown:
            raise Unknown(*self._value.args)
        return self._value

    def sources(self) -> set[str]:
        if self._sources is None:
            self._sources = self._scope.sources(str(self.source))
        return self._sources


_BUFFER_CALLS: dict[str, Callable[..., Value]] = {
    "make_struct": lambda *fields: fields,
    "_halide_buffer_get_min": lambda shape, dim: shape.dims[dim][0],
    "_halide_buffer_get_extent": lambda shape, dim: shape.dims[dim][1],
    "_halide_buffer_get_stride": Shape.stride,
    "_halide_buffer_get_max": lambda shape, dim: shape.dims[dim][0] + shape.dims[dim][1] - 1,
    "_halide_buffer_is_bounds_query": lambda shape: False,
}
