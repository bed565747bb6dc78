"""A schedule as C++ that needs only Halide.h."""

from collections.abc import Sequence

from schedopt.language.directives import Directive
from schedopt.language.source import SourceWriter, indented, wrapped

_PLAIN_NAMES = r"""
// The name less the $n that Halide adds to a repeated one, and that number.
inline SplitName split_name(std::string name, const Functions &) {
    size_t end = name.find_last_not_of("0123456789");
    bool is_repeated = end > 0 && end < name.size() - 1 && name[end] == '$';
    long long counter = is_repeated ? std::stoll(name.substr(end + 1)) : 0;
    return {Internal::replace_all(is_repeated ? name.substr(0, end) : name, "$", "_"), {counter}};
}
"""

_GENERATED_NAMES = r"""
// The name less the counters that Halide puts in it, and those counters.
inline SplitName split_name(const std::string &name, const Functions &names) {
    static const std::regex repeated(R"(([\s\S]+)\$([0-9]+))"), derived(R"(([\s\S]+?)(_intm|_[0-9]+_d_def__))"),
        made(R"((f(?=[0-9]+$)|lambda(?=_)|[pb](?=[0-9]+_[id]))_?([0-9]+)(_im|_d__)?(\$[0-9]+)?)"), last("_([0-9]+)$");
    std::smatch m;
    const bool is_repeated = std::regex_match(name, m, repeated);
    const std::string stem = is_repeated ? m.str(1) : name;
    const long long counter = is_repeated ? std::stoll(m.str(2)) : 0;
    if (std::regex_match(stem, m, derived)) {
        // In adding a $n, Halide turned the parent's own into _n.
        bool is_changed = is_repeated && !names.count(m.str(1));
        SplitName parent = split_name(is_changed ? std::regex_replace(m.str(1), last, "$$$1") : m.str(1), names);
        parent.second.push_back(counter);
        return {parent.first + m.str(2), parent.second};
    }
    if (std::regex_match(name, m, made)) {
        return {m.str(1) + m.str(3), {m.str(1) == "f", std::stoll(m.str(2))}};
    }
    return {Internal::replace_all(stem, "$", "_"), {0, counter}};
}
"""

_TYPES = """
using Functions = std::map<std::string, Internal::Function>;
using SplitName = std::pair<std::string, std::vector<long long>>;
"""

_FIND_FUNCS = r"""
// Each Func by its name. Those that share one are name#1of3, name#2of3, ... in the order they were made.
inline auto find_funcs(const Pipeline &pipeline) {
    Functions all, found;
    for (const Func &output : pipeline.outputs()) {
        all.merge(Internal::find_transitive_calls(output.function()));
    }
    std::map<std::string, std::multimap<std::vector<long long>, Internal::Function>> alike;
    for (const auto &[name, function] : all) {
        SplitName split = split_name(name, all);
        alike[split.first].emplace(split.second, function);
    }
    for (const auto &[label, group] : alike) {
        int number = 0;
        for (const auto &each : group) {
            std::string numbered = label + "#" + std::to_string(++number);
            found[group.size() > 1 ? numbered + "of" + std::to_string(group.size()) : label] = each.second;
            found[numbered] = each.second;
        }
    }
    return [found](const std::string &label) {
        _halide_user_assert(found.count(label)) << "The schedule needs a Func " << label << ", and there is none.\n";
        return Func(found.at(label));
    };
}
"""

