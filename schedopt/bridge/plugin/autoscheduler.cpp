// The autoscheduler "Schedopt". It hands the pipeline to schedopt in a Python process, gets a scheduled copy back, and
// moves that copy's schedule onto the caller's own Funcs. exchange.py is the other end, and describes the messages.
//
// SCHEDOPT_COMMAND is defined when this file is compiled. It lists the words of the command that starts that process.

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <spawn.h>
#include <sys/wait.h>

#include "Halide.h"

extern char **environ;

namespace {

using namespace Halide;
using namespace Halide::Internal;
using std::string;

using Record = std::vector<string>;
using Parameters = std::map<string, Parameter>;
using Functions = std::map<string, Function>;

// ---- The request ----

string serialized(const Pipeline &pipeline, Parameters &referenced) {
    std::vector<uint8_t> data;
    Parameters found;
    serialize_pipeline(pipeline, data, found);
    referenced.insert(found.begin(), found.end());
    return string(data.begin(), data.end());
}

// The value to plan for. A generator sets each scalar that has no default to zero, so such a zero says nothing.
Expr expected_value(const Parameter &scalar) {
    if (scalar.estimate().defined()) {
        return simplify(cast(scalar.type(), scalar.estimate()));
    }
    Expr value = scalar.has_scalar_value() ? scalar.scalar_expr() : Expr();
    return value.defined() && (scalar.default_value().defined() || !is_const_zero(value)) ? value : Expr();
}

// Serializing drops the constraints, ranges and estimates of Parameters, so they travel as the values of another Func.
std::vector<Record> settings_of(Parameters &parameters) {
    std::vector<Record> records;
    std::vector<Expr> values{0};
    for (const auto &entry : parameters) {
        const Parameter &p = entry.second;
        auto add = [&](const string &field, const string &dim, const Expr &value) {
            records.push_back({"setting", p.name(), field, dim, value.defined() ? std::to_string(values.size()) : ""});
            if (value.defined()) {
                values.push_back(value);
            }
        };
        if (p.is_buffer()) {
            records.push_back({"alignment", p.name(), std::to_string(p.host_alignment())});
        } else if (!p.type().is_handle()) {
            add("min_value", "", p.min_value());
            add("max_value", "", p.max_value());
            add("estimate", "", expected_value(p));
        }
        for (int d = 0; d < p.dimensions(); d++) {
            const Buffer<> bound = p.buffer();
            const string dim = std::to_string(d);
            Expr min = p.min_constraint_estimate(d), extent = p.extent_constraint_estimate(d);
            if (!extent.defined() && bound.defined()) {
                min = bound.dim(d).min();
                extent = bound.dim(d).extent();
            }
            add("min_constraint", dim, p.min_constraint(d));
            add("extent_constraint", dim, p.extent_constraint(d));
            add("stride_constraint", dim, p.stride_constraint(d));
            add("min_constraint_estimate", dim, min.defined() ? simplify(min) : min);
            add("extent_constraint_estimate", dim, extent.defined() ? simplify(extent) : extent);
        }
    }
    Func carrier("schedopt_settings");
    carrier() = Tuple(values);
    const size_t known = parameters.size();
    records.push_back({"values", serialized(Pipeline(carrier), parameters)});
    // A constraint may name a Parameter that the pipeline itself does not.
    return parameters.size() == known ? records : settings_of(parameters);
}

// The same pipeline, in which a scalar that only a constraint names is an input like any other.
Pipeline mentioning(const Pipeline &pipeline, const Parameters &parameters) {
    std::vector<Stmt> requirements = pipeline.requirements();
    for (const auto &[name, p] : parameters) {
        if (!p.is_buffer()) {
            requirements.push_back(Evaluate::make(Variable::make(p.type(), name, p)));
        }
    }
    return Pipeline(pipeline.outputs(), requirements);
}

// ---- The exchange ----

void write_records(FILE *file, const std::vector<Record> &records) {
    for (const Record &record : records) {
        fprintf(file, "%zu\n", record.size());
        for (const string &field : record) {
            fprintf(file, "%zu\n", field.size());
            fwrite(field.data(), 1, field.size(), file);
        }
    }
    _halide_user_assert(fflush(file) == 0 && !ferror(file))
        << "schedopt: cannot write a temporary file: " << strerror(errno) << "\n";
}

// Returns an empty record if the file holds no whole one.
Record read_record(FILE *file) {
    auto count = [&](size_t &number) { return fscanf(file, "%zu", &number) == 1 && fgetc(file) == '\n'; };
    size_t size = 0;
    Record record(count(size) ? size : 0);
    for (string &field : record) {
        field.resize(count(size) ? size : 0);
        if (fread(field.data(), 1, field.size(), file) != size) {
            return {};
        }
    }
    return record;
}

Record ask_schedopt(const std::vector<Record> &request) {
    using File = std::unique_ptr<FILE, int (*)(FILE *)>;
    File question(tmpfile(), fclose), answer(tmpfile(), fclose);
    _halide_user_assert(question && answer) << "schedopt: cannot make a temporary file: " << strerror(errno) << "\n";
    write_records(question.get(), request);
    rewind(question.get());

    std::vector<string> words{SCHEDOPT_COMMAND, std::to_string(fileno(question.get())), std::to_string(fileno(answer.get()))};
    std::vector<char *> argv;
    for (string &word : words) {
        argv.push_back(word.data());
    }
    argv.push_back(nullptr);
    pid_t child;
    const int failure = posix_spawn(&child, argv[0], nullptr, nullptr, argv.data(), environ);
    _halide_user_assert(!failure) << "schedopt: cannot start " << words[0] << ": " << strerror(failure)
                                  << ". Run `schedopt plugin` again, and load the plugin that it prints.\n";
    while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
    }

