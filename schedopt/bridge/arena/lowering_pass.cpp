// The last lowering pass of NAME_in_arena. It turns each allocation into an address in the caller's arena.
//
// The plan has one line for each Allocate node and each parallel loop, in the order that they are printed:
//
//     keep                             left as it is
//     stack 0 BYTES                    a stack buffer of run-time size, which gets this fixed size
//     arena OFFSET BYTES               a buffer at OFFSET in the enclosing slab, or in the arena if there is none
//     slabs OFFSET BYTES WORKERS       a parallel loop whose workers each have a slab of BYTES
//     serial OFFSET BYTES              a parallel loop that becomes a plain one, with one slab
//
// The plan is not trusted. This pass refuses one in which live buffers overlap or leave their slab, and the code that
// it writes compares the size of each buffer with its room on every call.

#include <sstream>

#include "Halide.h"

namespace {

using namespace Halide;
using namespace Halide::Internal;
using std::string;

void check_plan(bool is_right, const string &fault) {
    _halide_user_assert(is_right) << "the arena's plan does not fit the lowered code: " << fault << "\n";
}

Expr u64(uint64_t value) {
    return make_const(UInt(64), value);
}

Expr call(const string &function, const std::vector<Expr> &args) {
    return Call::make(Int(32), function, args, Call::Extern);
}

Expr load(Type type, const string &buffer, const Expr &index) {
    return Load::make(type, buffer, index, Buffer<>(), Parameter(), const_true(), ModulusRemainder());
}

Stmt store(const string &buffer, const Expr &index, const Expr &value) {
    return Store::make(buffer, value, index, Parameter(), const_true(), ModulusRemainder());
}

Stmt serial_loop(const string &var, const Expr &min, const Expr &extent, const Stmt &body) {
    return For::make(var, min, extent, ForType::Serial, Partition::Never, DeviceAPI::None, body);
}

Stmt on_stack(const string &name, Type type, int count, const Stmt &body) {
    return Allocate::make(name, type, MemoryType::Stack, {count}, const_true(), body);
}

// Whether the product of `extents` is at most `most`. The product saturates, so it cannot wrap to a small number.
Expr product_is_within(const std::vector<Expr> &extents, uint64_t most) {
    const Expr huge = u64(uint64_t(1) << 62);
    Expr product = u64(1);
    for (const Expr &extent : extents) {
        const Expr factor = cast<uint64_t>(max(extent, 0));
        const string name = unique_name('t');
        const Expr so_far = Variable::make(UInt(64), name);
        product = Let::make(name, product, select(((so_far >> 32) * factor) >> 30 == 0, min(so_far * factor, huge), huge));
    }
    return product <= u64(most);
}

// Halide reports an error by printing it, which needs an allocator. This leaves only the code that would be returned.
class KeepOnlyErrorCodes : public IRMutator {
    using IRMutator::visit;

    Expr visit(const Call *op) override {
#define CODE(name) {"halide_error_" #name, halide_error_code_##name}
        static const std::map<string, int> by_prefix{
            CODE(access_out_of_bounds), CODE(bad_dimensions), CODE(bad_extern_fold), CODE(bad_fold), CODE(bad_type),
            CODE(buffer_allocation_too_large), CODE(buffer_argument_is_null), CODE(buffer_extents_negative),
            CODE(buffer_extents_too_large), CODE(constraint_violated), CODE(constraints_make_required_region_smaller),
            CODE(device_dirty_with_no_device_support), CODE(explicit_bounds_too_small), CODE(fold_factor_too_small),
            CODE(host_is_null), CODE(param_too_large), CODE(param_too_small), CODE(requirement_failed),
            CODE(specialize_fail), CODE(split_factor_not_positive), CODE(storage_bound_too_small),
            CODE(unaligned_host_ptr)};
#undef CODE
        if (!starts_with(op->name, "halide_error_")) {
            return IRMutator::visit(op);
        }
        for (const auto &[prefix, code] : by_prefix) {
            if (starts_with(op->name, prefix)) {
                return code;
            }
        }
        const bool is_from_extern = ends_with(op->name, "extern_stage_failed") || ends_with(op->name, "call_failed");
        return is_from_extern ? op->args.back() : Expr((int)halide_error_code_generic_error);
    }
};

class PlaceInArena : public IRMutator {
public:
    PlaceInArena(const std::map<string, string> &options, const Target &target)
        : plan(options.at("plan")), fence(options.at("fence")), alignment(std::stoull(options.at("alignment"))),
          required_alignment(std::stoull(options.at("required_alignment"))), size_type(UInt(target.bits)), slab{Expr(), std::stoull(options.at("bytes")), {}} {
        check_plan(alignment >= uint64_t(target.natural_vector_size<uint8_t>()), "its alignment is too small");
    }

