"""A schedule as C++ that needs only Halide.h."""

from collections.abc import Sequence

from schedopt.schedule.directives import Directive
from schedopt.schedule.emit.writer import HelperSource, SourceWriter, indented, wrapped

_METHODS = {"in_": "in", "async_": "async"}


def cpp_source(
    directives: Sequence[Directive], name: str, helpers: HelperSource, remark: str = "", is_bare: bool = False
) -> str:
    """Returns a header that defines `name`, with internal linkage, so that each generator can include its own."""
    writer = CppWriter(directives, is_bare)
    body = [f"using namespace {name}_helpers;", *writer.body(), "pipeline.invalidate_cache();"]
    source = helpers(writer.helpers)
    return (
        f"// A Halide schedule, written by schedopt. Include it, and call {name}(pipeline).\n"
        + (f"// {remark}\n\n" if remark else "\n")
        + "".join(f"#include <{header}>\n\n" for header in ("regex", "variant") if f"std::{header}" in source)
        + f'#include "Halide.h"\n\nnamespace {{\nnamespace {name}_helpers {{\n\nusing namespace Halide;\n\n{source}\n'
        + f"\n}}  // namespace {name}_helpers\n\ninline void {name}(Halide::Pipeline pipeline) {{\n"
        + indented(body)
        + "}\n\n}  // namespace\n"
    )


class CppWriter(SourceWriter):
    def halide(self, name: str) -> str:
        return f"Halide::{name}" if name in ("min", "select") else name

    def text(self, value: str) -> str:
        def escaped(character: str) -> str:
            if character.isprintable():
                return "\\" + character if character in '"\\?' else character
            return "".join(f"\\{byte:03o}" for byte in character.encode(errors="surrogatepass"))

        return f'"{"".join(map(escaped, value))}"'

    def member(self, scope: str, name: str) -> str:
        return f"{scope}::{name}" if scope else name.lower()

    def item(self, sequence: str, index: str) -> str:
        return f"{sequence}.at({index})"

    def listing(self, items: Sequence[str], kind: str = "") -> str:
        typed = {"func": "std::vector<Func>", "dim": "std::vector<Var>", "request": "Request"}.get(kind, "")
        return f"{typed}{{{', '.join(items)}}}"

    def lookup(self, label: str) -> str:
        return f"funcs({self.text(label)})"

    def declare(self, kind: str, name: str, value: str) -> str:
        return f"{kind} {name}{value.removeprefix(kind)};" if kind in ("Var", "RVar") else f"{kind} {name} = {value};"

    def statement(self, expression: str) -> str:
        return f"{expression};"

    def method(self, directive: Directive, args: list[str]) -> str:
        if directive.name == "rfactor":
            args = [f"{arg}.rvar" if arg.startswith("unnamed(") else arg for arg in args]
            pairs = [self.listing(pair) for pair in zip(args[::2], args[1::2], strict=True)]
            args = args if len(pairs) == 1 else [self.listing(pairs)]
        if directive.name == "reorder" and len(args) == 1:
            args = [self.listing(args)]
        return f".{_METHODS.get(directive.name, directive.name)}({', '.join(args)})"

    def recomputing(self, requests: Sequence[str]) -> list[str]:
        return wrapped(f"std::vector<Func> copies = recompute(pipeline, {self.listing(requests)});", 4)

    def waiting(self, func: str, reader: str) -> str:
        return f"just_before(pipeline, {func}, {reader});"

    def ordering(self, chains: Sequence[list[str] | str]) -> list[str]:
        self.helpers.add("order")
        items = [chain if isinstance(chain, str) else f"order({self.listing(chain)});" for chain in chains]
        return [line for item in items for line in wrapped(item, 7)]
