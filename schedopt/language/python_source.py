"""A schedule as Python source that needs only Halide."""

import json
from collections.abc import Sequence

from schedopt.language.directives import Directive
from schedopt.language.source import SourceWriter, indented, wrapped

_PLAIN_NAMES = r'''
def split_name(name, names):
    """The name less the $n that Halide adds to a repeated one, and that number."""
    stem, counter = re.fullmatch(r"(?s)(.+?)(?:\$([0-9]+))?", name).groups(0)
    return stem.replace("$", "_"), int(counter)
'''

_GENERATED_NAMES = r'''
def split_name(name, names):
    """The name less the counters that Halide puts in it, and those counters."""
    stem, counter = re.fullmatch(r"(?s)(.+?)(?:\$([0-9]+))?", name).groups(0)
    if derived := re.fullmatch(r"(?s)(.+?)(_intm|_[0-9]+_d_def__)", stem):
        parent = derived[1]
        if counter and parent not in names:  # in adding a $n, Halide turned the parent's own into _n
            parent = re.sub(r"_([0-9]+)\Z", r"$\1", parent)
        label, counters = split_name(parent, names)
        return label + derived[2], [*counters, int(counter)]
    if made := re.fullmatch(r"(f(?=[0-9]+$)|lambda(?=_)|[pb](?=[0-9]+_[id]))_?([0-9]+)(_im|_d__|)(?:\$[0-9]+)?", name):
        return made[1] + made[3], [made[1] == "f", int(made[2])]
    return stem.replace("$", "_"), [0, int(counter)]
'''

_FIND_FUNCS = '''
def all_funcs(pipeline):
    found = {}
    while True:
        try:
            func = pipeline.get_func(len(found))
        except hl.HalideError:
            return found
        found[func.name()] = func


def find_funcs(pipeline):
    """Each Func by its name. Those that share one are name#1of3, name#2of3, ... in the order they were made."""
    funcs, alike, found = all_funcs(pipeline), {}, {}
    for name in sorted(funcs, key=lambda name: split_name(name, funcs)):
        alike.setdefault(split_name(name, funcs)[0], []).append(funcs[name])
    for label, group in alike.items():
        for number, func in enumerate(group, start=1):
            full = f"{label}#{number}of{len(group)}" if len(group) > 1 else label
            found[full] = found[f"{label}#{number}"] = func
    return found
'''

_HELPERS = {
    "rvar": """
def rvar(rvars, dimension):
    return next(each for each in rvars if each.name().endswith("$" + dimension))
""",
    "unnamed": r'''
def unnamed(stage, index):
    """The unnamed Vars of a stage's loops, in the order they were made."""
    listed = (hl.Stage(stage) if isinstance(stage, hl.Func) else stage).dump_argument_list()
    names = set(re.findall(r"(?<=[ .])([rv])([0-9]+)(?=[\s.])", listed))
    letter, number = sorted(names, key=lambda name: (name[0], int(name[1])))[index]
    return (hl.RVar if letter == "r" else hl.Var)(letter + number)
''',
    "callees": r'''
def callees(func):
    """The Funcs that the definitions of `func` name."""
    exprs = list(func.values())
    for update in range(func.num_update_definitions()):
        exprs += [*func.update_args(update), *func.update_values(update)]
    text, funcs = " ".join(map(repr, exprs)), all_funcs(hl.Pipeline(func))
    calls = {name: re.search(rf"[ (!)]{re.escape(name)}\(", text) for name in funcs if name != func.name()}
    return [funcs[name] for name in sorted(filter(calls.get, calls), key=lambda name: calls[name].start())]
''',
    "order": r'''
def order(pipeline, *chains):
    """Realizes each chain's Funcs in turn. Halide counts a call in an estimate as a dependency, but never runs it."""
    saved, never = hl.serialize_pipeline(pipeline), hl.Expr(0) == 1
    for first, then in (pair for chain in chains for pair in zip(chain, chain[1:])):
        call = first[(0,) * first.dimensions()]
        call = hl.cast(hl.Int(32), call[0] if first.outputs() > 1 else call)
        wrapper = rb"\0%b_(in_|clone|wrapper|global_wrapper)[^\0]*\$[0-9]+\0" % re.escape(first.name().encode())
        if re.search(wrapper, saved):
            relay = hl.Func("ordering_edge")  # the wrapper would capture a direct call
            relay[()] = call
            first.in_(relay)
            call = relay[()]
        call = hl.memoize_tag(call, hl.Expr(0))  # keeps it out of a memoized Func's cache key
        if then.dimensions() == 0:
            then.specialize(hl.select(never, call == 0, never))
            continue
        buffers = [buffer.parameter() for buffer in then.output_buffers()]
        low, extent = buffers[0].min_constraint_estimate(0), buffers[0].extent_constraint_estimate(0)
        then.set_estimate(then.args()[0], low, hl.select(never, call, extent if extent.defined() else 0))
        for buffer in buffers:
            buffer.set_extent_constraint_estimate(0, extent)
''',
}


def python_source(directives: Sequence[Directive]) -> str:
    writer = _Python(directives)
    body = writer.body()
    used = writer.helpers
    start = ["pipeline = pipeline if isinstance(pipeline, hl.Pipeline) else hl.Pipeline(pipeline)"]
    parts = [
        '"""A Halide schedule, written by schedopt."""\n\n'
        + ("import re\n\n" if used else "")
        + "import halide as hl\n"
    ]
    if used:
        start.append("funcs = find_funcs(pipeline)")
        parts += [_GENERATED_NAMES if "generated_names" in used else _PLAIN_NAMES, _FIND_FUNCS]
    parts += [source for name, source in _HELPERS.items() if name in used]
    parts.append("\ndef apply_schedule(pipeline):\n" + indented([*start, *body, "pipeline.invalidate_cache()"]))
    return "\n".join(parts)


class _Python(SourceWriter):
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
        if directive.name == "rfactor" and len(args) > 2:
            args = [self.listing([f"({rvar}, {var})" for rvar, var in zip(args[::2], args[1::2], strict=True)])]
        return f".{directive.name}({', '.join(args)})"

    def waiting(self, func: str, reader: str) -> str:
        return f"*([other, {func}] for other in callees({reader}) if other.name() != {func}.name())"

    def ordering(self, chains: Sequence[list[str] | str]) -> list[str]:
        self.helpers.add("order")
        items = [chain if isinstance(chain, str) else self.listing(chain) for chain in chains]
        return ["order(", "    pipeline,", *(line for item in items for line in wrapped(f"    {item},", 5)), ")"]
