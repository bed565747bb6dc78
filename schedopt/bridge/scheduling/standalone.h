// The helpers that emitted C++ may hold. Each does as the function of the same name in standalone.py or halide_names.py.
// A helper is copied up to the next blank line, together with the earlier ones that it mentions.
// The plugin turns each `inline` function that it needs into a lambda, so none may be a template or an overload.

using Functions = std::map<std::string, Internal::Function>;

using SplitName = std::pair<std::string, std::vector<long long>>;

// Returns the name without the $n that Halide adds to a repeated one, and that number.
inline SplitName split_name(const std::string &name, const Functions &) {
    size_t end = name.find_last_not_of("0123456789");
    bool is_repeated = end > 0 && end < name.size() - 1 && name[end] == '$';
    long long counter = is_repeated ? std::stoll(name.substr(end + 1)) : 0;
    return {Internal::replace_all(is_repeated ? name.substr(0, end) : name, "$", "_"), {0, counter}};
}

// Does as split_name, and also knows unnamed Funcs, rfactor's intermediates and the adjoints among `names`.
inline SplitName split_generated_name(const std::string &name, const Functions &names) {
    static const std::regex derived(R"(([\s\S]+?)(_intm|_[0-9]+_d_def__)(?:\$([0-9]+))?)"), last("_([0-9]+)$"),
        made(R"((f(?=[0-9]+$)|lambda(?=_)|[pb](?=[0-9]+_[id]))_?([0-9]+)(_im|_d__)?(\$[0-9]+)?)");
    std::smatch m;
    if (std::regex_match(name, m, derived)) {
        // In adding a $n, Halide turned the parent's own into _n.
        bool is_changed = m[3].matched && !names.count(m.str(1));
        auto parent = split_generated_name(is_changed ? std::regex_replace(m.str(1), last, "$$$1") : m.str(1), names);
        parent.second.push_back(std::stoll("0" + m.str(3)));
        return {parent.first + m.str(2), parent.second};
    }
    if (std::regex_match(name, m, made)) {
        return {m.str(1) + m.str(3), {m.str(1) == "f", std::stoll(m.str(2))}};
    }
    return split_name(name, names);
}

using Names = std::map<std::string, std::string>;

// Returns the name that has each label. Those that share one are label#1of3, label#2of3, ... in the order made.
inline Names numbered(const std::map<std::string, SplitName> &parts) {
    std::map<std::string, std::multimap<std::vector<long long>, std::string>> alike;
    for (const auto &[name, split] : parts) {
        alike[split.first].emplace(split.second, name);
    }
    Names found;
    for (const auto &[label, group] : alike) {
        int number = 0;
        for (const auto &each : group) {
            std::string short_label = label + "#" + std::to_string(++number);
            found[group.size() > 1 ? short_label + "of" + std::to_string(group.size()) : label] = each.second;
            found[short_label] = each.second;
        }
    }
    return found;
}

// Returns the Funcs by name, without wrappers and clones.
inline Functions all_funcs(const Pipeline &pipeline) {
    Functions all;
    for (const Func &output : pipeline.outputs()) {
        all.merge(Internal::find_transitive_calls(output.function()));
    }
    return all;
}

// The Funcs of a pipeline by label.
struct Labelled {
    Functions found;
    Func operator()(const std::string &label) const {
        _halide_user_assert(found.count(label)) << "The schedule needs a Func " << label << ", and there is none.\n";
        return Func(found.at(label));
    }
};

inline Labelled find_funcs(const Pipeline &pipeline, SplitName (*split)(const std::string &, const Functions &)) {
    Functions all = all_funcs(pipeline), found;
    std::map<std::string, SplitName> parts;
    for (const auto &each : all) parts[each.first] = split(each.first, all);
    for (const auto &[label, name] : numbered(parts)) found[label] = all.at(name);
    return {found};
}

// Returns the RVar r.x, r.y, r.z or r.w, whatever its RDom is called.
inline RVar rvar(const std::vector<RVar> &rvars, const std::string &dimension) {
    auto is_it = [&](const RVar &each) { return Internal::ends_with(each.name(), "$" + dimension); };
    return rvars.at(std::find_if(rvars.begin(), rvars.end(), is_it) - rvars.begin());
}

