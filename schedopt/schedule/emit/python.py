"""A schedule as Python source that needs only Halide."""

import json
from collections.abc import Sequence

from schedopt.schedule.directives import Directive
from schedopt.schedule.emit.writer import HelperSource, SourceWriter, indented, wrapped


def python_source(
    directives: Sequence[Directive], helpers: HelperSource, remark: str = "", is_bare: bool = False
) -> str:
    """Returns a module that defines apply_schedule(pipeline). `remark` is one line for a comment at its top."""
    writer, comment = PythonWriter(directives, is_bare), f"# {remark}\n" if remark else ""
    body = [
        "forget_compiled_code(pipeline)",
        "pipeline = pipeline if isinstance(pipeline, hl.Pipeline) else hl.Pipeline(pipeline)",
        *writer.body(),
        "pipeline.invalidate_cache()",
    ]
    return (
        f'"""A Halide schedule, written by schedopt."""\n{comment}\n'
        f"{helpers(writer.helpers | {'forget_compiled_code'})}\n\n\ndef apply_schedule(pipeline):\n{indented(body)}"
    )


class PythonWriter(SourceWriter):
    def halide(self, name: str) -> str:
        return f"hl.{name}"

    def text(self, value: str) -> str:
        return json.dumps(value, ensure_ascii=False) if value.isprintable() else repr(value)

    def member(self, scope: str, name: str) -> str:
        return f"hl.{scope}.{name}" if scope else name

    def item(self, sequence: str, index: str) -> str:
        return f"{sequence}[{index}]"

    def listing(self, items: Sequence[str], kind: str = "") -> str:
        return f"[{', '.join(items)}]"

    def lookup(self, label: str) -> str:
        return f"funcs[{self.text(label)}]"

    def declare(self, kind: str, name: str, value: str) -> str:
        return f"{name} = {value}"

    def statement(self, expression: str) -> str:
        return expression

    def method(self, directive: Directive, args: list[str]) -> str:
        if directive.name == "rfactor" and len(args) != 2:
            args = [self.listing([f"({rvar}, {var})" for rvar, var in zip(args[::2], args[1::2], strict=True)])]
        return f".{directive.name}({', '.join(args)})"

    def recomputing(self, requests: Sequence[str]) -> list[str]:
        return wrapped(f"copies = recompute(pipeline, {', '.join(requests)})", 4)

    def waiting(self, func: str, reader: str) -> str:
        return f"*just_before(pipeline, {func}, {reader})"

    def ordering(self, chains: Sequence[list[str] | str]) -> list[str]:
        self.helpers.add("order")
        items = [chain if isinstance(chain, str) else self.listing(chain) for chain in chains]
        return ["order(", "    pipeline,", *(line for item in items for line in wrapped(f"    {item},", 5)), ")"]