    Stmt whole(const Stmt &pipeline) {
        slab.start = reinterpret<uint64_t>(Variable::make(Handle(), "schedopt_arena"));
        Stmt placed = mutate(pipeline);
        check_plan((plan >> std::ws).eof(), "it has lines left over");
        if (slab.bytes == 0) {
            return placed;
        }
        // These return a code and print nothing, since Halide's default handler of errors aborts.
        const Expr given = cast<uint64_t>(Variable::make(size_type, "schedopt_arena_bytes"));
        return Block::make({
            AssertStmt::make(slab.start != 0, (int)halide_error_code_host_is_null),
            AssertStmt::make((slab.start & u64(required_alignment - 1)) == 0, (int)halide_error_code_unaligned_host_ptr),
            AssertStmt::make(given >= u64(slab.bytes), (int)halide_error_code_out_of_memory),
            placed,
        });
    }

private:
    struct Line {
        string kind;
        uint64_t offset = 0, bytes = 0;
        int workers = 1;
    };

    // The whole arena, or the part of it that one worker has to itself.
    struct Slab {
        Expr start;  // Halide's pointers have 64 bits on every target.
        uint64_t bytes;
        std::map<string, std::pair<uint64_t, uint64_t>> live;
    };

    std::istringstream plan;
    const string fence;
    const uint64_t alignment;
    const uint64_t required_alignment;  // of the arena itself; the greatest among the targets of a library
    const Type size_type;
    Slab slab;
    Scope<> in_arena;
    std::vector<std::pair<uint64_t, uint64_t>> used;  // every range of this slab that has been taken so far

    Line next_line() {
        string text;
        check_plan((bool)std::getline(plan, text), "it has too few lines");
        Line line;
        std::istringstream(text) >> line.kind >> line.offset >> line.bytes >> line.workers;
        return line;
    }

    // Marks a range of the slab as live, and returns its address.
    Expr take(const string &name, uint64_t offset, uint64_t bytes) {
        check_plan(offset % alignment == 0 && offset + bytes <= slab.bytes, name + " is misaligned or leaves its slab");
        for (const auto &[other, range] : slab.live) {
            check_plan(std::max(offset, range.first) >= std::min(offset + bytes, range.second), name + " overlaps " + other);
        }
        used.push_back(slab.live[name] = {offset, offset + bytes});
        return slab.start + u64(offset);
    }

    using IRMutator::visit;

    Stmt visit(const Allocate *op) override {
        const Line line = next_line();
        if (line.kind == "keep") {
            check_plan(stays_in_frame(op), op->name + " would come from the heap");
            return IRMutator::visit(op);
        }
        const Call *locks = op->new_expr.as<Call>();
        check_plan(line.kind == "arena" || (line.kind == "stack" && !locks), op->name + " is not a loop");
        check_plan(!op->new_expr.defined() || (locks && locks->name == "halide_mutex_array_create"),
                   op->name + " has an allocator of its own");

        // An array of locks is a pointer to its first lock, followed by the locks, all zero.
        const int64_t room = line.bytes / (op->type.bytes() * op->type.lanes());
        const int64_t most = room - (locks ? 1 : op->padding);
        const Expr fits = most < 0 ? const_false() : product_is_within(locks ? locks->args : op->extents, most);
        const Stmt check = AssertStmt::make(simplify(fits || !op->condition), (int)halide_error_code_buffer_allocation_too_large);
        if (line.kind == "stack") {
            check_plan(can_allocation_fit_on_stack(std::max<int64_t>(1, line.bytes)), op->name + " is too large for the stack");
            return Block::make(check, on_stack(op->name, op->type, std::max<int>(1, room), mutate(op->body)));
        }

        const Expr start = take(op->name, line.offset, line.bytes);
        ScopedBinding<> binding(in_arena, op->name);
        Stmt body = mutate(op->body);
        slab.live.erase(op->name);
        if (locks) {
            const string index = unique_name('i');
            const Stmt clear = store(op->name, Variable::make(Int(32), index), u64(0));
            body = Block::make({serial_loop(index, 1, cast<int>(locks->args[0]), clear),
                                store(op->name, 0, start + 8), body});
        }
        // Halide tells LLVM that buffers of different names never overlap. A call that LLVM cannot see into keeps the
        // last reads of the buffer that lay here before the first writes of this one, as the call to malloc used to.
        const Stmt barrier = Evaluate::make(call(fence, {}));
        return Block::make({check, barrier, LetStmt::make(op->name, reinterpret(Handle(), start), body)});
    }

    static bool stays_in_frame(const Allocate *op) {
        const int64_t count = op->constant_allocation_size();
        const bool is_small = count > 0 && can_allocation_fit_on_stack((count + op->padding) * op->type.bytes());
        return !op->new_expr.defined() && op->memory_type != MemoryType::Heap &&
               (is_small || op->memory_type == MemoryType::Register);
    }

    Stmt visit(const Free *op) override {
        if (!in_arena.contains(op->name)) {
            return op;
        }
        slab.live.erase(op->name);
        return Evaluate::make(0);
    }

    // The branches run at once, so all that the first one ever uses counts as live in the second.
    Stmt visit(const Fork *op) override {
        const auto before = slab.live;
        const size_t mark = used.size();
        Stmt first = mutate(op->first);
        for (size_t i = mark; i < used.size(); i++) {
            slab.live[unique_name("a buffer of another task")] = used[i];
        }
        Stmt rest = mutate(op->rest);
        slab.live = before;
        return Fork::make(first, rest);
    }

