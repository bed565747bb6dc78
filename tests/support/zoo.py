"""One small pipeline for each Halide feature. Each has uneven branches that Halide orders badly."""

import halide as hl
import numpy as np
from support.halide_runs import image, noise, x, y

SIZE = (200, 160)
yo, yi = hl.Var("yo"), hl.Var("yi")


class Branches:
    """
    a_big ----------------+
    z_wide -> z_narrow ---+-> out        Halide takes a_big first, and holds it while z_wide is live.
    """

    def __init__(self):
        self.input = image(noise(*SIZE))
        self.source = hl.BoundaryConditions.repeat_edge(self.input)
        self.big, self.wide, self.narrow, self.out = (hl.Func(name) for name in ("a_big", "z_wide", "z_narrow", "out"))

    def finish(self, extra=0.0):
        if not self.big.defined():
            self.big[x, y] = self.source[x, y] * 2
        if not self.wide.defined():
            self.wide[x, y] = self.source[x / 4, y] + hl.f32(x)
        if not self.narrow.defined():
            self.narrow[x, y] = hl.u8(self.wide[4 * x, y] + self.wide[4 * x + 3, y] > 300)
        big = self.big[x, y] if self.big.outputs() == 1 else self.big[x, y][0]
        self.out[x, y] = big + self.narrow[x, y] + extra
        for func in (self.big, self.wide, self.narrow):
            func.compute_root()
        return self.out

    def inside(self, var):
        self.out.split(y, yo, yi, 32, hl.TailStrategy.GuardWithIf)
        for func in (self.big, self.wide, self.narrow):
            func.compute_at(self.out, var)


def plain(b):
    return b.finish()


def several_outputs(b):
    other = hl.Func("other")
    out = b.finish()
    other[x] = b.narrow[x, 0]
    return [out, other]


def output_read_by_output(b):
    other = hl.Func("other")
    out = b.finish()
    other[x, y] = out[x, y] + 1
    return [out, other]


def tuples(b):
    b.big[x, y] = (b.source[x, y], hl.f64(x))
    late = hl.Func("b_late")
    late[x, y] = hl.u8(b.big[x, y][1] > 9)
    late.compute_root()
    return b.finish(late[x, y])


def updates(b):
    r = hl.RDom([(0, 4)])
    b.narrow[x, y] = hl.u8(0)
    b.wide[x, y] = b.source[x / 4, y]
    b.narrow[x, y] += hl.u8(b.wide[4 * x + r.x, y] > 99)
    return b.finish()


def inline_reduction(b):
    r = hl.RDom([(0, 4)])
    b.wide[x, y] = b.source[x / 4, y]
    b.narrow[x, y] = hl.u8(hl.maximum(b.wide[4 * x + r.x, y]))
    return b.finish()


def zero_dimensional(b):
    r = hl.RDom([(0, 900), (0, 100)])
    total, table = hl.Func("z_total"), hl.Func("z_table")
    table[x, y] = b.source[x, y] * 3
    total[()] = 0.0
    total[()] += table[r.x, r.y]
    table.compute_root()
    total.compute_root()
    return b.finish(total[()])


def boundary_conditions(b):
    b.big[x, y] = hl.BoundaryConditions.mirror_interior(b.input)[x - 3, y] * 2
    return b.finish(hl.BoundaryConditions.constant_exterior(b.input, 0.0)[x + 1, y - 1])


def wrappers(b):
    out = b.finish()
    b.narrow.in_().compute_root()
    b.big.in_(out).compute_root()
    return out


def clones(b):
    b.wide[x, y] = b.source[x / 4, y]
    b.big[x, y] = b.wide[x, y] * 2
    out = b.finish()
    b.wide.clone_in(b.big).compute_root()
    return out


def rfactor(b):
    r = hl.RDom([(0, 200), (0, 160)])
    counts = hl.Func("m_counts")
    counts[x] = 0
    counts[hl.clamp(hl.i32(b.source[r.x, r.y]), 0, 255)] += 1
    counts.compute_root().update(0).rfactor(r.y, y).compute_root()
    return b.finish(counts[x % 256])