    rewind(answer.get());
    Record reply = read_record(answer.get());
    _halide_user_assert(!reply.empty()) << "schedopt: the search stopped without an answer; see its messages above.\n";
    _halide_user_assert(reply[0] == "scheduled") << "schedopt: " << reply.at(1) << "\n";
    return reply;
}

// ---- The answer ----

// Collects the Funcs and the embedded Buffers that some Exprs mention.
struct Mentions : IRGraphVisitor {
    std::set<string> funcs;
    std::map<string, Buffer<>> buffers;

    void note(const Buffer<> &buffer) {
        if (buffer.defined()) {
            buffers.emplace(buffer.name(), buffer);
        }
    }

    using IRGraphVisitor::visit;

    void visit(const Call *call) override {
        IRGraphVisitor::visit(call);
        note(call->image);
        if (call->func.defined()) {
            funcs.insert(call->name);
        }
    }

    void visit(const Variable *variable) override {
        note(variable->image);
    }
};

// Points the Exprs of a scheduled copy, which `owner` is about to take over, at the caller's Funcs and Buffers.
struct Rebind : IRMutator {
    const Functions &homes;
    const std::map<string, Buffer<>> &buffers;
    const Function owner;

    Rebind(const Functions &homes, const std::map<string, Buffer<>> &buffers, const Function &owner)
        : homes(homes), buffers(buffers), owner(owner) {
    }

    // Halide requires pointers within a group of Functions to be weak.
    FunctionPtr func(const FunctionPtr &copy) const {
        FunctionPtr home = copy.defined() ? homes.at(Function(copy).name()).get_contents() : copy;
        if (home.group() == owner.get_contents().group()) {
            home.weaken();
        }
        return home;
    }

    Buffer<> buffer(const Buffer<> &copy) const {
        return copy.defined() ? buffers.at(copy.name()) : copy;
    }

    using IRMutator::visit;

    Expr visit(const Call *call) override {
        std::vector<Expr> args;
        for (const Expr &arg : call->args) {
            args.push_back(mutate(arg));
        }
        return Call::make(call->type, call->name, args, call->call_type, func(call->func), call->value_index,
                          buffer(call->image), call->param);
    }

    Expr visit(const Variable *variable) override {
        ReductionDomain domain = variable->reduction_domain;
        if (domain.defined()) {
            domain = domain.deep_copy();
            domain.mutate(this);
        }
        return Variable::make(variable->type, variable->name, buffer(variable->image), variable->param, domain);
    }
};

std::set<string> funcs_read_by(const Definition &stage) {
    Mentions mentions;
    for (const std::vector<Expr> &exprs : {stage.args(), stage.values()}) {
        for (const Expr &expr : exprs) {
            expr.accept(&mentions);
        }
    }
    return mentions.funcs;
}

// A stage keeps its own Exprs, since a copy loses the C++ types of handles. Only rfactor needs them changed.
void take_stage(Definition &stage, Definition copy) {
    // Halide cannot load a prefetch of an input, so the copy has none. Each stays if its loops still exist.
    auto has_loop = [&](const string &name) {
        const std::vector<Dim> &dims = copy.schedule().dims();
        return std::any_of(dims.begin(), dims.end(), [&](const Dim &dim) { return ends_with("." + dim.var, "." + name); });
    };
    for (const PrefetchDirective &prefetch : stage.schedule().prefetches()) {
        if (prefetch.param.defined() && has_loop(prefetch.at) && has_loop(prefetch.from)) {
            copy.schedule().prefetches().push_back(prefetch);
        }
    }
    if (funcs_read_by(stage) == funcs_read_by(copy)) {
        stage.schedule() = copy.schedule();
        stage.specializations() = copy.specializations();
    } else {
        stage = copy;
    }
}

