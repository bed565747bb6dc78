"""Unseen pipelines on images."""

import halide as hl

from benchmarks.unseen.case import BYTES, F32, FLOATS, U8, U16, Case, c, image, task, x, xi, y, yi

SIZE = (2560, 1600)
ROUND_UP = hl.TailStrategy.RoundUp


def _middle(first: hl.Expr, second: hl.Expr, third: hl.Expr) -> hl.Expr:
    return hl.max(hl.min(first, second), hl.min(hl.max(first, second), third))


def median(by_hand: bool) -> hl.Func:
    """The 3x3 median, from sorted columns."""
    source, (ranked, out) = hl.BoundaryConditions.repeat_edge(image("source", U8, *SIZE)), hl.funcs("ranked out")
    column = [source[x, y + dy] + 0 for dy in (-1, 0, 1)]
    ranked[x, y] = (hl.min(*column), _middle(*column), hl.max(*column))
    low, mid, high = ([ranked[x + dx, y][rank] + 0 for dx in (-1, 0, 1)] for rank in range(3))
    out[x, y] = _middle(hl.max(*low), _middle(*mid), hl.min(*high))
    if by_hand:
        out.split(y, task, y, 32).parallel(task).vectorize(x, BYTES)
        ranked.compute_at(out, y).hoist_storage(out, task).vectorize(x, BYTES, ROUND_UP)
    return out


def opening(by_hand: bool) -> hl.Func:
    """An erosion and then a dilation, by a square of 11 pixels."""
    last, r = hl.BoundaryConditions.repeat_edge(image("source", U8, *SIZE)), hl.RDom([(-5, 11)])
    passes = hl.funcs("low_columns low high_columns out")
    for at, step in enumerate(passes):
        near = last[x + r.x, y] if at % 2 else last[x, y + r.x]
        step[x, y] = (hl.minimum if at < 2 else hl.maximum)(near)
        last = step
    if by_hand:
        last.split(y, task, y, 100).parallel(task).vectorize(x, 4 * BYTES)
        for step in passes[:3]:
            step.store_at(last, task).compute_at(last, y).vectorize(x, 2 * BYTES, ROUND_UP)
    return last


def colour_cube(by_hand: bool) -> hl.Func:
    """Grades colours by trilinear interpolation in a table of 17 points a side."""
    source, cube = image("source", U8, 1920, 1080, 3), image("cube", F32, 3, 17, 17, 17)
    graded, out = hl.funcs("graded out")
    levels = [hl.i32(source[x, y, channel]) for channel in range(3)]

    def blend(corner: list[hl.Expr]) -> hl.Expr:
        if len(corner) == 3:
            return cube[c, *corner]
        level = levels[len(corner)]
        return hl.lerp(blend([*corner, level / 16]), blend([*corner, level / 16 + 1]), hl.f32(level % 16) / 16)

    graded[x, y, c] = blend([])
    out[x, y, c] = hl.u8_sat(graded[x, y, c] * 255)
    out.bound(c, 0, 3)
    if by_hand:
        out.reorder(c, x, y).unroll(c).vectorize(x, FLOATS).parallel(y, 16)
    return out


