"""Seeded random pipelines of every kind, for holding plans to the pipeline as written.

Every value is a small integer or a multiple of a quarter. So nothing overflows, no float is ever rounded, and any
correct schedule gives the same bits with no need for strict_float.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import halide as hl
import numpy as np

WHOLE = [kind(bits) for kind in (hl.UInt, hl.Int) for bits in (8, 16, 32, 64)]
SUMMABLE = [*WHOLE, hl.Float(32), hl.Float(32), hl.Float(64)]
TYPES = [*SUMMABLE, hl.UInt(8), hl.Int(32), hl.Float(32), hl.Float(16), hl.Bool()]
VARS = hl.vars("x y z w")
INDEXINGS = ("shift", "down", "up", "flip", "skew", "transpose", "param", "wrap", "gather")
KINDS = ("stencil", "cast", "choice", "tuple", "sum", "updates", "predicate", "argmax", "histogram", "scan")
_BOUNDARIES = (*["repeat_edge"] * 4, "mirror_interior", "repeat_image", "constant_exterior", *[""] * 7)
_MOST_COPIES, _MOST_WORK = 9, 600  # of an input's load in the pipeline as written, in its code and for each pixel
_FIRST_WITH_EDGES = 3000  # Earlier seeds stand for faults in the tests, so they keep their pipelines.
_SMALL = {
    1: [(60, 700)],
    2: [(30, 140), (17, 60)],
    3: [(20, 70), (9, 24), (3, 3)],
    4: [(9, 34), (5, 9), (3, 5), (2, 2)],
}
_LARGE = {1: (100_000,), 2: (512, 300), 3: (320, 160, 3), 4: (64, 40, 24, 2)}


@dataclass(eq=False)
class Node:
    func: Any
    rank: int
    readable: Sequence[int] = (0,)  # the elements that may be read
    is_tame: bool = True  # its values lie within 1,024 of zero
    copies: int = 1
    work: int = 1
    readers: list["Node"] = field(default_factory=list)


class Algorithm:
    """One pipeline, with the arguments to plan it with. `features` names what it holds."""

    _copies: int
    _work: int

    def __init__(self, seed: int) -> None:
        self._rng = rng = random.Random(seed)
        self.rank = rng.choice([1, 2, 2, 2, 2, 3, 3, 4])
        self.features = {f"{self.rank}D"}
        self._has_edges = seed >= _FIRST_WITH_EDGES
        self.is_pointwise = self._has_edges and self._chance(0.15, "in place")
        self.is_streamed = self._has_edges and self._chance(0.3, "streamed")
        self.is_compiled = self._has_edges and self._chance(0.2, "compiled")
        self.offset, self.reach = hl.Param(hl.Int(32), "offset", 2), hl.Param(hl.Int(32), "reach", 3)
        self.inputs: list[tuple[Any, bool]] = []  # each with whether it has a boundary condition
        self._reads: list[Node] = []
        self._nodes = [self._input(index) for index in range(rng.choice([1, 1, 2]))]
        for index in range(rng.randint(2, 4)):
            self._add(f"stage_{chr(97 + index)}")
        self.outputs = self._outputs()
        self.work = sum(node.work for node in self.outputs)
        is_large = self.work < 150 and rng.random() < 0.5
        self.size = _LARGE[self.rank] if is_large else tuple(rng.randint(*span) for span in _SMALL[self.rank])
        self.options: dict[str, Any] = {"sizes": self.size, "threads": 2}
        self.pinned: list[Any] = []  # the Funcs that the partial schedule in `options` puts at root
        self._constrain()
        self._schedule()
        self.pipeline = hl.Pipeline([node.func for node in self.outputs])

    def _chance(self, share: float, feature: str) -> bool:
        if happens := self._rng.random() < share:
            self.features.add(feature)
        return happens

    def _input(self, index: int) -> Node:
        rank = self.rank if not index else self._rng.randint(1, self.rank)
        image = hl.ImageParam(self._rng.choice(SUMMABLE), rank, f"input_{chr(97 + index)}")
        boundary = "" if self.is_pointwise else self._rng.choice(_BOUNDARIES)
        self.inputs.append((image, bool(boundary)))
        exterior = [hl.cast(image.type(), 7)] * (boundary == "constant_exterior")
        func = getattr(hl.BoundaryConditions, boundary)(image, *exterior) if boundary else hl.Func(image)
        return Node(func, rank)

    # Reading and writing values

    def _read(self, node: Node, at: Sequence[Any], kind: Any, times: int = 1) -> Any:
        """Returns the node's value as `kind`. `times` is how often the reader does this for each of its points."""
        self._reads.append(node)
        self._copies, self._work = self._copies + node.copies, self._work + node.work * times
        value = node.func[tuple(at)]
        value = hl.Expr(value[self._rng.choice(node.readable)] if node.func.outputs() > 1 else value)
        if not node.is_tame:
            value = hl.clamp(value, -1024, 1024) if value.type().is_float() else hl.i32(value & 127)
        return _converted(value, kind)

    def _at(self, node: Node, free: Sequence[Any], indexing: str = "") -> list[Any]:
        """Returns indices into `node`, made from the reader's variables."""
        rng = self._rng
        at = [free[dim] if dim < len(free) else hl.Expr(rng.randint(0, 2)) for dim in range(node.rank)]
        dim, step = rng.randrange(min(node.rank, 3)), rng.randint(-2, 2)
        indexing = "" if self.is_pointwise else indexing
        self.features.add(indexing or "pointwise")
        if indexing == "transpose":
            at[0], at[dim] = at[dim], at[0]
        elif indexing == "gather":
            table = rng.choice(self._nodes[: len(self.inputs)])
            at[dim] = hl.clamp(self._read(table, self._at(table, free), hl.Int(32)) / 8, 0, 20)
        elif indexing:
            var, other = at[dim], rng.choice(free)
            at[dim] = {
                "shift": var + step,
                "down": 2 * var + step,
                "up": (var + step) / rng.choice([2, 2, 3]),
                "flip": rng.choice([step, 30]) - var,
                "skew": var + other if step > 0 else var - other,
                "param": var + self.offset if step else var * self.offset,
                "wrap": (var + step) % 5,
            }[indexing]
        return at

    def _source(self, copies: int = 1, times: int = 1) -> Node:
        """Prefers a recent node that nothing reads yet, among those that keep the pipeline quick as written."""
        fitting = [
            node
            for node in self._nodes
            if self._copies + node.copies * copies <= _MOST_COPIES and node.work * copies * times <= _MOST_WORK
        ] or self._nodes[:1]
        unread = [node for node in fitting if not node.readers and node not in self._reads]
        return self._rng.choice(unread[-2:] if unread and self._rng.random() < 0.8 else fitting)

    def _mixture(self, free: Sequence[Any], kind: Any) -> Any:
        rng = self._rng
        taps, working = rng.randint(1, 3), rng.choice([*[hl.Int(32), hl.Float(32)] * 4, hl.Int(64), hl.Float(64)])
        node, indexing = self._source(taps), rng.choice([*INDEXINGS, *["shift"] * 6])
        value = self._read(node, self._at(node, free, indexing), working)
        for _ in range(taps - 1):
            value += self._read(node, self._at(node, free, rng.choice([indexing, "shift"])), working) * rng.randint(
                -2, 3
            )
        if rng.random() < 0.4:
            other = self._source()
            value -= self._read(other, self._at(other, free), working)
        for step in range(rng.choice([0, 0, 1, 4])):  # costly work is what makes storing a Func pay
            value = (
                hl.floor(hl.sqrt(hl.abs(value) * 64 + step))
                if working.is_float()
                else (value * value + step) >> 3 & 255
            )
        return _tamed(value * 0.25 if working.is_float() else value, kind)

    # The kinds of Func. Each defines node.func.

    def _add(self, name: str) -> None:
        rng = self._rng
        kind = rng.choice(KINDS[:4] if self.is_pointwise else [*KINDS, *["stencil"] * 5])
        node = Node(hl.Func(name), self.rank if rng.random() < 0.85 or self.is_pointwise else rng.randint(1, 4))
        self.features.add(kind)
        self._define(node, getattr(self, f"_{kind}"))

    def _define(self, node: Node, how: Any) -> Node:
        self._copies, self._work, self._reads = 0, 1, []
        how(node, tuple(VARS[: node.rank]))
        node.copies, node.work = max(1, self._copies), self._work
        for source in self._reads:
            source.readers += [] if node in source.readers else [node]
        self._nodes.append(node)
        return node

    def _stencil(self, node: Node, free: tuple[Any, ...]) -> None:
        node.func[free] = self._mixture(free, self._rng.choice(TYPES))

    def _cast(self, node: Node, free: tuple[Any, ...]) -> None:
        source, kind = self._source(), self._rng.choice(SUMMABLE)
        node.func[free] = self._read(source, self._at(source, free), kind)
        node.is_tame = kind.is_float() or kind.bits() == 8 or kind.is_int()  # a negative value may have wrapped

    def _choice(self, node: Node, free: tuple[Any, ...]) -> None:
        kind, rng = self._rng.choice(TYPES), self._rng
        test = rng.choice(free) % 3 == 1 if rng.random() < 0.5 else self._mixture(free, hl.Bool())
        node.func[free] = hl.select(test, self._mixture(free, kind), self._mixture(free, kind))

    def _tuple(self, node: Node, free: tuple[Any, ...]) -> None:
        node.func[free] = tuple(self._mixture(free, self._rng.choice(TYPES)) for _ in range(2))
        node.readable = [self._rng.randrange(2)] if self._chance(0.6, "unread element") else [0, 1]

    def _window(self, free: Sequence[Any], kind: Any) -> tuple[Any, Any]:
        """Returns an RDom, and a value that slides with it."""
        rng = self._rng
        first = self.reach if self._chance(0.25, "param extent") else rng.randint(2, 5)
        r = hl.RDom([(rng.randint(-2, 0), first), *[(0, rng.randint(2, 3))] * (rng.random() < 0.3)])
        times = 5 * 3 ** (r.dimensions() - 1)
        source = self._source(1, times)
        at = self._at(source, free)
        for index in range(r.dimensions()):
            dim = rng.randrange(source.rank)
            at[dim] = at[dim] + r[index] if rng.random() < 0.8 or index else r[index]
        return r, self._read(source, at, kind, times)

    def _sum(self, node: Node, free: tuple[Any, ...]) -> None:
        value = self._window(free, self._rng.choice(SUMMABLE))[1]
        node.func[free], node.is_tame = self._rng.choice([hl.sum, hl.sum, hl.maximum, hl.minimum])(value), False

    def _updates(self, node: Node, free: tuple[Any, ...]) -> None:
        func, kind, node.is_tame = node.func, self._rng.choice(SUMMABLE), False
        func[free] = self._mixture(free, kind)
        func[free] += self._window(free, kind)[1]
        if self._chance(0.4, "edge update") and node.func.name().startswith("stage"):
            func[(1, *free[1:])] = func[(0, *free[1:])]
        func[free] = hl.max(func[free], self._mixture(free, kind))

    def _predicate(self, node: Node, free: tuple[Any, ...]) -> None:
        kind, node.is_tame = self._rng.choice(SUMMABLE), False
        r, value = self._window(free, kind)
        r.where(self._rng.choice([value > 40, (r.x + free[0]) % 3 != 0, r.x <= free[-1]]))
        node.func[free] = hl.cast(kind, 1)
        node.func[free] += value

    def _argmax(self, node: Node, free: tuple[Any, ...]) -> None:
        func, kind = node.func, self._rng.choice(SUMMABLE)
        r, value = self._window(free, kind)
        func[free] = (hl.cast(kind, 0), 0)
        func[free] = (hl.max(func[free][0], value), hl.select(value > func[free][0], r.x, func[free][1]))
        node.readable, node.is_tame = self._rng.choice([[0], [1], [0, 1]]), False

    def _histogram(self, node: Node, free: tuple[Any, ...]) -> None:
        kind, node.is_tame = self._rng.choice(SUMMABLE), False
        r = hl.RDom([(0, self._rng.randint(5, 12)), (0, self.reach)])
        source = self._source(1, 36)
        at = [r.x, r.y + (free[1] if len(free) > 1 else 0), *free[2:], 0, 0][: source.rank]
        bucket = hl.clamp(self._read(source, at, hl.Int(32), 36) / 8, 0, 15)
        node.func[free] = hl.cast(kind, 0)
        node.func[(bucket, *free[1:])] += hl.cast(kind, 1)

    def _scan(self, node: Node, free: tuple[Any, ...]) -> None:
        func, kind, node.is_tame = node.func, self._rng.choice(SUMMABLE), False
        length = self.reach * 4 if self._chance(0.3, "param extent") else self._rng.randint(3, 12)
        r, dim = hl.RDom([(1, length)]), self._rng.randrange(len(free))
        self._copies = _MOST_COPIES // 2  # as written, the whole scan is run for each point that is read
        func[free] = self._mixture(free, kind)
        self._copies, self._work = self._copies - _MOST_COPIES // 2, self._work * 16
        for here, before in [(r.x, r.x - 1), (length - r.x, length - r.x + 1)][: self._rng.randint(1, 2)]:
            func[(*free[:dim], here, *free[dim + 1 :])] += func[(*free[:dim], before, *free[dim + 1 :])]

    # Outputs, constraints and schedules

    def _outputs(self) -> list[Node]:
        def first(node: Node, free: tuple[Any, ...]) -> None:
            unread = [other for other in self._nodes if not other.readers][-3:]
            total = sum(self._read(other, self._at(other, free), hl.Int(32)) for other in unread)
            total = total + self._edge_cases(free) if self._has_edges else total
            kind = self.inputs[0][0].type() if self.is_pointwise else self._rng.choice(SUMMABLE)
            node.func[free] = _tamed(total, kind)
            if not self.is_pointwise and self._chance(0.15, "output with an update"):
                node.func[free] += self._window(free, kind)[1]
                node.is_tame = False

        def second(node: Node, free: tuple[Any, ...]) -> None:
            self._nodes.remove(outputs[0])
            value = self._mixture(free, hl.Int(32))
            if self._chance(0.6, "output reads output"):
                value += self._read(outputs[0], free, hl.Int(32))
            node.func[free] = (value, hl.f32(value) * 0.5) if self._chance(0.3, "Tuple output") else value

        outputs = [self._define(Node(hl.Func("out"), self.rank), first)]
        if self._rng.random() < 0.3:
            outputs.append(self._define(Node(hl.Func("second_out"), self.rank), second))
        return outputs

    def _edge_cases(self, free: tuple[Any, ...]) -> Any:
        """Returns a value that is wrong if a Param loses a bit, or if two things of one name are taken for one."""
        value = hl.Expr(0)
        if self._chance(0.3, "64-bit Params"):
            count, start = hl.Param(hl.Int(64), "count", 2**53 + 1), hl.Param(hl.Float(64), "start", 2**24 + 1)
            value += hl.i32((count + free[0]) % 7) + hl.i32(start - hl.f64(2**24))
        if self._chance(0.3, "colliding names"):
            twin, kind = hl.Func("twin"), self._rng.choice(["Param", "Buffer"])
            self._table = np.arange(5, 21, dtype=np.int32)
            other = hl.Param(hl.Int(32), twin.name(), 3) if kind == "Param" else hl.Buffer(self._table, twin.name())
            read = other if kind == "Param" else other[VARS[0] & 15]
            twin[VARS[0]] = hl.i32(hl.floor(hl.sqrt(hl.f32((read + VARS[0]) & 255) * 64)))
            value += twin[free[-1]] + twin[free[-1] + 1]
        return value

    def _constrain(self) -> None:
        self.reach.set_range(1, 3)
        image, has_boundary = self.inputs[0]
        if has_boundary and self._chance(0.25, "constraint"):
            image.dim(0).set_min(0)
        if self._chance(0.15, "constraint"):
            image.dim(0).set_stride(hl.Expr())
        out = self.outputs[0].func
        if self._chance(0.15, "constraint"):
            out.output_buffers()[0].dim(0).set_min(0)
        if self.rank > 2 and self._chance(0.4, "constraint"):
            out.bound(VARS[self.rank - 1], 0, self.size[-1])

    def _schedule(self) -> None:
        rng, used = self._rng, self._used()
        stages = [node for node in used if node.func.name().startswith("stage")]
        if self._chance(0.35, "limit"):
            self.options["memory_limit"] = rng.choice(["60%", "30%", "8KiB"])
        if stages and self._chance(0.15, "partial schedule"):
            self.pinned = [node.func for node in rng.sample(stages, min(len(stages), rng.randint(1, 2)))]
            self.options["schedule"] = "\n".join(
                f"{func.name().partition('$')[0]}.compute_root()" for func in self.pinned
            )
        elif self._chance(0.35, "author's schedule"):
            self.options["moves"] = ("order", "recompute", "place")
            for node in (*self.outputs, *reversed(stages)):
                self._place(node, is_output=node in self.outputs)

    def _place(self, node: Node, is_output: bool) -> None:
        rng, func = self._rng, node.func
        if not is_output and rng.random() < 0.35:
            return
        reader = self.outputs[-1]
        is_only_reader = len(node.readers) == 1 and node.readers[0] is reader
        if not is_output and is_only_reader and not reader.func.has_update_definition():
            func.compute_at(reader.func, VARS[reader.rank - 1]) if rng.random() < 0.6 else func.compute_root()
        elif not is_output:
            func.compute_root()
        tail = rng.choice([hl.TailStrategy.GuardWithIf, hl.TailStrategy.Auto])
        if rng.random() < 0.4:
            func.vectorize(VARS[0], rng.choice([4, 8, 16]), tail)
        if node.rank > 1 and rng.random() < 0.3:
            func.split(VARS[node.rank - 1], VARS[node.rank - 1], hl.Var("inner"), rng.choice([2, 8]), tail)
        if node.rank > 1 and rng.random() < 0.3:
            func.parallel(VARS[node.rank - 1])

    def _used(self) -> list[Node]:
        used = list(self.outputs)
        for node in reversed(self._nodes):
            node.readers = [reader for reader in node.readers if reader in used]
            used += [node] if node.readers and node is not self.outputs[0] else []
        return used[::-1]


def _converted(value: Any, kind: Any) -> Any:
    """Casts a tame value. A float goes through int32, since a direct cast to a narrow integer is undefined."""
    return hl.cast(kind, hl.i32(value) if value.type().is_float() and not kind.is_float() else value)


def _tamed(value: Any, kind: Any) -> Any:
    """Brings any value that the generator makes within 1,024 of zero, as a `kind` that holds it exactly."""
    if kind.is_bool():
        return hl.i32(value) % 2 == 0
    if value.type().is_float() and kind.is_float():
        limit = 256 if kind.bits() == 16 else 1024
        return hl.cast(kind, hl.clamp(hl.floor(value * 4) * 0.25, -limit, limit))
    whole = hl.i32(value)
    return hl.cast(kind, whole if kind.bits() == 8 else (whole & 1023) - (0 if kind.is_uint() else 300))
