"""Copies out the source of the helpers that an emitted schedule calls, and of nothing else."""

import ast
import re
from collections.abc import Collection
from functools import cache
from importlib.resources import files
from itertools import groupby

from schedopt.bridge.serialized import slots
from schedopt.ir.graph import depth_first

_PYTHON_FILES = ("schedule/halide_names.py", "schedule/copies.py", "bridge/scheduling/standalone.py")
_CPP_NAME = re.compile(r"^(?:using|struct) (\w+)|^inline .*?(\w+)\(", re.M)


def python_helpers(wanted: Collection[str]) -> str:
    """Returns the imports and definitions that the functions named in `wanted` need."""
    imports, definitions = _python_pieces()
    needed = set(depth_first(wanted, lambda name: definitions[name][1] if name in definitions else ()))
    constants = [f"{name} = {value}" for name, value in vars(slots).items() if name in needed]
    used = sorted((imports[name], name) for name in needed & imports.keys())
    lines = [
        f"{start} {', '.join(name for _, name in group)}"
        for start, group in groupby(used, lambda pair: pair[0])
        if start != "import"
    ]
    blocks = [
        "\n".join([*(f"import {name}" for start, name in used if start == "import"), *lines]),
        "import halide as hl",
        "\n".join(["# Slots in a pipeline that Halide 21 has serialized.", *constants]) if constants else "",
    ]
    return "\n\n\n".join(
        ["\n\n".join(filter(None, blocks)), *(text for name, (text, _) in definitions.items() if name in needed)]
    )


@cache
def _python_pieces() -> tuple[dict[str, str], dict[str, tuple[str, set[str]]]]:
    """Returns how each standard name is imported, and each definition's source with the names that it mentions."""
    imports: dict[str, str] = {}
    definitions = {}
    for path in _PYTHON_FILES:
        text = files("schedopt").joinpath(path).read_text(encoding="utf-8")
        lines = text.splitlines()
        for node in ast.parse(text).body:
            if isinstance(node, ast.Import):
                imports |= {alias.name: "import" for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not str(node.module).startswith("schedopt"):
                imports |= {alias.name: f"from {node.module} import" for alias in node.names}
            elif isinstance(node, ast.FunctionDef | ast.ClassDef | ast.Assign):
                name = ast.unparse(node.targets[0]) if isinstance(node, ast.Assign) else node.name
                start = node.lineno - 1 - lines[node.lineno - 2].startswith("#")
                mentioned = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
                definitions[name] = "\n".join(lines[start : node.end_lineno]), mentioned
    return imports, definitions


def cpp_helpers(wanted: Collection[str]) -> str:
    """Returns the definitions that the functions named in `wanted` need."""
    text = files("schedopt").joinpath("bridge/scheduling/standalone.h").read_text(encoding="utf-8")
    blocks = {found[1] or found[2]: block.strip() for block in text.split("\n\n") if (found := _CPP_NAME.search(block))}

    def mentioned(name: str) -> list[str]:
        return [word for word in re.findall(r"\w+", re.sub(r"//.*", "", blocks[name])) if word in blocks]

    needed = set(depth_first(wanted, mentioned))
    return "\n\n".join(block for name, block in blocks.items() if name in needed)
