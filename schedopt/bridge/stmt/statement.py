"""Parses Halide's printed statement into a tree. Expressions stay text until something needs their value."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from schedopt.bridge.stmt.evaluate import Scope, Unknown, Value
from schedopt.errors import PipelineError


class Let(NamedTuple):
    name: str
    value: str


class Allocate(NamedTuple):
    name: str
    element_bytes: int
    elements: str
    memory: str
    condition: str | None
    new: str = ""  # the expression that supplies the memory, if not Halide's allocator

    @property
    def is_constant(self) -> bool:
        return _CONSTANT.fullmatch(self.elements) is not None

    def bytes_in(self, scope: Scope) -> Value:
        try:
            return np.maximum(scope.value(self.elements), 0) * self.element_bytes
        except Unknown as unknown:
            raise PipelineError(
                f"the size of {self.name} depends on {unknown}, which is not known before a run; "
                "bind the inputs, or bound() that Func"
            ) from None


class Store(NamedTuple):
    """Kept only where it tells the size of a GPU's shared memory."""

    name: str
    position: str
    value: str


class Free(NamedTuple):
    name: str


class Call(NamedTuple):
    function: str
    text: str


@dataclass(eq=False)
class Block:
    """`kind` is produce, a loop (for, parallel, gpu_block, ...), if, else, fork, branch or plain."""

    kind: str
    name: str = ""
    header: str = ""  # a loop's "min, extent", or a condition
    body: list["Node"] = field(default_factory=list)
    otherwise: "Block | None" = None
    operations: int = 0  # in this block's own lines
    lanes: int = 1
    # Facts about all that lies inside, so that walks can pass over what does not concern them.
    has_events: bool = False
    has_tasks: bool = False
    sized_depth: int = -1  # loops between here and the deepest allocation of run-time size; -1 if there is none

    @property
    def is_loop(self) -> bool:
        return self.kind in _LOOPS

    @property
    def is_on_device(self) -> bool:
        return self.kind.startswith("gpu_")


Node = Let | Allocate | Store | Free | Call | Block

_LOOPS = {"for", "parallel", "gpu_block", "gpu_thread", "gpu_lane"}
_CONSTANT = re.compile(r"[\d *+()]+")
_LOOP = re.compile(r"(for|parallel|gpu_block|gpu_thread|gpu_lane)(?:<\w+>)? \(([^,]+), (.*)\) \{")
_ALLOCATE = re.compile(r"allocate ([^\[]+)\[(\(.*?\)|\w+)(?: \* (.*?))?\](?: in (\w+))?(?: if (.*))?")
_CALL = re.compile(r"(?:\([^()]*\))?([\w$.:]+)\(")
_USE = re.compile(r"([\w$.]+)(?:\[|(?<=\.buffer)\b)")
_INDEX = re.compile(r"\[[^\[\]]*\]")
_OPERATION = re.compile(r" [-+<>=!&|%]+ |[*/@]|\w\(")
_BROADCAST = re.compile(r"\bx\d+\(")
_LANES = re.compile(r"(\d+)\)(?: aligned\(\d+, -?\d+\))?\]")
_STORE = re.compile(r"([\w$.]+)\[(.*?)(?: aligned\(\d+, -?\d+\))?\] = (.*)")
_NESTING = re.compile(r'"(?:[^"\\]|\\.)*"|[()]|(?<![\w$.])let | in ')
_PLAIN_NAME = re.compile(r"[\w$.]*")


