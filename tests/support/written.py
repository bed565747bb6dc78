"""Small pipelines with no schedule, each with a schedule as a person would write it."""

import halide as hl
from support.halide_runs import image, noise, x, y

SIZE = (64, 48)


def funcs(names):
    return [hl.Func(name) for name in names.split()]


def source():
    return hl.BoundaryConditions.repeat_edge(image(noise(*SIZE)))


def branches(names=("a", "b", "c", "out"), vars_=(x, y)):
    """a, b and c each read the input, and out reads all three."""
    *parts, out = (hl.Func(name) if name else hl.Func() for name in names)
    (u, v), pixels = vars_, source()
    for index, part in enumerate(parts):
        part[u, v] = pixels[u + index, v] * (index + 2)
    out[u, v] = sum(part[u, v - 1] + part[u, v + 1] for part in parts)
    return hl.Pipeline(out)


def skip():
    """
    e -> f -> a -> b -> c -> out
         |\\-- half, inlined --^  and also read by c
         \\-------- direct ----^
    """
    e, f, a, b, c, half, out = funcs("e f a b c half out")
    e[x, y] = source()[x, y] + 1
    f[x, y] = e[x - 1, y] + e[x + 1, y]
    half[x, y] = hl.sum(f[x + hl.RDom([(0, 1)]).x, y]) / 2
    a[x, y] = hl.f64(f[x, y - 1] + f[x, y + 1])
    b[x, y] = a[x - 1, y] + a[x + 1, y]
    c[x, y] = hl.f32(b[x, y - 1] + b[x, y + 1]) + half[x, y]
    last = hl.Func("z_last")
    last[x, y] = c[x, y] + c[x + 1, y]
    out[x, y] = last[x, y] + half[x, y] + f[x + 1, y]
    return hl.Pipeline(out)


def reductions():
    weights, counts, out = funcs("weights counts out")
    first, k = hl.RDom([(0, 16), (0, 12)]), hl.RDom([(0, 4)], "k")
    weights[x] = x * 3
    counts[x, y] = 0
    counts[x, y] += hl.i32(source()[x + first.x, y + first.y]) * weights[first.y]
    counts[x, y] += k.x * x
    out[x, y] = counts[x, y] + hl.sum(counts[x + k.x, y]) + hl.sum(counts[x, y + k.x])
    return hl.Pipeline(out)


def unnamed_and_split():
    u, v, outer, inner = hl.Var(), hl.Var(), hl.Var(), hl.Var()
    pipeline = branches(("", "", "", ""), (u, v))
    pipeline.outputs()[0].split(v, outer, inner, 8)
    return pipeline


def already_wrapped():
    pipeline = branches()
    a, b = pipeline.get_func(3), pipeline.get_func(4)
    assert (a.name()[0], b.name()[0]) == ("a", "b")
    a.in_().compute_root()
    b.clone_in(pipeline.outputs()[0]).compute_root()
    return pipeline


def gradient():
    """Halide names each adjoint after its Func, $n and all."""
    loss, out = funcs("loss out")
    pixels, r = image(noise(*SIZE)), hl.RDom([(0, 64), (0, 48)])
    layers = [hl.Func("layer"), hl.Func("layer"), hl.Func("level_1"), hl.Func()]
    for layer, before in zip(layers, [pixels, *layers], strict=False):
        layer[x, y] = hl.sin(before[x, y])
    loss[()] = 0.0
    loss[()] += layers[-1][r.x, r.y] * layers[-1][r.x, r.y]
    once, twice = hl.propagate_adjoints(loss), hl.propagate_adjoints(loss)
    out[x, y] = once[layers[0]][x, y] + twice[layers[1]][x, y]
    return hl.Pipeline(out)


def staged():
    """A matrix product of an ImageParam and an embedded Buffer, through an inlined Func."""
    left, right = image(noise(*SIZE)), hl.Buffer(hl.Float(32), [64, 8], "right")
    right.fill(0.5)
    weights, scaled, product, out = funcs("weights scaled product out")
    k = hl.RDom([(0, 8)])
    weights[x, y] = right[x, y]
    scaled[x, y] = left[x, y] * 2
    product[x, y] = 0.0
    product[x, y] += scaled[k.x, y] * weights[x, k.x]
    out[x, y] = product[x, y] + left[x, y]
    return hl.Pipeline(out)


def specialized():
    """Its author has specialized both stages of `total` on a Param, and lifted the constraint on the input's stride."""
    pixels, gain = image(noise(*SIZE)), hl.Param(hl.Int(32), 3)
    pixels.dim(0).set_stride(hl.Expr())
    total, out = funcs("total out")
    total[x, y] = pixels[x, y]
    total[x, y] += gain * hl.RDom([(0, 4), (0, 2)]).x
    out[x, y] = total[x, y] + 1
    total.compute_root().specialize(gain == 3)
    total.update(0).specialize(gain > 9)
    total.update(0).specialize(hl.Expr(gain) % 2 == 1)
    return hl.Pipeline(out)


ODD_NAMES = ("two words", 'it\'s "quoted" \\ ??/', "price$usd", "größe 画像", "class", "*/ int x; //", "out")