// Returns one of the unnamed Vars of a stage's loops, counted in the order in which they were made.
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

inline bool is_output(const Pipeline &pipeline, const std::string &name) {
    std::vector<Func> outputs = pipeline.outputs();
    return std::any_of(outputs.begin(), outputs.end(), [&](const Func &output) { return output.name() == name; });
}

// Returns the min, extent or stride of an output or an ImageParam, or a Param itself if `field` is empty.
inline Expr runtime_value(const Pipeline &pipeline, const Labelled &funcs, const std::string &label,
                          const std::string &field, int dim) {
    Parameter parameter;
    if (funcs.found.count(label) && is_output(pipeline, funcs(label).name())) {
        parameter = funcs(label).output_buffers()[0].parameter();
    } else {
        std::vector<uint8_t> data;
        std::map<std::string, Parameter> inputs;
        serialize_pipeline(pipeline, data, inputs);
        std::map<std::string, SplitName> parts;
        for (const auto &[name, input] : inputs) {
            bool has_none = name.size() > 1 && name[0] == 'p' && name.find_last_not_of("0123456789") == 0;
            parts[name] = has_none ? SplitName("p", {1, std::stoll(name.substr(1))}) : split_name(name, {});
        }
        Names names = numbered(parts);
        _halide_user_assert(names.count(label)) << "The schedule needs an input " << label << ", and there is none.\n";
        parameter = inputs.at(names.at(label));
    }
    std::string name = parameter.name() + (field.empty() ? "" : "." + field + "." + std::to_string(dim));
    return Internal::Variable::make(field.empty() ? parameter.type() : Int(32), name, parameter);
}

// Returns a specialization that a stage already has.
inline Stage specialization(Func func, int stage, size_t index) {
    Internal::Definition definition = stage ? func.function().update(stage - 1) : func.function().definition();
    return (stage ? func.update(stage - 1) : Stage(func)).specialize(definition.specializations().at(index).condition);
}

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

inline bool is_inlined(const Pipeline &pipeline, const Internal::Function &function) {
    return !is_output(pipeline, function.name()) && function.schedule().compute_level().var_name().empty();
}

// Refuses a pipeline that has a schedule, since Halide cannot undo one and the two would be stacked.
inline void require_no_schedule(const Pipeline &pipeline) {
    for (const auto &[name, function] : all_funcs(pipeline)) {
        if (function.has_extern_definition()) continue;
        bool has_one = !is_output(pipeline, name) && !is_inlined(pipeline, function);
        for (const auto &wrapper : function.wrappers()) has_one |= !is_inlined(pipeline, Internal::Function(wrapper.second));
        std::vector<Internal::Definition> stages = function.updates();
        stages.push_back(function.definition());
        for (const Internal::Definition &stage : stages) {
            has_one |= !stage.schedule().splits().empty();
            for (const Internal::Dim &dim : stage.schedule().dims()) has_one |= dim.for_type != Internal::ForType::Serial;
        }
        for (size_t i = 0; !has_one && i < function.args().size(); i++) {
            has_one = stages.back().schedule().dims()[i].var != function.args()[i];
        }
        _halide_user_assert(!has_one)
            << "This schedule is for the bare algorithm, but " << name << " already has one; delete that first.\n";
    }
}

// Returns whether a Func that `reader` needs is inlined, or is computed within the loops of `reader`.
inline bool is_inside(const Pipeline &pipeline, const Internal::Function &function, const Internal::Function &reader) {
    Functions upstream = Internal::find_transitive_calls(reader);
    std::string host = function.schedule().compute_level().func_name();
    while (host != reader.name() && upstream.count(host)) {
        host = upstream.extract(host).mapped().schedule().compute_level().func_name();
    }
    return is_inlined(pipeline, function) || host == reader.name();
}

// Returns the Funcs that the definitions of `func` call, in the order of the calls.
inline std::map<size_t, Func> callees(const Func &func) {
    std::ostringstream text;
    auto print = [&](const std::vector<Expr> &exprs) { for (const Expr &each : exprs) text << " " << each; };
    print(func.is_extern() ? std::vector<Expr>() : func.values().as_vector());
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
    return calls;
}