_HELPERS = {
    "rvar": """
inline RVar rvar(const std::vector<RVar> &rvars, const std::string &dimension) {
    auto is_it = [&](const RVar &each) { return Internal::ends_with(each.name(), "$" + dimension); };
    return rvars.at(std::find_if(rvars.begin(), rvars.end(), is_it) - rvars.begin());
}
""",
    "unnamed": r"""
// The unnamed Vars of a stage's loops, in the order they were made.
inline VarOrRVar unnamed(const Stage &stage, size_t index) {
    std::set<std::pair<char, long long>> names;
    for (const Internal::Dim &dim : stage.get_schedule().dims()) {
        for (const std::string &name : Internal::split_string(dim.var, ".")) {
            if (name.size() > 1 && name.find_first_of("rv") == 0 && name.find_last_not_of("0123456789") == 0) {
                names.emplace(name[0], std::stoll(name.substr(1)));
            }
        }
    }
    auto [letter, number] = std::vector(names.begin(), names.end()).at(index);
    return VarOrRVar(letter + std::to_string(number), letter == 'r');
}
""",
    "order": """
// Realizes the Funcs in turn. Halide counts a call in an estimate as a dependency, but never runs it.
inline void order(std::vector<Func> funcs) {
    const Expr never = Expr(0) == 1;
    for (size_t i = 1; i < funcs.size(); i++) {
        Func first = funcs[i - 1], then = funcs[i];
        FuncRef ref = first(std::vector<Expr>(first.dimensions(), 0));
        Expr call = cast<int>(first.outputs() > 1 ? Expr(ref[0]) : Expr(ref));
        if (!first.function().wrappers().empty()) {
            Func relay("ordering_edge");  // the wrappers would capture a direct call
            relay() = call;
            first.in(relay);
            call = relay();
        }
        call = memoize_tag(call, Expr(0));  // keeps it out of a memoized Func's cache key
        if (then.dimensions() == 0) {
            then.specialize(select(never, call == 0, never));
            continue;
        }
        std::vector<Parameter> buffers = then.function().output_buffers();
        Expr low = buffers[0].min_constraint_estimate(0), extent = buffers[0].extent_constraint_estimate(0);
        then.set_estimate(then.args()[0], low, select(never, call, extent.defined() ? extent : Expr(0)));
        for (Parameter &buffer : buffers) {
            buffer.set_extent_constraint_estimate(0, extent);
        }
    }
}
""",
    "callees": """
// The Funcs that the definitions of `func` name.
inline std::vector<Func> callees(const Func &func) {
    std::ostringstream text;
    auto print = [&](const std::vector<Expr> &exprs) { for (const Expr &each : exprs) text << " " << each; };
    print(func.values().as_vector());
    for (int update = 0; update < func.num_update_definitions(); update++) {
        print(func.update_args(update));
        print(func.update_values(update).as_vector());
    }
    std::map<size_t, Func> calls;
    for (const auto &[name, function] : Internal::find_direct_calls(func.function())) {
        size_t at = std::string::npos;
        for (char before : {' ', '(', '!', ')'}) {
            at = std::min(at, text.str().find(before + name + "("));
        }
        if (at != std::string::npos && name != func.name()) {
            calls.emplace(at, Func(function));
        }
    }
    std::vector<Func> found;
    for (const auto &call : calls) {
        found.push_back(call.second);
    }
    return found;
}
""",
}
_METHODS = {"in_": "in", "async_": "async"}


def cpp_source(directives: Sequence[Directive], name: str) -> str:
    """Everything has internal linkage, so that each generator in a program can include a schedule of its own."""
    writer = _Cpp(directives)
    body, used = writer.body(), writer.helpers
    generated = "generated_names" in used
    helpers = [_TYPES, _GENERATED_NAMES if generated else _PLAIN_NAMES, _FIND_FUNCS] if used else []
    helpers += [source for key, source in _HELPERS.items() if key in used]
    start = [f"using namespace {name}_helpers;", *(["auto funcs = find_funcs(pipeline);"] if used else [])]
    return (
        f"// A Halide schedule, written by schedopt. Include it, and call {name}(pipeline).\n\n"
        + ("#include <regex>\n\n" if generated else "")
        + f'#include "Halide.h"\n\nnamespace {{\nnamespace {name}_helpers {{\n\nusing namespace Halide;\n'
        + "".join(helpers)
        + f"\n}}  // namespace {name}_helpers\n\ninline void {name}(Halide::Pipeline pipeline) {{\n"
        + indented([*start, *body, "pipeline.invalidate_cache();"])
        + "}\n\n}  // namespace\n"
    )


class _Cpp(SourceWriter):
    def halide(self, name: str) -> str:
        return name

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
        typed = {"func": "std::vector<Func>", "dim": "std::vector<Var>"}.get(kind, "")
        return f"{typed}{{{', '.join(items)}}}"

    def lookup(self, label: str) -> str:
        return f"funcs({self.text(label)})"

    def declare(self, kind: str, name: str, value: str) -> str:
        return f"Func {name} = {value};" if kind == "Func" else f"{kind} {name}{value.removeprefix(kind)};"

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

    def waiting(self, func: str, reader: str) -> str:
        return f"for (Func &other : callees({reader})) if (other.name() != {func}.name()) order({{other, {func}}});"

    def ordering(self, chains: Sequence[list[str] | str]) -> list[str]:
        self.helpers.add("order")
        items = [chain if isinstance(chain, str) else f"order({self.listing(chain)});" for chain in chains]
        return [line for item in items for line in wrapped(item, 7)]