SCHEDULES = {
    "loops": (
        branches,
        """
        out.tile(x, y, xo, yo, xi, yi, 16, 8, tail=hl.TailStrategy.GuardWithIf).fuse(xo, yo, t).parallel(t)
           .vectorize(xi, 4).unroll(xi, 2).never_partition([yi]).partition(t, Partition::Never).rename(yi, row)
        a.compute_at(out, t).store_in(Stack).reorder_storage(y, x).align_storage(y, 4).reorder(y, x)
        b.compute_at(out, row).hoist_storage(out, t).align_bounds(x, 4).always_partition_all()
        c.compute_at(out, t).bound_storage(y, 12).reorder(x).serial(x)
        order(c, a)
        """,
    ),
    "fused": (
        branches,
        """
        a.compute_root().async_(); c.compute_root(); b.compute_root().compute_with(c, y, AlignStart)
        out.set_estimate(x, 0, 64).bound(y, 0, 48).compute_root()
        order(b, a)
        """,
    ),
    "wrappers": (
        branches,
        """
        a.compute_root().in().compute_root()
        b.compute_root(); near = b.in_(out).compute_at(out, Var.outermost())
        c.compute_root()
        order(b, a, c, a.in_())
        """,
    ),
    "stored outside": (
        branches,
        """
        a.store_root().compute_at(out, y).fold_storage(y, 4, true); b.compute_root(); c.compute_root()
        c.after(b); a.after(c)
        """,
    ),
    "recompute": (
        skip,
        """
        recompute(f, in_=c)
        late = recompute(f, in_=out)
        recompute(e, in_=late)
        e.compute_root(); f.compute_root(); a.compute_root(); b.compute_root(); c.compute_root(); z_last.compute_root()
        late.vectorize(x, 4)
        """,
    ),
    "recompute inside": (
        skip,
        """
        f.compute_root(); c.compute_root(); half.compute_root(); z_last.compute_root()
        a.compute_at(c, y); b.compute_at(c, y); recompute(f, in_=c)
        """,
    ),
    "staged": (
        staged,
        """
        out.bound(x, 0, 64).tile(x, y, xi, yi, 16, 4, RoundUp).vectorize(xi, 8, RoundUp).unroll(yi, 2, GuardWithIf)
        product.compute_at(out, x).store_in(Register).bound_extent(x, 16).bound_extent(y, 4)
        product.in_().compute_at(out, x).store_in(Stack).hoist_storage(out, y).align_bounds(x, 8).vectorize(x, 8)
        partial = product.update(0).rfactor()
        partial.compute_at(out, x).vectorize(x, 8).update(0).reorder(x, y, r.x).vectorize(x, 8).unroll(y)
        input_im.in_(scaled).store_at(out, y).compute_at(out, x).reorder_storage(args[1], args[0])
           .fold_storage(args[0], 8)
        scaled.in_(partial).compute_at(partial.update(0), r.x)
        weights.in_().compute_root().reorder_storage(y, x)
        """,
    ),
    "specialized": (
        specialized,
        """
        out.split(y, yo, yi, min(32, out.extent(1)), ShiftInwards).parallel(yo)
        out.specialize(out.extent(0) >= 16 && input.dim(0).stride() == 1).vectorize(x, 16, ShiftInwards)
        out.specialize(p == 2, out.extent(0) % 2 == 0); out.specialization(1).unroll(x, 2, GuardWithIf)
        total.specialization(0).vectorize(x, 4, GuardWithIf)
        total.align_bounds(x, select(input.min(0) == 0, 2, 1))
        total.update(0).specialization(1).unroll(r.x)
        """,
    ),
    "reductions": (
        reductions,
        """
        counts.compute_root().update(0).split(r.y, ro, ri, 4).reorder(ri, r.x)
        rows = counts.update(0).rfactor(ro, u)
        rows.compute_root().update().unroll(ri).parallel(u)
        weights.compute_at(rows.update(0), r.x).bound_extent(x, 12)
        counts.update(1).unroll(r).atomic()
        sum#2.compute_root().update().unscheduled(); "sum#1of2".compute_root()
        order(sum#2, sum#1)
        """,
    ),
    "unnamed": (
        unnamed_and_split,
        """
        f#1.compute_at(f#4, unnamed[2]); f#3.compute_at(f#4, unnamed[2]).reorder(args[1], args[0])
        f#4.parallel(unnamed[2]).vectorize(args[0], 4)
        order(f#3, f#1)
        """,
    ),
    "already wrapped": (already_wrapped, "a.compute_root(); c.compute_root(); order(a, c, a.in_(), b.clone_in(out))"),
    "gradient": (
        gradient,
        """
        layer#1.compute_root(); layer#2.compute_root(); level_1.compute_root(); f.compute_root()
        layer_0_d_def__#1.compute_root(); layer_0_d_def__#2.compute_root(); layer_0_d_def__#3.compute_root()
        level_1_0_d_def__#1.compute_root(); level_1_0_d_def__#2.compute_root()
        order(layer#1, layer#2, level_1, f, level_1_0_d_def__#2, level_1_0_d_def__#1, layer_0_d_def__#3,
              layer_0_d_def__#2, layer_0_d_def__#1)
        """,
    ),
    "odd names": (
        lambda: branches(ODD_NAMES),
        "".join(f"{name!r}.compute_root().split(x, 'o\"uter', 'ïnner', 4)\n" for name in ODD_NAMES[:-1])
        + f"order{ODD_NAMES[-2::-1]!r}",
    ),
}