// Puts `func` after the other stored Funcs which `reader` needs.
inline void just_before(const Pipeline &pipeline, const Func &func, const Func &reader) {
    std::set<std::string> seen{func.name()};
    bool is_outside = !is_inside(pipeline, func.function(), reader.function());
    std::function<void(Func)> visit = [&](Func caller) {
        for (const auto &[at, callee] : callees(caller)) {
            if (seen.insert(callee.name()).second) {
                bool is_through = is_outside ? is_inside(pipeline, callee.function(), reader.function())
                                             : is_inlined(pipeline, callee.function());
                is_through ? visit(callee) : order({callee, func});
            }
        }
    };
    visit(reader);
}

using Request = std::vector<std::variant<int, Func>>;

// Returns a clone of each request's first Func for the others. A number stands for an earlier request's clone.
inline std::vector<Func> recompute(const Pipeline &pipeline, const std::vector<Request> &requests) {
    using Copy = std::pair<std::string, std::string>;  // a Func's name, and which copy of it
    std::map<Copy, Internal::Function> funcs;
    std::map<std::string, std::map<Copy, std::set<Copy>>> readers;
    std::map<Copy, bool> leads_there;
    // Notes what `caller` reads on the way to `wanted`. Each inlined Func on that way gets a copy for `reader`.
    std::function<bool(Copy, Copy, Copy)> link = [&](Copy caller, Copy wanted, Copy reader) {
        if (leads_there.emplace(caller, false).second) {
            for (const auto &[at, callee] : callees(Func(funcs.at(caller)))) {
                std::string which = is_inlined(pipeline, callee.function()) ? reader.first + "." + reader.second : "";
                Copy read = callee.name() == wanted.first ? wanted : Copy(callee.name(), which);
                funcs[read] = callee.function();
                if (read == wanted ||
                    (is_inside(pipeline, callee.function(), funcs.at(reader)) && link(read, wanted, reader))) {
                    leads_there[caller] = true;
                    if (!read.second.empty()) readers[read.first][read].insert(caller);
                }
            }
        }
        return leads_there[caller];
    };
    // Halide fails on an unread Func that calls another, so an inlined one stands in for its own first copy.
    std::set<std::string> unread;
    std::function<bool(std::string)> is_left_unread = [&](std::string name) {
        if (!readers.count(name) || readers[name].begin()->first.second.find('.') == std::string::npos) {
            return false;
        }
        return std::all_of(funcs.begin(), funcs.end(), [&](const auto &entry) {
            const Copy &key = entry.first;
            bool exists = key.second.empty() || (readers.count(key.first) && readers[key.first].count(key));
            bool reads = exists && key.first != name && Internal::find_direct_calls(entry.second).count(name);
            for (const auto &copy : readers[name]) {
                reads = reads && !copy.second.count(key);
            }
            return !reads || (key.second.empty() && is_left_unread(key.first));
        });
    };
    // A Func can be cloned only once, so each further copy is a clone of the last, for all the readers left.
    std::function<Func(Copy)> made = [&](Copy key) {
        auto copies = key.second.empty() ? std::map<Copy, std::set<Copy>>() : std::exchange(readers[key.first], {});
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
    for (const auto &[name, function] : all_funcs(pipeline)) {
        funcs[{name, ""}] = function;
    }
    std::vector<Copy> wanted;
    for (const auto &request : requests) {
        wanted.emplace_back(std::get<Func>(request[0]).name(), std::to_string(wanted.size()));
        for (size_t i = 1; i < request.size(); i++) {
            const Func *func = std::get_if<Func>(&request[i]);
            Copy reader = func ? Copy(func->name(), "") : wanted.at(std::get<int>(request[i]));
            funcs.emplace(reader, func ? func->function() : Internal::Function());
            leads_there.clear();
            _halide_user_assert(link(reader, wanted.back(), reader))
                << reader.first << " does not read " << wanted.back().first << ", directly or through inlined Funcs.\n";
        }
    }
    for (const auto &copied : readers) {
        if (is_left_unread(copied.first)) unread.insert(copied.first);
    }
    std::vector<Func> copies;
    std::transform(wanted.begin(), wanted.end(), std::back_inserter(copies), made);
    return copies;
}
