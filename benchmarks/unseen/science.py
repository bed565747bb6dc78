"""Unseen pipelines of simulation, statistics and reconstruction."""

import halide as hl

from benchmarks.unseen.case import BYTES, F32, FLOATS, U8, Case, c, image, in_registers, product, task, x, xi, y, yi, z


def life(by_hand: bool) -> hl.Func:
    """Eight generations of Conway's game."""
    cells, steps = image("cells", U8, 2064, 2064), list[hl.Func]()
    for at in range(8):
        rows, step = hl.funcs(f"rows{at} step{at}")
        rows[x, y] = cells[x, y] + cells[x, y + 1] + cells[x, y + 2]
        around = rows[x, y] + rows[x + 1, y] + rows[x + 2, y]
        step[x, y] = hl.u8((around == 3) | ((around == 4) & (cells[x + 1, y + 1] == 1)))
        cells, steps = step, [*steps, step]
    if by_hand:
        cells.split(y, task, y, 256).parallel(task).vectorize(x, BYTES)
        for step in steps[:-1]:
            step.store_at(cells, task).compute_at(cells, y).vectorize(x, BYTES)
    return cells


def fluid(by_hand: bool) -> hl.Func:
    """One step of a lattice Boltzmann fluid, with a plane for each of nine directions."""
    before, (moved, state, out) = image("before", F32, 770, 770, 9), hl.funcs("moved state out")
    ways = [(across, down) for down in (-1, 0, 1) for across in (-1, 0, 1)]
    moved[x, y, c] = before[x + 2 - c % 3, y + 2 - c / 3, c]
    density = sum(moved[x, y, at] for at in range(9))
    state[x, y] = (density, *(sum(moved[x, y, at] * way[d] for at, way in enumerate(ways)) / density for d in (0, 1)))
    mass, u, v = (state[x, y][at] for at in range(3))
    along = (c % 3 - 1) * u + (c / 3 - 1) * v
    share = hl.mux(c, [hl.f32(4 / 9 / 4 ** (abs(across) + abs(down))) for across, down in ways])
    settled = share * mass * (1 + 3 * along + 4.5 * along * along - 1.5 * (u * u + v * v))
    out[x, y, c] = hl.lerp(moved[x, y, c], settled, 0.75)
    out.bound(c, 0, 9)
    if by_hand:
        out.reorder(c, x, y).unroll(c).vectorize(x, FLOATS).parallel(y, 16)
        state.compute_at(out, x).vectorize(x)
    return out


def backprojection(by_hand: bool) -> hl.Func:
    """Filters 90 projections, and smears each across a slice."""
    scans, ramp, turns = image("scans", F32, 800, 90), image("ramp", F32, 31), image("turns", F32, 90, 2)
    (filtered, total, out), tap, r = hl.funcs("filtered total out"), hl.RDom([(0, 31)]), hl.RDom([(0, 90)])
    filtered[x, y] = hl.sum(scans[x + tap.x, y] * ramp[tap.x])
    place = hl.clamp((x - 256) * turns[r.x, 0] + (y - 256) * turns[r.x, 1] + 384, 0.0, 767.0)
    cell = hl.i32(place)
    total[x, y] = 0.0
    total[x, y] += hl.lerp(filtered[cell, r.x], filtered[cell + 1, r.x], place - cell)
    out[x, y] = total[x, y] / 90
    if by_hand:
        filtered.compute_root().vectorize(x, 2 * FLOATS).parallel(y, 16)
        out.split(y, task, y, 8).vectorize(x, FLOATS).parallel(task)
        total.compute_at(out, task).vectorize(x, FLOATS).update().reorder(x, y, r.x).vectorize(x, 8)
    return out