    Stmt visit(const For *op) override {
        const Line line = op->for_type == ForType::Parallel ? next_line() : Line{"keep"};
        if (line.kind == "keep") {
            // The iterations of a parallel loop that has no slabs can place nothing.
            ScopedValue<uint64_t> room(slab.bytes, op->for_type == ForType::Parallel ? 0 : slab.bytes);
            return IRMutator::visit(op);
        }
        const bool is_serial = line.kind == "serial";
        check_plan(is_serial || line.kind == "slabs", op->name + " is not a buffer");
        check_plan(line.bytes % alignment == 0 && line.workers > 0, op->name + " has misaligned slabs, or none");
        const string worker = op->name + ".worker";
        Expr start = take(op->name, line.offset, line.bytes * line.workers);
        if (!is_serial) {
            start += cast<uint64_t>(Variable::make(Int(32), worker)) * u64(line.bytes);
        }
        Stmt body;
        {
            ScopedValue<Slab> inner(slab, Slab{start, line.bytes, {}});
            ScopedValue<decltype(used)> inner_used(used, {});
            body = mutate(op->body);
        }
        slab.live.erase(op->name);
        return is_serial ? serial_loop(op->name, op->min, op->extent, body) : shared_out(op, worker, line.workers, body);
    }

    // Runs a loop on a fixed number of tasks, so that the threads of the pool do not matter. Each task owns a slab,
    // and takes iterations as it becomes free, just as a thread of the pool would.
    //
    //     parallel worker in 0 .. min(workers, extent):
    //         while (mine = next++, under the lock) < extent:
    //             body, with the Var at min + mine
    static Stmt shared_out(const For *op, const string &worker, int workers, const Stmt &body) {
        const string lock = op->name + ".lock", next = op->name + ".next", mine = op->name + ".mine";
        const Expr extent = Variable::make(Int(32), op->name + ".shared_extent");
        const Expr mutex = Variable::make(type_of<halide_mutex *>(), lock);
        const Expr turn = load(Int(32), mine, 0);
        const Stmt iteration = Block::make({
            Evaluate::make(call("halide_mutex_lock", {mutex})),
            store(mine, 0, load(Int(32), next, 0)),
            store(next, 0, turn + cast<int>(turn < extent)),
            Evaluate::make(call("halide_mutex_unlock", {mutex})),
            IfThenElse::make(turn < extent, LetStmt::make(op->name, op->min + turn, body)),
        });
        // Halide has no while loop, so a worker that has found the end idles through the rest of a counted one.
        Stmt s = serial_loop(op->name + ".turn", 0, extent, IfThenElse::make(turn < extent, iteration));
        s = on_stack(mine, Int(32), 1, Block::make(store(mine, 0, 0), s));
        s = For::make(worker, 0, min(extent, workers), ForType::Parallel, Partition::Never, op->device_api, s);
        s = on_stack(next, Int(32), 1, Block::make(store(next, 0, 0), s));
        s = on_stack(lock, UInt(64), 1, Block::make(store(lock, 0, u64(0)), s));
        return LetStmt::make(op->name + ".shared_extent", op->extent, s);
    }
};

struct ArenaPass : IRMutator {
    const std::map<string, string> options;
    const Target target;

    ArenaPass(const std::map<string, string> &options, const Target &target)
        : options(options), target(target) {
    }

    using IRMutator::mutate;

    Stmt mutate(const Stmt &pipeline) override {
        const Stmt placed = PlaceInArena(options, target).whole(pipeline);
        return options.at("messages") == "1" ? placed : KeepOnlyErrorCodes().mutate(placed);
    }
};

// Python's bindings cannot add a lowering pass, but they can hand a Pipeline to an autoscheduler.
void add_pass(const Pipeline &pipeline, const Target &target, const AutoschedulerParams &params, AutoSchedulerResults *) {
    Pipeline(pipeline).add_custom_lowering_pass(new ArenaPass(params.extra, target));
}

const bool registered = (Pipeline::add_autoscheduler("SchedoptArena", add_pass), true);

}  // namespace

// Writes an object file of functions that take no arguments and each return a constant.
extern "C" void schedopt_write_constants(const char *path, const char *target, int count, const char **names, const int *values) {
    Module module("constants", Target(target).with_feature(Target::NoRuntime));
    for (int i = 0; i < count; i++) {
        // A failed assertion is the only way for a Stmt to return a value.
        const Stmt body = AssertStmt::make(const_false(), values[i]);
        module.append(LoweredFunc(names[i], std::vector<LoweredArgument>(), body, LinkageType::External, NameMangling::C));
    }
    module.compile({{OutputFileType::object, path}});
}

// Puts object files, which must share a folder, into a static library of the target's kind.
extern "C" void schedopt_write_archive(const char *path, const char *target, int count, const char **objects) {
    create_static_library(std::vector<string>(objects, objects + count), Target(target), path);
}
