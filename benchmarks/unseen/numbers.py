"""Unseen pipelines on tables of numbers."""

import halide as hl

from benchmarks.unseen.case import BYTES, F32, FLOATS, U8, Case, c, image, task, x, y

lane = hl.Var("lane")


def _by_lanes(total: hl.Func, reader: hl.Func, loop: hl.Var) -> None:
    """Gives a sum along a row a partial sum for each lane."""
    step, within = hl.RVar("step"), hl.RVar("within")
    partial = total.update().split(total.rvars()[0], step, within, 4 * FLOATS).rfactor(within, lane)
    partial.compute_at(reader, loop).reorder_storage(lane, y).vectorize(lane)
    partial.update().reorder(lane, step).vectorize(lane)
    total.compute_at(reader, loop)


def layer_norm(by_hand: bool) -> hl.Func:
    rows, gain, r = image("rows", F32, 1024, 2048), image("gain", F32, 1024), hl.RDom([(0, 1024)])
    total, squares, out = hl.funcs("total squares out")
    total[y] = 0.0
    total[y] += rows[r.x, y]
    gap = rows[r.x, y] - total[y] / 1024
    squares[y] = 0.0
    squares[y] += gap * gap
    out[x, y] = gain[x] * (rows[x, y] - total[y] / 1024) * (1 / hl.sqrt(squares[y] / 1024 + 0.125))
    if by_hand:
        out.split(y, task, y, 32).parallel(task).vectorize(x, 2 * FLOATS)
        for each in (total, squares):
            _by_lanes(each, out, y)
    return out


def matrix_vector(by_hand: bool) -> hl.Func:
    matrix, vector, (total, out) = image("matrix", F32, 2048, 2048), image("vector", F32, 2048), hl.funcs("total out")
    r = hl.RDom([(0, matrix.width())])
    total[y] = 0.0
    total[y] += matrix[r.x, y] * vector[r.x]
    out[y] = hl.max(total[y], 0)
    if by_hand:
        out.split(y, task, y, 64).parallel(task)
        _by_lanes(total, out, y)
    return out


def pooling(by_hand: bool) -> hl.Func:
    """The largest of each 3x3 window, at every other pixel, with channels innermost."""
    features, r, out = image("features", U8, 128, 449, 449), hl.RDom([(0, 3), (0, 3)]), hl.Func("out")
    largest = hl.Func("largest")
    largest[c, x, y] = hl.u8(0)
    largest[c, x, y] = hl.max(largest[c, x, y], features[c, 2 * x + r.x, 2 * y + r.y])
    out[c, x, y] = largest[c, x, y]
    if by_hand:
        out.vectorize(c, 2 * BYTES).parallel(y, 8)
        largest.update().unroll(r.x).unroll(r.y)
    return out


def gravity(by_hand: bool) -> hl.Func:
    """The pull on each of many bodies from all the others."""
    bodies, (pull, out) = image("bodies", F32, 4096, 3), hl.funcs("pull out")
    other = hl.RDom([(0, bodies.width())]).x
    gaps = [bodies[other, axis] - bodies[x, axis] for axis in range(3)]
    square = sum((gap * gap for gap in gaps), hl.f32(0.125))
    pull[x] = (0.0, 0.0, 0.0)
    pull[x] = tuple(pull[x][axis] + gaps[axis] * (1 / (square * hl.sqrt(square))) for axis in range(3))
    out[x, c] = hl.mux(c, [pull[x][axis] for axis in range(3)])
    out.bound(c, 0, 3)
    if by_hand:
        out.reorder(c, x).unroll(c).vectorize(x, 2 * FLOATS).parallel(x, 8)
        pull.compute_at(out, x).vectorize(x).update().vectorize(x)
    return out


def nearest_centre(by_hand: bool) -> hl.Func:
    """The step of k-means that gives each point of 8 features the nearest of 32 centres."""
    points, centres = image("points", F32, 500_000, 8), image("centres", F32, 8, 32)
    (distance, out), feature, centre = hl.funcs("distance out"), hl.RDom([(0, 8)]), hl.RDom([(0, 32)])
    gap = points[x, feature.x] - centres[feature.x, c]
    distance[x, c] = 0.0
    distance[x, c] += gap * gap
    out[x] = hl.argmin(distance[x, centre.x])[0]
    if by_hand:
        out.vectorize(x, 2 * FLOATS).parallel(x, 512)
        distance.update().unroll(feature.x)
    return out


def escape_time(by_hand: bool) -> hl.Func:
    """Counts the steps for which each point of the Mandelbrot set's plane stays near the origin."""
    (orbit, out), step = hl.funcs("orbit out"), hl.RDom([(0, 24)])
    start = hl.f32(x) / 512 - 2, hl.f32(y) / 512 - 1
    orbit[x, y] = (0.0, 0.0, 0)
    real, imaginary, count = (orbit[x, y][at] for at in range(3))
    is_near = real * real + imaginary * imaginary < 4
    orbit[x, y] = (
        hl.select(is_near, real * real - imaginary * imaginary + start[0], real),
        hl.select(is_near, 2 * real * imaginary + start[1], imaginary),
        hl.select(is_near, step.x, count),
    )
    out[x, y] = hl.u8(orbit[x, y][2])
    if by_hand:
        out.vectorize(x, 2 * FLOATS).parallel(y, 8)
    return out


CASES = (
    Case(layer_norm, (1024, 2048), reassociate=True),
    Case(matrix_vector, (2048,), reassociate=True),
    Case(pooling, (128, 224, 224)),
    Case(gravity, (4096, 3)),
    Case(nearest_centre, (500_000,)),
    Case(escape_time, (1536, 1024)),
)