def covariance(by_hand: bool) -> hl.Func:
    """The covariance of 128 measurements over many samples."""
    samples, r = image("samples", F32, 128, 8192), hl.RDom([(0, 8192)])
    mean, centred, total, out = hl.funcs("mean centred total out")
    mean[x] = 0.0
    mean[x] += samples[x, r.x]
    centred[x, y] = samples[x, y] - mean[x] / 8192
    total[x, y] = 0.0
    total[x, y] += centred[x, r.x] * centred[y, r.x]
    out[x, y] = total[x, y] / 8191
    if by_hand:
        mean.compute_root().vectorize(x, FLOATS).update().reorder(x, r.x).vectorize(x, FLOATS)
        centred.compute_root().vectorize(x, FLOATS).parallel(y, 512)
        out.tile(x, y, xi, yi, 4 * FLOATS, FLOATS // 4).vectorize(xi).unroll(yi).parallel(y)
        in_registers(total, out, x)
    return out


def spectrogram(by_hand: bool) -> hl.Func:
    """The power in 128 bands of overlapping frames of a sound."""
    sound, window = image("sound", F32, 4096 * 64 + 192), image("window", F32, 256)
    frames, out = hl.funcs("frames out")
    frames[x, y] = sound[64 * y + x] * window[x]
    real, imaginary = (product(name, image(f"{name}_waves", F32, 128, 256), frames, 256) for name in ("re", "im"))
    out[x, y] = hl.log(real[x, y] * real[x, y] + imaginary[x, y] * imaginary[x, y] + 1)
    if by_hand:
        out.split(y, task, y, 32).tile(x, y, xi, yi, 4 * FLOATS, FLOATS // 4).vectorize(xi).unroll(yi).parallel(task)
        frames.compute_at(out, task).vectorize(x, FLOATS)
        for total in (real, imaginary):
            in_registers(total, out, x)
    return out


def batch_norm(by_hand: bool) -> hl.Func:
    """Normalizes each channel by its mean and variance over a whole batch. Channels are innermost."""
    values, r = image("values", F32, 64, 1024, 32), hl.RDom([(0, 1024), (0, 32)])
    sums, scale, out = hl.funcs("sums scale out")
    value = values[c, r.x, r.y]
    sums[c] = (0.0, 0.0)
    sums[c] = (sums[c][0] + value, sums[c][1] + value * value)
    mean = sums[c][0] / 32768
    scale[c] = (mean, 1 / hl.sqrt(hl.abs(sums[c][1] / 32768 - mean * mean) + 1))
    out[c, x, y] = hl.max((values[c, x, y] - scale[c][0]) * scale[c][1], 0)
    if by_hand:
        parts = sums.compute_root().update().rfactor(r.y, z)
        parts.compute_root().vectorize(c, FLOATS).update().reorder(c, r.x, z).vectorize(c, FLOATS).parallel(z)
        sums.vectorize(c, FLOATS).update().vectorize(c, FLOATS)
        scale.compute_root().vectorize(c, FLOATS)
        out.vectorize(c, FLOATS).parallel(y)
    return out


def embedding_bags(by_hand: bool) -> hl.Func:
    """Averages 20 looked-up rows of a table for each bag."""
    table, words, r = image("table", F32, 64, 4096), image("words", hl.Int(32), 20, 16384), hl.RDom([(0, 20)])
    total, out = hl.funcs("total out")
    total[x, y] = 0.0
    total[x, y] += table[x, words[r.x, y] & 4095]
    out[x, y] = total[x, y] / 20
    if by_hand:
        out.vectorize(x, 4 * FLOATS).parallel(y, 512)
        total.compute_at(out, x).vectorize(x).update().vectorize(x)
    return out


CASES = (
    Case(life, (2048, 2048)),
    Case(fluid, (768, 768, 9)),
    Case(backprojection, (512, 512)),
    Case(covariance, (128, 128)),
    Case(spectrogram, (128, 4096)),
    Case(batch_norm, (64, 1024, 32), reassociate=True),
    Case(embedding_bags, (64, 16384)),
)
