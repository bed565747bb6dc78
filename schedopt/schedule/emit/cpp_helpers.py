"""The helpers that emitted C++ may hold. They do as names.py, recompute.py and bridge/edge.py do."""

PLAIN_NAMES = r"""
// The name less the $n that Halide adds to a repeated one, and that number.
inline SplitName split_name(std::string name, const Functions &) {
    size_t end = name.find_last_not_of("0123456789");
    bool is_repeated = end > 0 && end < name.size() - 1 && name[end] == '$';
    long long counter = is_repeated ? std::stoll(name.substr(end + 1)) : 0;
    return {Internal::replace_all(is_repeated ? name.substr(0, end) : name, "$", "_"), {counter}};
}
"""

GENERATED_NAMES = r"""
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

TYPES = """
using Functions = std::map<std::string, Internal::Function>;
using SplitName = std::pair<std::string, std::vector<long long>>;
"""

FIND_FUNCS = r"""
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

HELPERS = {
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
    "inlined": """
inline bool is_inlined(const Pipeline &pipeline, const Internal::Function &function) {
    std::vector<Func> outputs = pipeline.outputs();
    auto is_it = [&](const Func &output) { return output.name() == function.name(); };
    bool is_output = std::any_of(outputs.begin(), outputs.end(), is_it);
    return !is_output && function.schedule().compute_level().var_name().empty();
}
""",
    "recompute": r"""
// Clones each request's first Func for the others, through inlined Funcs. A number is an earlier request's copy.
using Request = std::vector<std::variant<int, Func>>;
inline std::vector<Func> recompute(const Pipeline &pipeline, const std::vector<Request> &requests) {
    using Key = std::pair<std::string, std::string>;  // a Func's name, and which copy of it
    std::map<Key, Internal::Function> funcs;
    std::map<std::string, std::map<Key, std::set<Key>>> readers;
    std::map<Key, bool> seen;
    // Notes what `key` reads on the way to `source`, and returns whether there is a way.
    std::function<bool(Key, Key, std::string)> link = [&](Key key, Key source, std::string reader) {
        if (seen.emplace(key, false).second) {
            for (const auto &[name, callee] : Internal::find_direct_calls(funcs.at(key))) {
                Key read = name == source.first ? source : Key(name, reader);
                funcs[read] = callee;
                bool is_through = is_inlined(pipeline, callee);
                if (name != key.first && (read == source || (is_through && link(read, source, reader)))) {
                    readers[name][read].insert(key);
                    seen[key] = true;
                }
            }
        }
        return seen[key];
    };
    // Halide fails on an unread Func that calls another, so an inlined one stands in for its own first copy.
    std::set<std::string> unread;
    std::function<bool(std::string)> left_unread = [&](std::string name) {
        if (!readers.count(name) || readers[name].begin()->first.second.find('.') == std::string::npos) {
            return false;
        }
        return std::all_of(funcs.begin(), funcs.end(), [&](const auto &entry) {
            const Key &key = entry.first;
            bool exists = key.second.empty() || (readers.count(key.first) && readers[key.first].count(key));
            bool reads = exists && key.first != name && Internal::find_direct_calls(entry.second).count(name);
            for (const auto &copy : readers[name]) {
                reads = reads && !copy.second.count(key);
            }
            return !reads || (key.second.empty() && left_unread(key.first));
        });
    };
    // A Func can be cloned only once, so each further copy is a clone of the last.
    std::function<Func(Key)> made = [&](Key key) {
        auto copies = key.second.empty() ? std::map<Key, std::set<Key>>() : std::exchange(readers[key.first], {});
        for (auto copy = copies.begin(); copy != copies.end(); ++copy) {
            std::vector<Func> users;
            for (auto later = copy; later != copies.end(); ++later) {
                std::transform(later->second.begin(), later->second.end(), std::back_inserter(users), made);
            }
            Func last(funcs.at((copy == copies.begin() ? copy : std::prev(copy))->first));
            bool stands_in = copy == copies.begin() && unread.count(key.first);
            funcs[copy->first] = (stands_in ? last : last.clone_in(users)).function();
        }
        return Func(funcs.at(key));
    };
    for (const Func &output : pipeline.outputs()) {
        for (const auto &[name, function] : Internal::find_transitive_calls(output.function())) {
            funcs[{name, ""}] = function;
        }
    }
    std::vector<Key> keys;
    for (const auto &request : requests) {
        keys.emplace_back(std::get<Func>(request[0]).name(), std::to_string(keys.size()));
        for (size_t i = 1; i < request.size(); i++) {
            const Func *reader = std::get_if<Func>(&request[i]);
            Key key = reader ? Key(reader->name(), "") : keys.at(std::get<int>(request[i]));
            funcs.emplace(key, reader ? reader->function() : Internal::Function());
            seen.clear();
            _halide_user_assert(link(key, keys.back(), key.first + "." + key.second))
                << key.first << " does not read " << keys.back().first << ", directly or through inlined Funcs.\n";
        }
    }
    for (const auto &copied : readers) {
        if (left_unread(copied.first)) {
            unread.insert(copied.first);
        }
    }
    std::vector<Func> copies;
    std::transform(keys.begin(), keys.end(), std::back_inserter(copies), made);
    return copies;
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
    "stored_callees": """
// Puts `func` after the other stored Funcs that `reader` calls, directly or through inlined ones.
inline void just_before(const Pipeline &pipeline, const Func &func, const Func &reader) {
    std::set<std::string> seen{func.name()};
    std::function<void(Func)> visit = [&](Func caller) {
        for (const Func &callee : callees(caller)) {
            if (seen.insert(callee.name()).second) {
                is_inlined(pipeline, callee.function()) ? visit(callee) : order({callee, func});
            }
        }
    };
    visit(reader);
}
""",
}
