"""Parses Halide's printed statement into a tree. Expressions stay text until something needs their value."""

import re
from collections.abc import Iterable, Iterator

from schedopt.bridge.stmt.nodes import Allocate, Block, Call, Free, Let, Store
from schedopt.bridge.stmt.printed_expr import NAME, parse, read_type, unreadable

_LOOP = re.compile(r"(for|parallel|gpu_block|gpu_thread|gpu_lane)(?:<\w+>)? \(([^,]+), (.*)\) \{")
_ALLOCATE = re.compile(r"allocate ([^\[]+)\[(\(.*?\)|\w+)(?: \* (.*?))?\](?: in (\w+))?(?: if (.*))?")
_MEMORY_TYPES = (None, "Heap", "Stack", "Register", "GPUShared", "GPUTexture", "LockedCache", "VTCM", "AMXTile")
_CALL = re.compile(r"(?:\([^()]*\))?([\w$.:]+)\(")
_USE = re.compile(r"([\w$.]+)(?:\[|(?<=\.buffer)\b)")
_INDEX = re.compile(r"\[[^\[\]]*\]")
_OPERATION = re.compile(r" [-+<>=!&|%]+ |[*/@]|\w\(")
_BROADCAST = re.compile(r"\bx\d+\(")
_LANES = re.compile(r"(\d+)\)(?: aligned\(\d+, -?\d+\))?\]")
_STORE = re.compile(r"([\w$.]+)\[(.*?)(?: aligned\(\d+, -?\d+\))?\] = (.*)")
_NESTING = re.compile(r'"(?:[^"\\]|\\.)*"|[()]|(?<![\w$.])let | in ')
_BROKEN_LINE = re.compile(r"( = | in)\n *")  # a stored value that is a let takes several lines
_LOCKS = re.compile(r"halide_mutex_array_create\((.*)\)")
_POINTER_BYTES = 8