def from_yuv(by_hand: bool) -> hl.Func:
    """Turns video with half-size chroma planes into packed RGB."""
    luma, chroma, out = image("luma", U8, *SIZE), image("chroma", U8, SIZE[0] // 2, SIZE[1] // 2, 2), hl.Func("out")
    blue, red = (hl.i16(chroma[x / 2, y / 2, plane]) - 128 for plane in (0, 1))
    shifts = hl.mux(c, [90 * red, -22 * blue - 46 * red, 113 * blue])
    out[x, y, c] = hl.u8_sat(hl.i16(luma[x, y]) + (shifts >> 6))
    out.output_buffer().dim(0).set_stride(3).dim(2).set_stride(1).set_bounds(0, 3)
    if by_hand:
        out.output_buffer().dim(0).set_min(0)
        out.bound(c, 0, 3).reorder(c, x, y).unroll(c).vectorize(x, BYTES, hl.TailStrategy.GuardWithIf).parallel(y, 16)
    return out


def rotation(by_hand: bool) -> hl.Func:
    """Turns an image by a small angle, with bilinear interpolation."""
    source, out = hl.BoundaryConditions.repeat_edge(image("source", F32, *SIZE)), hl.Func("out")
    u, v = hl.f32(x) * 0.96875 + hl.f32(y) * 0.25, hl.f32(y) * 0.96875 - hl.f32(x) * 0.25
    left, top = hl.i32(hl.floor(u)), hl.i32(hl.floor(v))
    rows = [hl.lerp(source[left, top + dy], source[left + 1, top + dy], u - left) for dy in (0, 1)]
    out[x, y] = hl.lerp(*rows, v - top)
    if by_hand:
        out.tile(x, y, xi, yi, 128, 32).vectorize(xi, FLOATS).parallel(y)
    return out


def stereo(by_hand: bool) -> hl.Func:
    """For each pixel, the best of 32 disparities by the absolute differences in a 5x5 window."""
    left, right = (hl.BoundaryConditions.repeat_edge(image(name, U8, 1280, 720)) for name in ("left", "right"))
    (gap, columns, cost, best, out), r = hl.funcs("gap columns cost best out"), hl.RDom([(0, 32)])
    gap[x, y, c] = hl.u16(hl.absd(left[x, y], right[x - c, y]))
    columns[x, y, c] = sum((gap[x, y + dy, c] for dy in (-1, 0, 1, 2)), gap[x, y - 2, c] + 0)
    cost[x, y, c] = sum((columns[x + dx, y, c] for dx in (-1, 0, 1, 2)), columns[x - 2, y, c] + 0)
    best[x, y] = (hl.u16(65535), hl.u8(0))
    lowest, now = best[x, y][0], cost[x, y, r.x]
    best[x, y] = (hl.min(lowest, now), hl.select(now < lowest, hl.u8(r.x), best[x, y][1]))
    out[x, y] = best[x, y][1]
    if by_hand:
        out.tile(x, y, xi, yi, 256, 24).vectorize(xi, BYTES).parallel(y)
        best.compute_at(out, x).vectorize(x, BYTES).update().reorder(x, y, r.x).vectorize(x, BYTES)
        for side in (left, right):
            side.compute_at(out, x).vectorize(side.args()[0], BYTES, ROUND_UP)
        gap.compute_at(best, r.x).vectorize(x, BYTES, ROUND_UP)
        columns.compute_at(best, y).vectorize(x, BYTES // 2, ROUND_UP)
    return out


def block_cosines(by_hand: bool) -> hl.Func:
    """The cosine transform of each 8x8 block."""
    source, basis, r = image("source", U8, *SIZE), image("basis", F32, 8, 8), hl.RDom([(0, 8)])
    columns, out = hl.funcs("columns out")
    columns[x, y] = hl.sum(basis[y % 8, r.x] * hl.f32(source[x, y / 8 * 8 + r.x]), "down")
    out[x, y] = hl.sum(basis[x % 8, r.x] * columns[x / 8 * 8 + r.x, y], "across")
    out.output_buffer().dim(0).set_min(0).dim(1).set_min(0)
    if by_hand:
        out.split(y, task, y, 32).parallel(task).vectorize(x, 8, hl.TailStrategy.GuardWithIf).unroll(x, 4)
        columns.compute_at(out, y).hoist_storage(out, task).vectorize(x, 4 * FLOATS)
    return out


def quarter_turn(by_hand: bool) -> hl.Func:
    source, out = image("source", U16, *SIZE[::-1]), hl.Func("out")
    out[x, y] = source[y, source.height() - 1 - x]
    if by_hand:
        out.split(y, task, y, 64).tile(x, y, xi, yi, 8, 8).reorder(xi, yi, y, x).vectorize(xi).unroll(yi).parallel(task)
        block = source.in_().compute_at(out, y)
        block.vectorize(block.args()[0]).unroll(block.args()[1])
    return out


def lifting(by_hand: bool) -> hl.Func:
    """One level of the 5/3 wavelet, whose four bands are the channels."""
    source, (rows, out) = hl.BoundaryConditions.repeat_edge(image("source", U8, *SIZE)), hl.funcs("rows out")

    def band(at: list[hl.Expr], is_high: hl.Expr) -> hl.Expr:
        before, after = (at[n] - (at[n - 1] + at[n + 1]) / 2 for n in (1, 3))
        return hl.select(is_high, after, at[2] + (before + after + 2) / 4)

    rows[x, y, c] = band([hl.i16(source[x, 2 * y + dy]) for dy in range(-2, 3)], c == 1)
    out[x, y, c] = band([rows[2 * x + dx, y, c / 2] + 0 for dx in range(-2, 3)], c % 2 == 1)
    out.bound(c, 0, 4)
    if by_hand:
        out.reorder(c, x, y).unroll(c).split(y, task, y, 16).parallel(task).vectorize(x, BYTES // 2)
        rows.compute_at(out, y).hoist_storage(out, task).reorder(c, x).unroll(c).vectorize(x, BYTES, ROUND_UP)
    return out


CASES = (
    Case(median, SIZE),
    Case(opening, SIZE),
    Case(colour_cube, (1920, 1080, 3)),
    Case(from_yuv, (*SIZE, 3)),
    Case(rotation, SIZE),
    Case(stereo, (1280, 720)),
    Case(block_cosines, SIZE),
    Case(quarter_turn, SIZE),
    Case(lifting, (SIZE[0] // 2, SIZE[1] // 2, 4)),
)