void take_schedule(Function func, Function copy) {
    func.schedule() = copy.schedule();
    if (copy.definition().defined()) {
        take_stage(func.definition(), copy.definition());
    }
    for (int i = 0; i < (int)copy.updates().size(); i++) {
        take_stage(func.update(i), copy.update(i));
    }
}

void take_everything(Function func, const Function &copy) {
    func.update_with_deserialization(
        copy.name(), copy.origin_name(), copy.output_types(), copy.required_types(), copy.required_dimensions(),
        copy.args(), copy.schedule(), copy.definition(), copy.updates(), copy.debug_file(), copy.output_buffers(),
        copy.extern_arguments(), copy.extern_function_name(), copy.extern_definition_name_mangling(),
        copy.extern_function_device_api(), copy.extern_definition_proxy_expr(), copy.is_tracing_loads(),
        copy.is_tracing_stores(), copy.is_tracing_realizations(), copy.get_trace_tags(), copy.should_not_profile(),
        copy.frozen());
}

Functions functions_of(const Pipeline &pipeline) {
    std::vector<Function> outputs;
    for (const Func &output : pipeline.outputs()) {
        outputs.push_back(output.function());
    }
    return build_environment(outputs);
}

// Returns the caller's Function for each copy, and an empty one for each Func that the schedule adds.
// As in Halide, a wrapper or a clone joins the group of the Func that it wraps.
Functions homes_for(const Functions &copies, Functions homes) {
    std::map<string, string> wrapped_by;
    for (const auto &[name, copy] : copies) {
        for (const auto &wrapper : copy.wrappers()) {
            wrapped_by.emplace(Function(wrapper.second).name(), name);
        }
    }
    std::function<Function(const string &)> home = [&](const string &name) {
        if (!homes.count(name)) {
            const bool wraps = wrapped_by.count(name);
            homes.emplace(name, wraps ? home(wrapped_by.at(name)).new_function_in_same_group(name) : Function(name));
        }
        return homes.at(name);
    };
    for (const auto &copy : copies) {
        home(copy.first);
    }
    return homes;
}

void schedule_like(Pipeline pipeline, const Pipeline &scheduled) {
    const Functions own = functions_of(pipeline), copies = functions_of(scheduled), homes = homes_for(copies, own);
    Mentions mentions;
    for (const auto &entry : own) {
        entry.second.accept(&mentions);
        for (const ExternFuncArgument &argument : entry.second.extern_arguments()) {
            mentions.note(argument.buffer);
        }
    }
    for (auto [name, copy] : copies) {
        Rebind rebind(homes, mentions.buffers, homes.at(name));
        copy.mutate(&rebind);
        for (auto &wrapper : copy.schedule().wrappers()) {
            wrapper.second = rebind.func(wrapper.second);
        }
        for (ExternFuncArgument &argument : copy.extern_arguments()) {
            argument.func = rebind.func(argument.func);
            argument.buffer = rebind.buffer(argument.buffer);
        }
        own.count(name) ? take_schedule(homes.at(name), copy) : take_everything(homes.at(name), copy);
    }
    pipeline.invalidate_cache();
}

void autoschedule(const Pipeline &pipeline, const Target &target, const AutoschedulerParams &options, AutoSchedulerResults *results) {
    Parameters parameters;
    serialized(pipeline, parameters);
    std::vector<Record> request = settings_of(parameters);
    request.push_back({"pipeline", serialized(mentioning(pipeline, parameters), parameters)});
    request.push_back({"target", target.to_string()});
    for (const auto &[name, value] : options.extra) {
        request.push_back({"option", name, value});
    }

    const Record reply = ask_schedopt(request);
    // A specialization or a split factor may name the size of an output.
    for (const Func &output : pipeline.outputs()) {
        for (const Parameter &buffer : output.function().output_buffers()) {
            parameters.emplace(buffer.name(), buffer);
        }
    }
    schedule_like(pipeline, deserialize_pipeline(std::vector<uint8_t>(reply.at(1).begin(), reply.at(1).end()), parameters));
    results->schedule_source = reply.at(2);
}

const bool registered = (Pipeline::add_autoscheduler("Schedopt", autoschedule), true);

}  // namespace
