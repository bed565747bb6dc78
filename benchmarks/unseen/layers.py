"""Unseen pipelines of networks and signals."""

import halide as hl

from benchmarks.unseen.case import F32, FLOATS, U8, Case, c, image, in_registers, product, task, x, xi, y, yi, z


def perceptron(by_hand: bool) -> hl.Func:
    """Three dense layers on a long batch."""
    rows, widths, layers = image("rows", F32, 64, 16384), (64, 256, 256, 64), []
    for at in range(3):
        total = product(f"total{at}", image(f"weights{at}", F32, widths[at + 1], widths[at]), rows, widths[at])
        rows = hl.Func(f"layer{at}")
        rows[x, y] = hl.max(total[x, y], 0)
        layers.append((total, rows))
    if by_hand:
        rows.split(y, task, y, 32).parallel(task)
        for total, layer in layers:
            layer.tile(x, y, xi, yi, 4 * FLOATS, FLOATS // 4).vectorize(xi).unroll(yi)
            in_registers(total, layer, x)
        for _, layer in layers[:-1]:
            layer.compute_at(rows, task)
    return rows


def hourglass(by_hand: bool) -> hl.Func:
    """A strided convolution, a second one, and an enlargement that is added to the input. Channels are innermost."""
    features, tap = image("features", F32, 32, 384, 384), hl.RDom([(0, 32), (0, 3), (0, 3)])
    source = padded = hl.BoundaryConditions.repeat_edge(features, [(hl.Expr(), hl.Expr()), (0, 384), (0, 384)])
    layers: list[tuple[hl.Func, hl.Func]] = []
    for at, stride in enumerate((2, 1)):
        weights, (total, layer) = image(f"weights{at}", F32, 32, 32, 3, 3), hl.funcs(f"total{at} layer{at}")
        total[c, x, y] = 0.0
        near = source[tap.x, stride * x + tap.y - 1, stride * y + tap.z - 1]
        total[c, x, y] += weights[c, tap.x, tap.y, tap.z] * near
        layer[c, x, y] = hl.max(total[c, x, y], 0)
        source, layers = layer, [*layers, (total, layer)]
    out = hl.Func("out")
    out[c, x, y] = features[c, x, y] + source[c, x / 2, y / 2]
    out.bound(c, 0, 32)
    if by_hand:
        out.split(y, task, y, 48).parallel(task).split(y, y, yi, 2).vectorize(c, FLOATS)
        for total, layer in layers:
            layer.store_at(out, task).compute_at(out, y).fold_storage(y, 4)
            layer.split(x, x, xi, FLOATS // 2, hl.TailStrategy.RoundUp).reorder(c, xi, x).vectorize(c).unroll(xi)
            in_registers(total, layer, x)
        padded.store_at(out, task).compute_at(out, y).fold_storage(padded.args()[2], 16).vectorize(padded.args()[0])
    return out


def polyphase(by_hand: bool) -> hl.Func:
    """Resamples each of several signals by 4, with 16 taps for each phase, and then decimates it by 2 with 8."""
    signals, bank, taps = image("signals", F32, 100_064, 16), image("bank", F32, 4, 16), image("taps", F32, 8)
    (fine, out), r, s = hl.funcs("fine out"), hl.RDom([(0, 16)]), hl.RDom([(0, 8)])
    fine[x, y] = hl.sum(bank[x % 4, r.x] * signals[x / 4 + r.x, y], "phases")
    out[x, y] = hl.sum(taps[s.x] * fine[2 * x + s.x, y], "decimated")
    if by_hand:
        out.split(x, task, x, 2048).vectorize(x, 2 * FLOATS).parallel(y)
        fine.compute_at(out, task).align_bounds(x, 4).split(x, x, xi, 4).unroll(xi).vectorize(x, FLOATS)
    return out


def viterbi(by_hand: bool) -> hl.Func:
    """The cheapest path through 64 steps of 16 states, for each of many sequences."""
    costs, moves = image("costs", hl.Int(16), 8192, 16, 64), image("moves", hl.Int(16), 16, 16)
    (path, out), r, last = hl.funcs("path out"), hl.RDom([(0, 16), (0, 16), (1, 63)]), hl.RDom([(0, 16)])
    path[x, y, z] = hl.select(z == 0, costs[x, y, 0], hl.i16(20000))
    path[x, r.y, r.z] = hl.min(path[x, r.y, r.z], path[x, r.x, r.z - 1] + moves[r.x, r.y] + costs[x, r.y, r.z])
    out[x] = hl.minimum(path[x, last.x, 63])
    if by_hand:
        out.split(x, task, x, 4 * FLOATS).vectorize(x).parallel(task, 8)
        path.compute_at(out, task).vectorize(x).update().reorder(x, r.x, r.y, r.z).vectorize(x).unroll(r.x)
    return out


def softmax(by_hand: bool) -> hl.Func:
    """The probability of each of 21 classes at each pixel, with a plane for each class."""
    scores, (most, powers, total, out) = image("scores", F32, 512, 512, 21), hl.funcs("most powers total out")
    r = hl.RDom([(0, scores.channels())])
    most[x, y] = hl.maximum(scores[x, y, r.x])
    powers[x, y, c] = hl.exp(scores[x, y, c] - most[x, y])
    total[x, y] = 1 / hl.sum(powers[x, y, r.x])
    out[x, y, c] = powers[x, y, c] * total[x, y]
    if by_hand:
        out.reorder(x, c, y).vectorize(x, FLOATS).split(y, task, y, 16).parallel(task)
        for each in (most, powers, total):
            each.compute_at(out, y).hoist_storage(out, task).vectorize(x, FLOATS)
    return out


def shrunk_volume(by_hand: bool) -> hl.Func:
    """Halves a volume in all three dimensions, with four taps along each."""
    volume, (deep, tall, out) = image("volume", U8, 514, 514, 130), hl.funcs("deep tall out")
    weights = (1, 3, 3, 1)
    deep[x, y, z] = sum(hl.u16(volume[x, y, 2 * z + at]) * weight for at, weight in enumerate(weights))
    tall[x, y, z] = sum(deep[x, 2 * y + at, z] * weight for at, weight in enumerate(weights)) / 4
    out[x, y, z] = hl.u8(sum(tall[2 * x + at, y, z] * weight for at, weight in enumerate(weights)) / 128)
    if by_hand:
        out.parallel(z).vectorize(x, 2 * FLOATS)
        tall.compute_at(out, y).hoist_storage(out, z).vectorize(x, 2 * FLOATS)
        deep.store_at(out, z).compute_at(out, y).vectorize(x, 2 * FLOATS)
    return out


CASES = (
    Case(perceptron, (64, 16384)),
    Case(hourglass, (32, 384, 384)),
    Case(polyphase, (200_000, 16)),
    Case(viterbi, (8192,)),
    Case(softmax, (512, 512, 21)),
    Case(shrunk_volume, (256, 256, 64)),
)
