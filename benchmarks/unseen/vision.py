"""Unseen pipelines of vision and video, with several levels of producers."""

import halide as hl

from benchmarks.unseen.case import BYTES, FLOATS, U8, U16, Case, c, image, task, x, y, yi

SIZE = (1920, 1080)


def _clamped(source: hl.ImageParam) -> hl.Func:
    clamped = hl.Func(f"{source.name().partition('$')[0]}_clamped")
    clamped[x, y] = source[hl.clamp(x, 0, source.width() - 1), hl.clamp(y, 0, source.height() - 1)]
    return clamped


def _box(name: str, source: hl.Func, radius: int) -> tuple[hl.Func, hl.Func]:
    """Returns the sums of the columns, and of the whole box."""
    columns, box = hl.funcs(f"{name}_columns {name}_box")
    columns[x, y] = sum(source[x, y + at] for at in range(-radius, radius + 1))
    box[x, y] = sum(columns[x + at, y] for at in range(-radius, radius + 1))
    return columns, box


def _slide(out: hl.Func, lanes: int, *funcs: hl.Func) -> None:
    for func in funcs:
        func.store_at(out, task).compute_at(out, y).vectorize(func.args()[0], lanes)


def guided(by_hand: bool) -> hl.Func:
    """He, Sun and Tang's guided filter, with the image as its own guide."""
    (grey, square, slope, offset, out) = hl.funcs("grey square slope offset out")
    grey[x, y] = hl.f32(hl.BoundaryConditions.repeat_edge(image("grey_image", U8, *SIZE))[x, y])
    square[x, y] = grey[x, y] * grey[x, y]
    firsts = [_box("mean", grey, 3), _box("power", square, 3)]
    mean, power = (box[x, y] / 49 for _, box in firsts)
    slope[x, y] = (power - mean * mean) / (power - mean * mean + 64)
    offset[x, y] = mean - slope[x, y] * mean
    seconds = [_box("slopes", slope, 3), _box("offsets", offset, 3)]
    out[x, y] = hl.u8_sat((seconds[0][1][x, y] * grey[x, y] + seconds[1][1][x, y]) / 49)
    if by_hand:
        out.split(y, task, y, 135).parallel(task).vectorize(x, 2 * FLOATS)
        _slide(out, 2 * FLOATS, grey, slope, offset, firsts[0][1], *(columns for columns, _ in firsts + seconds))
    return out


def optical_flow(by_hand: bool) -> hl.Func:
    """One step of Lucas and Kanade's method, over windows of 5x5."""
    before, after = (_clamped(image(name, U8, *SIZE)) for name in ("before", "after"))
    (dx, dy, dt, out), boxes = hl.funcs("dx dy dt out"), []
    dx[x, y] = hl.f32(hl.i16(before[x + 1, y]) - before[x - 1, y])
    dy[x, y] = hl.f32(hl.i16(before[x, y + 1]) - before[x, y - 1])
    dt[x, y] = hl.f32(hl.i16(after[x, y]) - before[x, y])
    for at, (left, right) in enumerate([(dx, dx), (dx, dy), (dy, dy), (dx, dt), (dy, dt)]):
        product = hl.Func(f"product{at}")
        product[x, y] = left[x, y] * right[x, y]
        boxes.append(_box(f"sum{at}", product, 2))
    xx, xy, yy, xt, yt = (box[x, y] for _, box in boxes)
    out[x, y, c] = hl.select(c == 0, xy * yt - yy * xt, xy * xt - xx * yt) / (hl.abs(xx * yy - xy * xy) + 1e6)
    out.bound(c, 0, 2)
    if by_hand:
        out.reorder(c, x, y).unroll(c).split(y, task, y, 135).parallel(task).vectorize(x, FLOATS)
        _slide(out, 2 * FLOATS, dx, dy, dt, *(columns for columns, _ in boxes))
        for each in (before, after):
            each.store_at(out, task).compute_at(out, y).vectorize(x, BYTES)
    return out


def thin_edges(by_hand: bool) -> hl.Func:
    """Canny's smoothing, slopes, and suppression of all but the steepest pixel across each edge."""
    source = hl.BoundaryConditions.repeat_edge(image("grey_image", U8, *SIZE))
    tall, smooth, dx, dy, strength, out = hl.funcs("tall smooth dx dy strength out")
    tall[x, y] = sum(hl.i16(source[x, y + at - 2]) * weight for at, weight in enumerate((1, 4, 6, 4, 1))) / 4
    smooth[x, y] = sum(tall[x + at - 2, y] * weight for at, weight in enumerate((1, 4, 6, 4, 1))) / 16
    dx[x, y], dy[x, y] = smooth[x + 1, y] - smooth[x - 1, y], smooth[x, y + 1] - smooth[x, y - 1]
    across, down = hl.abs(dx[x, y]), hl.abs(dy[x, y])
    strength[x, y] = across + down
    rivals = [hl.max(strength[x + i, y + j], strength[x - i, y - j]) for i, j in ((1, 0), (0, 1), (1, 1), (1, -1))]
    is_rising = (dx[x, y] > 0) == (dy[x, y] > 0)
    rival = hl.select(across > 2 * down, rivals[0], down > 2 * across, rivals[1], is_rising, rivals[2], rivals[3])
    out[x, y] = hl.select(strength[x, y] >= rival, hl.u8_sat(strength[x, y] / 4), 0)
    if by_hand:
        out.split(y, task, y, 135).parallel(task).vectorize(x, BYTES)
        _slide(out, BYTES, tall, smooth, strength)
    return out