class Statement:
    """The tree, with the order of the Funcs and the buffers that each one names."""

    def __init__(self, text: str, names: Iterable[str]) -> None:
        # Halide turns a $ into _ in the names that it derives from a Func's.
        names = [form for name in names for form in (name, name.replace("$", "_"))]
        odd = {name for name in names if name and (name in ("true", "false") or not NAME.fullmatch(name))}
        longest_first = sorted(odd, key=lambda name: (-len(name), name))
        self._aliases = {name: f"odd${index}$name" for index, name in enumerate(longest_first)}
        self._real = {alias: name for name, alias in self._aliases.items()}
        self.root = Block("plain")
        self.produced: dict[str, None] = {}
        self.uses: dict[str, set[str]] = {}
        self.counters: set[str] = set()  # the arrays in which the host works out a size of shared memory
        self._shared: set[str] = set()
        self._bound = set(map(self.alias, names))  # the names that a let at this point would hide
        lines = iter(_BROKEN_LINE.sub(r"\1 ", self.alias(text)).split("\n"))
        if closing := self._fill(self.root, lines, set()):
            raise unreadable(closing)

    def alias(self, text: str) -> str:
        """Replaces names that would read as code, such as those with spaces or punctuation, by stand-ins."""
        for name, alias in self._aliases.items():
            text = re.sub(rf"(?<![\w$]){re.escape(name)}", alias, text)
        return text

    def real(self, name: str) -> str:
        """Undoes `alias`."""
        return re.sub(r"odd\$\d+\$name", lambda match: self._real[match[0]], name) if self._real else name

    def side_by_side(self) -> list[list[str]]:
        """Returns the Funcs that are produced one after another, at root and in the body of each loop."""
        runs: list[dict[str, None]] = [{}]

        def visit(block: Block, run: dict[str, None]) -> None:
            if block.is_loop:
                runs.append(run := {})
            for child in block.children():
                visit(child, run)
            if block.kind == "produce":
                run[block.name] = None

        visit(self.root, runs[0])
        return [list(run) for run in runs if run]

    def _fill(self, block: Block, lines: Iterator[str], uses: set[str]) -> str:
        """Reads up to the closing brace, and returns that line."""
        line = ""
        for raw in lines:
            line = raw.strip()
            if line.startswith("}"):
                break
            if line.endswith("{"):
                block.add(self._block(line, lines, uses))
            elif line:
                self._simple(block, line, uses)
        self._bound.difference_update(node.name for node in block.body if type(node) is Let and not node.shadows)
        return line if line.startswith("}") else ""

    def _block(self, line: str, lines: Iterator[str], uses: set[str]) -> Block:
        if line == "fork {":
            block, closing = Block("fork"), "} {"
            while closing == "} {":
                branch = Block("branch")
                closing = self._fill(branch, lines, uses)
                block.add(branch)
        else:
            block = self._open(line)
            if block.kind == "produce":
                uses = self.uses.setdefault(block.name, set())
            if "[" in block.header:
                uses.update(self._buffers_in(block.header))
            closing = self._fill(block, lines, uses)
        if block.kind == "produce":
            self.produced[block.name] = None
        if block.kind == "if" and closing.startswith("} else "):
            block.add(self._block(closing.removeprefix("} else "), lines, uses), as_else=True)
        elif closing != "}":
            raise unreadable(closing or line)
        return block

    def _open(self, line: str) -> Block:
        if line.startswith("produce "):
            return Block("produce", self.real(line[8:-2]), has_events=True)
        if line.startswith("if ("):
            return Block("if", header=line[3:-2])
        if loop := _LOOP.fullmatch(line):
            return Block(loop[1], loop[2], loop[3], has_events=loop[1].startswith("gpu_"))
        if line.startswith("acquire ("):
            return Block("acquire")
        if line == "{" or line.startswith(("consume ", "atomic (")):
            return Block("plain")
        raise unreadable(line)

    def _simple(self, block: Block, line: str, uses: set[str]) -> None:
        if line.startswith("let "):
            self._let(block, line, uses)
        elif line.startswith("allocate "):
            block.body.append(self._allocate(line))
            block.has_events = True
        elif line.startswith("free "):
            block.body.append(Free(self.real(line[5:])))
            block.has_events = True
        elif line.startswith("custom_new ") and isinstance(allocate := block.body[-1], Allocate):
            allocate.memory, allocate.new = "Heap", line[13:-2]
            if locks := _LOCKS.search(line):  # an atomic update has a lock for each point, and a pointer to them
                allocate.elements = f"int64({locks[1]}) + 1"
        elif line.startswith("custom_delete ") and isinstance(allocate := block.body[-1], Allocate):
            allocate.is_memoized = "halide_memoization_cache_release" in line
        elif line.startswith("predicate ("):
            uses.update(self._buffers_in(line))
        elif call := _CALL.match(line):
            block.body.append(node := Call(call[1], line))
            block.has_events |= node.concerns_memory
            uses.update(self._buffers_in(line))
        elif store := _STORE.match(line):
            self._store(block, store, uses)
        else:
            parse(line)  # an expression whose value is dropped, or else a form to refuse

    def _let(self, block: Block, line: str, uses: set[str]) -> None:
        name, _, value = line[4:].partition(" = ")
        value, call_inside = _parted_at_in(value)
        block.body.append(Let(name, value, name in self._bound))
        self._bound.add(name)
        if "[" in value:
            self._note_computation(block, value, uses)
        if call_inside:
            self._simple(block, call_inside, uses)

    def _store(self, block: Block, match: re.Match[str], uses: set[str]) -> None:
        name, position, value = self.real(match[1]), match[2], match[3]
        if name.endswith(".shared_size"):
            block.body.append(Store(match[1], position, value))
            self.counters.add(match[1])
            block.has_events = True
        elif not name.endswith(".cache_key"):
            if name in self._shared:
                block.body.append(Store(name, position, ""))
            block.stores.append((name, position))
            self._note_computation(block, match[0], uses)
            lanes = _LANES.search(f"{position}]") if "ramp(" in match[0] else None
            block.lanes = max(block.lanes, int(lanes[1]) if lanes else 1)

    def _allocate(self, line: str) -> Allocate:
        match = _ALLOCATE.fullmatch(line)
        kind = match and read_type(match[2])
        if not match or match[4] not in _MEMORY_TYPES or not (kind or "*" in match[2]):
            raise unreadable(line)
        element = (kind.bits + 7) // 8 * kind.lanes if kind else _POINTER_BYTES
        allocate = Allocate(self.real(match[1]), match[2], element, match[3] or "1", match[4] or "Auto", match[5])
        if allocate.memory == "GPUShared":
            self._shared.add(allocate.name)
        return allocate

    def _buffers_in(self, text: str) -> list[str]:
        return [self.real(name.removesuffix(".buffer")) for name in set(_USE.findall(text))]

    def _note_computation(self, block: Block, text: str, uses: set[str]) -> None:
        uses.update(self._buffers_in(text))
        replaced = 1
        while replaced:  # addresses are not counted: most of their arithmetic is hoisted or folded
            text, replaced = _INDEX.subn("@", text)
        block.operations += len(_OPERATION.findall(_BROADCAST.sub("(", text)))


def _parted_at_in(value: str) -> tuple[str, str]:
    """Splits `value in call`, which is how Halide prints a call whose arguments share a value."""
    depth = 0
    for found in _NESTING.finditer(value) if " in " in value else ():
        if found[0] == " in " and not depth:
            return value[: found.start()], value[found.end() :]
        depth += {"(": 1, "let ": 1, ")": -1, " in ": -1}.get(found[0], 0)
    return value, ""