class Statement:
    """The tree, with the order of the Funcs and the buffers that each one names."""

    def __init__(self, text: str, names: Iterable[str]) -> None:
        # Halide turns a $ into _ in the names that it derives from a Func's.
        names = [form for name in names for form in (name, name.replace("$", "_"))]
        odd = sorted({name for name in names if not _PLAIN_NAME.fullmatch(name)}, key=lambda name: (-len(name), name))
        self._aliases = {name: f"odd${index}$name" for index, name in enumerate(odd)}
        self._real = {alias: name for name, alias in self._aliases.items()}
        self.root = Block("plain")
        self.produced: dict[str, None] = {}
        self.uses: dict[str, set[str]] = {}
        self.counters: set[str] = set()  # in which the host works out a size of shared memory
        self._shared: set[str] = set()
        self._fill(self.root, iter(self.alias(text).split("\n")), set())

    def alias(self, text: str) -> str:
        """Names with spaces or punctuation would read as code, so the tree holds stand-ins for them."""
        for name, alias in self._aliases.items():
            text = re.sub(rf"(?<![\w$]){re.escape(name)}", alias, text)
        return text

    def real(self, name: str) -> str:
        return re.sub(r"odd\$\d+\$name", lambda match: self._real[match[0]], name) if self._real else name

    def _fill(self, block: Block, lines: Iterator[str], uses: set[str]) -> str:
        """Reads up to the closing brace, and returns that line."""
        for raw in lines:
            line = raw.strip()
            if line.startswith("}"):
                return line
            if line.endswith("{"):
                child = self._block(line, lines, uses)
                block.body.append(child)
                _inherit(block, child)
            elif line:
                self._simple(block, line, uses)
        return ""

    def _block(self, line: str, lines: Iterator[str], uses: set[str]) -> Block:
        if line == "fork {":
            fork, closing = Block("fork", has_tasks=True), "} {"
            while closing == "} {":
                branch = Block("branch")
                closing = self._fill(branch, lines, uses)
                fork.body.append(branch)
                _inherit(fork, branch)
            return fork
        block = self._open(line)
        if block.kind == "produce":
            uses = self.uses.setdefault(block.name, set())
        closing = self._fill(block, lines, uses)
        if block.kind == "produce":
            self.produced[block.name] = None
        if closing.startswith("} else"):
            block.otherwise = self._block(closing.removeprefix("} else "), lines, uses)
            _inherit(block, block.otherwise)
        return block

    def _open(self, line: str) -> Block:
        if line.startswith("produce "):
            return Block("produce", self.real(line[8:-2]), has_events=True)
        if line.startswith("if ("):
            return Block("if", header=line[3:-2])
        if loop := _LOOP.fullmatch(line):
            return Block(loop[1], loop[2], loop[3], has_events=loop[1].startswith("gpu_"))
        return Block("plain")

    def _simple(self, block: Block, line: str, uses: set[str]) -> None:
        if line.startswith("allocate "):
            allocate = self._allocate(line)
            block.body.append(allocate)
            block.has_events = True
            block.sized_depth = max(block.sized_depth, -1 if allocate.is_constant else 0)
            if allocate.memory == "GPUShared":
                self._shared.add(allocate.name)
        elif line.startswith("free "):
            block.body.append(Free(self.real(line[5:])))
            block.has_events = True
        elif line.startswith("custom_new ") and isinstance(block.body[-1], Allocate):
            block.body[-1] = block.body[-1]._replace(memory="Heap", new=line[13:-2])
        elif line.startswith("let "):
            name, _, value = line[4:].partition(" = ")
            value, call_inside = _parted_at_in(value)
            block.body.append(Let(name, value))
            if "[" in value:
                self._note_computation(block, value, uses)
            if call_inside:
                self._simple(block, call_inside, uses)
        elif (call := _CALL.match(line)) and " = " not in line.partition("(")[0]:
            block.body.append(Call(call[1], line))
            block.has_events |= "device" in call[1] or "_host" in call[1] or "bounds_query" in line
            uses.update(self._buffers_in(line))
        elif ".shared_size[0] = " in line and (store := _STORE.fullmatch(line)):
            block.body.append(Store(store[1], store[2], store[3]))
            self.counters.add(store[1])
            block.has_events, block.sized_depth = True, max(block.sized_depth, 0)
        elif "] = " in line and ".cache_key[" not in line:
            if self._shared and (store := _STORE.match(line)) and self.real(store[1]) in self._shared:
                block.body.append(Store(self.real(store[1]), store[2], ""))
            self._note_computation(block, line, uses)
            lanes = _LANES.search(line[: line.index("] = ") + 1]) if "ramp(" in line else None
            block.lanes = max(block.lanes, int(lanes[1]) if lanes else 1)

    def _allocate(self, line: str) -> Allocate:
        match = _ALLOCATE.fullmatch(line)
        if not match:
            raise PipelineError(f"cannot read this line of Halide's lowered code: {line[:200]}")
        shape = re.fullmatch(r"[a-z]+(\d+)(?:x(\d+))?", match[2])
        element = (int(shape[1]) + 7) // 8 * int(shape[2] or 1) if shape else 8
        return Allocate(self.real(match[1]), element, match[3] or "1", match[4] or "Auto", match[5])

    def _buffers_in(self, text: str) -> list[str]:
        return [self.real(name.removesuffix(".buffer")) for name in set(_USE.findall(text))]

    def _note_computation(self, block: Block, text: str, uses: set[str]) -> None:
        uses.update(self._buffers_in(text))
        replaced = 1
        while replaced:  # addresses are not counted: most of their arithmetic is hoisted or folded
            text, replaced = _INDEX.subn("@", text)
        block.operations += len(_OPERATION.findall(_BROADCAST.sub("(", text)))


def _parted_at_in(value: str) -> tuple[str, str]:
    """A call whose arguments share a value is printed as `let name = value in call`, on one line."""
    depth = 0
    for found in _NESTING.finditer(value) if " in " in value else ():
        if found[0] == " in " and not depth:
            return value[: found.start()], value[found.end() :]
        depth += {"(": 1, "let ": 1, ")": -1, " in ": -1}.get(found[0], 0)
    return value, ""


def _inherit(parent: Block, child: Block) -> None:
    parent.has_events |= child.has_events
    parent.has_tasks |= child.has_tasks or child.kind == "parallel"
    if child.sized_depth >= 0:
        parent.sized_depth = max(parent.sized_depth, child.sized_depth + child.is_loop)