def specialize(b):
    fast = hl.Param(hl.Bool(), "fast", True)
    out = b.finish(hl.select(fast, 1.0, 2.0))
    out.specialize(fast).vectorize(x, 8)
    b.narrow.specialize(fast).vectorize(x, 8)
    b.narrow.specialize_fail("only fast")
    return out


def memoize(b):
    out = b.finish()
    table = hl.Func("b_table")
    table[x] = hl.f32(x) * 2
    table.compute_root().memoize()
    last = hl.Func("last")
    last[x, y] = out[x, y] + table[x]
    return last


def asynchronous(b):
    side = hl.Func("zz_side")
    side[x, y] = b.source[x, y] + 1
    side.compute_root().async_()
    return b.finish(side[x, y])


def extern(b):
    b.wide[x, y] = b.source[x / 4, y]
    staged = hl.Func("z_staged")
    staged[x, y] = b.wide[x, y]
    staged.compute_root().copy_to_host()
    b.narrow[x, y] = hl.u8(staged[4 * x, y])
    return b.finish()


def inner_loop(b):
    out = b.finish()
    b.inside(yo)
    return out


def parallel(b):
    return inner_loop(b).parallel(yo)


def store_at(b):
    b.wide[x, y] = b.source[x / 4, y]
    out = b.finish()
    b.wide.store_root().compute_at(b.narrow, y)
    b.wide.fold_storage(y, 256)
    return out


def hoist_storage(b):
    out = b.finish()
    b.inside(yi)
    b.wide.hoist_storage(out, yo)
    return out


def sliding_window(b):
    rows = hl.Func("m_rows")
    rows[x, y] = b.source[x, y] * 3
    blurred = hl.Func("m_blurred")
    blurred[x, y] = rows[x, y - 1] + rows[x, y] + rows[x, y + 1]
    blurred.compute_root()
    rows.store_root().compute_at(blurred, y)
    return b.finish(blurred[x, y])


def scalar_param(b):
    reach = hl.Param(hl.Int(32), "reach", 90)
    b.wide[x, y] = b.source[x / 4, y]
    b.narrow[x, y] = hl.u8(b.wide[x - reach, y] + b.wide[2 * x + reach, y] > 99)
    return b.finish()


def embedded_buffer(b):
    pixels = np.arange(24, dtype=np.float32).reshape(2, 3, 4).transpose(1, 2, 0)[::-1]
    b.kept = (pixels, hl.Buffer(pixels))
    return b.finish(b.kept[1][x % 2, y % 4, x % 3])


def odd_names(b):
    b.big, b.wide, b.narrow = hl.Func("a 'big' [one]"), hl.Func("z größe*2"), hl.Func("z-narrow, too")
    return b.finish()


def unnamed(b):
    b.big, b.wide, b.narrow = hl.Func(), hl.Func(), hl.Func()
    return b.finish()


def output_size_in_algorithm(b):
    out = b.finish()
    last = hl.Func("last")
    last[x, y] = out[x, y]
    last.vectorize(x, 8, hl.TailStrategy.GuardWithIf).specialize(last.output_buffer().dim(0).extent() > 64)
    return last


def adjoints(b):
    r = hl.RDom([(0, 200), (0, 160)])
    loss = hl.Func("loss")
    b.big[x, y] = hl.sin(b.input[x, y])
    b.wide[x, y] = hl.f64(b.big[x, y]) * b.big[x, y]
    loss[()] = hl.f64(0)
    loss[()] += b.wide[r.x, r.y] * b.wide[r.x, r.y]
    derivative = hl.propagate_adjoints(loss)
    for func in (b.big, b.wide):
        func.compute_root()
        derivative[func].compute_root()
    b.out[x, y] = derivative[b.big][x, y]
    return b.out


FEATURES = {
    build.__name__: build
    for build in (
        *(plain, several_outputs, output_read_by_output, tuples, updates, inline_reduction, zero_dimensional),
        *(boundary_conditions, wrappers, clones, rfactor, specialize, memoize, asynchronous, extern, inner_loop),
        *(parallel, store_at, hoist_storage, sliding_window, scalar_param, embedded_buffer, odd_names, unnamed),
        *(output_size_in_algorithm, adjoints),
    )
}
_alive = []


def build(name):
    _alive.append(Branches())
    return FEATURES[name](_alive[-1])