def local_contrast(by_hand: bool) -> hl.Func:
    """Equalizes clipped histograms of cells of 120x120, and blends the four nearest for each pixel."""
    source, side = image("grey_image", U8, *SIZE), 120
    (counts, curve, out), cell, level = hl.funcs("counts curve out"), hl.RDom([(0, side)] * 2), hl.RDom([(1, 255)])
    clamped = _clamped(source)
    counts[c, x, y] = 0
    counts[clamped[side * x + cell.x - side // 2, side * y + cell.y - side // 2], x, y] += 1
    curve[c, x, y] = hl.f32(hl.min(counts[c, x, y], 200)) / 56
    curve[level.x, x, y] += curve[level.x - 1, x, y]
    at = [curve[source[x, y], x / side + i, y / side + j] for j in (0, 1) for i in (0, 1)]
    across, down = hl.f32(x % side) / side, hl.f32(y % side) / side
    out[x, y] = hl.u8_sat(hl.lerp(hl.lerp(at[0], at[1], across), hl.lerp(at[2], at[3], across), down))
    if by_hand:
        out.parallel(y, 30).vectorize(x, 8)
        curve.compute_root().parallel(y).vectorize(c, FLOATS).update().parallel(y)
        counts.compute_at(curve, x).vectorize(c, FLOATS).update().unroll(cell.x, 4)
    return out


def distances(by_hand: bool) -> hl.Func:
    """The city-block distance to the nearest dark pixel, by two scans along each axis."""
    source, scans = image("grey_image", U8, *SIZE), hl.funcs("tall wide")
    start, out = hl.funcs("start out")
    start[x, y] = hl.select(source[x, y] < 2, hl.u16(0), hl.u16(9999))
    values, turned = start[x, y], hl.Func("turned")
    for scan, length in zip(scans, (source.height(), source.width()), strict=True):
        r = hl.RDom([(1, length - 1)])
        scan[x, y] = values
        scan[x, r.x] = hl.min(scan[x, r.x], scan[x, r.x - 1] + 1)
        scan[x, length - 1 - r.x] = hl.min(scan[x, length - 1 - r.x], scan[x, length - r.x] + 1)
        if scan is scans[0]:
            turned[x, y] = scan[y, x]
            values = turned[x, y]
    out[x, y] = scans[1][y, x]
    if by_hand:
        for scan, reader in zip(scans, (turned.compute_root(), out), strict=True):
            reader.split(y, task, y, 2 * FLOATS).parallel(task).split(y, y, yi, 8).reorder(yi, x, y)
            reader.vectorize(x, 8).unroll(yi)
            scan.compute_at(reader, task).vectorize(x)
            for number in range(2):
                scan.update(number).reorder(x, *scan.rvars(number)).vectorize(x)
    return out


def denoised_chroma(by_hand: bool) -> hl.Func:
    """Smooths the two differences of colour at half the size, and puts them back under the full luma."""
    source = hl.BoundaryConditions.repeat_edge(image("photo", U16, *SIZE, 3))
    luma, half, wide, out = hl.funcs("luma half wide out")
    luma[x, y] = hl.f32(source[x, y, 1])
    quad = [(2 * x + i, 2 * y + j) for j in (0, 1) for i in (0, 1)]
    half[x, y, c] = sum(hl.f32(source[i, j, 2 * c]) - luma[i, j] for i, j in quad) / 4
    columns, smooth = hl.funcs("columns smooth")
    columns[x, y, c] = sum(half[x, y + at, c] for at in range(-3, 4))
    smooth[x, y, c] = sum(columns[x + at, y, c] for at in range(-3, 4)) / 49
    wide[x, y, c] = (smooth[x / 2, y, c] + smooth[(x + 1) / 2, y, c]) / 2
    red, blue = ((wide[x, y / 2, at] + wide[x, (y + 1) / 2, at]) / 2 for at in (0, 1))
    out[x, y, c] = hl.u16_sat(luma[x, y] + hl.mux(c, [red, hl.f32(0), blue]))
    out.bound(c, 0, 3)
    if by_hand:
        out.output_buffer().dim(0).set_min(0).dim(1).set_min(0)
        out.split(y, task, y, 180).parallel(task).split(y, y, yi, 2).reorder(c, x, yi, y, task).unroll(c)
        out.vectorize(x, 2 * FLOATS)
        _slide(out, 2 * FLOATS, half, columns, smooth, wide.align_bounds(x, 2))
    return out


CASES = (
    Case(guided, SIZE),
    Case(optical_flow, (*SIZE, 2)),
    Case(thin_edges, SIZE),
    Case(local_contrast, SIZE),
    Case(distances, SIZE),
    Case(denoised_chroma, (*SIZE, 3)),
)
