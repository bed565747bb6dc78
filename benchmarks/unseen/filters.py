"""Unseen pipelines that restore, match or warp images."""

import halide as hl

from benchmarks.unseen.case import F32, FLOATS, U8, Case, c, image, in_registers, task, x, xi, y, yi, z


def starlet(by_hand: bool) -> hl.Func:
    """Shrinks the details of four undecimated wavelet levels, whose taps lie ever further apart."""
    smooth, levels, details = hl.Func("edged"), list[tuple[hl.Func, hl.Func]](), list[hl.Expr]()
    smooth[x, y] = hl.f32(hl.BoundaryConditions.repeat_edge(image("noisy", U8, 1920, 1080))[x, y])
    first, taps = smooth, dict(zip(range(-2, 3), (1, 4, 6, 4, 1), strict=True))
    for level in range(4):
        tall, smoother = hl.funcs(f"tall{level} smooth{level}")
        tall[x, y] = sum(smooth[x, y + (at << level)] * weight for at, weight in taps.items())
        smoother[x, y] = sum(tall[x + (at << level), y] * weight for at, weight in taps.items()) / 256
        detail = smooth[x, y] - smoother[x, y]
        smooth, levels, details = smoother, [*levels, (tall, smoother)], [*details, detail - hl.clamp(detail, -2, 2)]
    out = hl.Func("out")
    out[x, y] = hl.u8_sat(smooth[x, y] + sum(details))
    if by_hand:
        out.tile(x, y, z, task, x, y, 640, 540).fuse(z, task, task).parallel(task).vectorize(x, FLOATS)
        first.store_at(out, task).compute_at(out, y).fold_storage(y, 64).vectorize(x, FLOATS)
        for tall, smoother in levels:
            smoother.store_at(out, task).compute_at(out, y).fold_storage(y, 64).vectorize(x, FLOATS)
            tall.compute_at(smoother, y).hoist_storage(out, task).vectorize(x, FLOATS)
    return out


def kuwahara(by_hand: bool) -> hl.Func:
    """Takes the mean of the calmest of four squares around each pixel."""
    photo, (tall, square, out) = image("photo", U8, 1928, 1088), hl.funcs("tall square out")
    column = [hl.f32(photo[x, y + at]) for at in range(5)]
    tall[x, y] = (sum(column), sum(each * each for each in column))
    total, squares = (sum(tall[x + at, y][part] for at in range(5)) for part in (0, 1))
    square[x, y] = (total, 25 * squares - total * total)
    mean, spread = square[x, y][0], square[x, y][1]
    for other in (square[x + 4, y], square[x, y + 4], square[x + 4, y + 4]):
        mean, spread = hl.select(other[1] < spread, other[0], mean), hl.min(other[1], spread)
    out[x, y] = hl.u8(hl.u16(mean) / 25)
    if by_hand:
        out.split(y, task, y, 135).parallel(task).vectorize(x, 2 * FLOATS)
        for each in (tall, square):
            each.store_at(out, task).compute_at(out, y).vectorize(x, FLOATS)
    return out


def template_match(by_hand: bool) -> hl.Func:
    """The normalized correlation of an image with a patch of 12 by 12."""
    photo, patch = image("photo", U8, 1035, 779), image("patch", F32, 12, 12)
    (grey, cross, tall, out), r, s = hl.funcs("grey cross tall out"), hl.RDom([(0, 12), (0, 12)]), hl.RDom([(0, 12)])
    grey[x, y] = hl.f32(photo[x, y])
    cross[x, y] = 0.0
    cross[x, y] += grey[x + r.x, y + r.y] * patch[r.x, r.y]
    tall[x, y] = hl.sum(grey[x, y + s.x] * grey[x, y + s.x], "down")
    out[x, y] = cross[x, y] / hl.sqrt(hl.sum(tall[x + s.x, y], "across") + 1)
    if by_hand:
        out.split(y, task, y, 96).parallel(task).vectorize(x, 8 * FLOATS)
        grey.store_at(out, task).compute_at(out, y).vectorize(x, FLOATS)
        tall.compute_at(out, y).hoist_storage(out, task).vectorize(x, 4 * FLOATS)
        cross.compute_at(out, x).vectorize(x).update().vectorize(x).unroll(r.x)
    return out


def undistort(by_hand: bool) -> hl.Func:
    """Smooths a colour image, and then corrects a lens whose shift is at most 12 pixels."""
    photo, (tall, smooth, place, out) = image("photo", U8, 1307, 747, 3), hl.funcs("tall smooth place out")
    tall[x, y, c] = hl.u16(photo[x, y, c]) + 2 * hl.u16(photo[x, y + 1, c]) + photo[x, y + 2, c]
    smooth[x, y, c] = hl.f32(tall[x, y, c] + 2 * tall[x + 1, y, c] + tall[x + 2, y, c])
    u, v = hl.f32(x - 640) / 1024, hl.f32(y - 360) / 1024
    place[x, y] = tuple(hl.clamp(32 * each * (u * u + v * v), -12.0, 11.5) + 12 for each in (u, v))
    left, top = (hl.clamp(hl.i32(place[x, y][at]), 0, 23) for at in (0, 1))
    rows = [
        hl.lerp(smooth[x + left, y + top + at, c], smooth[x + left + 1, y + top + at, c], place[x, y][0] - left)
        for at in (0, 1)
    ]
    out[x, y, c] = hl.lerp(*rows, place[x, y][1] - top) / 16
    out.bound(c, 0, 3)
    if by_hand:
        out.reorder(c, x, y).unroll(c).split(y, task, y, 180).parallel(task).vectorize(x, 8)
        smooth.store_at(out, task).compute_at(out, y).fold_storage(y, 32).vectorize(x, 2 * FLOATS)
    return out


def pixel_shuffle(by_hand: bool) -> hl.Func:
    """Doubles the size of an image with two convolutions, whose last four channels become the pixels of a square."""
    photo, first, second = (
        image("photo", F32, 644, 364),
        image("first", F32, 3, 3, 16),
        image("second", F32, 3, 3, 16, 4),
    )
    r, s = hl.RDom([(0, 3), (0, 3)]), hl.RDom([(0, 3), (0, 3), (0, 16)])
    wide, hidden, narrow, out = hl.funcs("wide hidden narrow out")
    wide[x, y, c] = 0.0
    wide[x, y, c] += photo[x + r.x, y + r.y] * first[r.x, r.y, c]
    hidden[x, y, c] = hl.max(wide[x, y, c], 0)
    narrow[x, y, c] = 0.0
    narrow[x, y, c] += hidden[x + s.x, y + s.y, s.z] * second[s.x, s.y, s.z, c]
    out[x, y] = narrow[x / 2, y / 2, x % 2 + 2 * (y % 2)]
    if by_hand:
        out.align_bounds(x, 2).align_bounds(y, 2).split(y, task, y, 90).parallel(task)
        out.tile(x, y, xi, yi, 2, 2).unroll(xi).unroll(yi).vectorize(x, FLOATS)
        stored = narrow.in_().compute_at(out, y).hoist_storage(out, task)
        hidden.store_at(out, task).compute_at(out, y).split(c, c, yi, 4)
        for total, reader, channels in ((narrow, stored, c), (wide, hidden, yi)):
            reader.split(x, x, xi, 2 * FLOATS).reorder(xi, channels, x).vectorize(xi).unroll(channels)
            total.compute_at(reader, x).vectorize(x).unroll(c)
            total.update().reorder(x, c, *total.rvars()).vectorize(x).unroll(c).unroll(total.rvars()[0])
    return out


def winograd(by_hand: bool) -> hl.Func:
    """A convolution of three taps along rows, in four products for each two pixels. Channels are innermost."""
    rows, weights, k = image("rows", F32, 64, 258, 128), image("weights", F32, 64, 64, 4), hl.RDom([(0, 64)])
    turned, total, out = hl.funcs("turned total out")
    a, b, d, e = (rows[c, 2 * x + at, y] for at in range(4))
    turned[c, x, z, y] = hl.mux(z, [a - d, b + d, d - b, b - e])
    total[c, x, z, y] = 0.0
    total[c, x, z, y] += weights[c, k.x, z] * turned[k.x, x, z, y]
    a, b, d, e = (total[c, x / 2, at, y] for at in range(4))
    out[c, x, y] = hl.select(x % 2 == 0, a + b + d, b - d - e)
    if by_hand:
        out.align_bounds(x, 2).split(x, task, x, 64).split(x, x, xi, 2).unroll(xi).vectorize(c, FLOATS).parallel(y)
        turned.compute_at(out, task).hoist_storage(out, y).reorder(z, c, x).unroll(z).vectorize(c, FLOATS)
        stored = total.in_().compute_at(out, task).hoist_storage(out, y)
        stored.tile(c, x, xi, yi, 4 * FLOATS, FLOATS // 4).vectorize(xi).unroll(yi)
        in_registers(total, stored, c)
    return out


def to_yuv(by_hand: bool) -> hl.Func:
    """Returns the two colour planes of a packed photograph at half size, after a gamma table and a small filter."""
    photo, curve = image("photo", U8, 3, 3842, 2160), image("curve", U8, 256)
    toned, small, out = hl.funcs("toned small out")
    photo.dim(0).set_bounds(0, 3).dim(1).set_stride(3)
    toned[x, y, c] = hl.i16(curve[photo[c, x, y]])
    small[x, y, c] = sum(toned[2 * x + i, 2 * y + j, c] * (1 + i % 2) for i in range(3) for j in range(2)) / 8
    red, green, blue = (small[x, y, at] for at in range(3))
    colours = [-38 * red - 74 * green + 112 * blue, 112 * red - 94 * green - 18 * blue]
    out[x, y, c] = hl.u8(hl.mux(c, colours) / 256 + 128)
    out.bound(c, 0, 2)
    if by_hand:
        out.reorder(c, x, y).unroll(c).vectorize(x, 2 * FLOATS).split(y, task, y, 60).parallel(task)
        toned.compute_at(out, y).hoist_storage(out, task).reorder(c, x, y).unroll(c).vectorize(x, FLOATS)
    return out


CASES = (
    Case(starlet, (1920, 1080)),
    Case(kuwahara, (1920, 1080)),
    Case(template_match, (1024, 768)),
    Case(undistort, (1280, 720, 3)),
    Case(pixel_shuffle, (1280, 720)),
    Case(winograd, (64, 256, 128)),
    Case(to_yuv, (1920, 1080, 2)),
)
