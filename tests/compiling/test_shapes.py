"""An output's extents follow the dimensions of the inputs that are read along them."""

import halide as hl
import pytest
from support.far_reaching import func, image, x, y

import schedopt
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.streaming.output_sizes import output_boxes

A, B = image(name="a"), image(name="b")
EDGED, R = hl.BoundaryConditions.repeat_edge(A), hl.RDom([(0, A.width())])
ALL = hl.RDom(A)


def histogram(*further):
    counts = func("counts", (x, *further), 0)
    counts[(hl.i32(A[R.x, further[0]] if further else A[ALL.x, ALL.y]), *further)] += 1
    return counts


def boxes(outputs, **extents):
    inputs = {name: tuple((0, n) for n in sides) for name, sides in ({"a": (20, 8)} | extents).items()}
    return list(output_boxes(Snapshot.of(outputs), inputs, None, None).values())


@pytest.mark.parametrize(
    ("place", "value", "expected"),
    [
        ((x, y), A[y, x], ((0, 8), (0, 20))),
        ((y,), hl.sum(A[R.x, y]), ((0, 8),)),
        ((x, y), EDGED[x / 2, hl.i32(hl.floor(y * 0.25))], ((0, 40), (0, 32))),
        ((x, y), A[3 * x + 2, y << 1], ((0, 6), (0, 4))),
        ((x, y), A[x - 1, y] + A[x + 2, y], ((1, 17), (0, 8))),
        ((x, y), hl.BoundaryConditions.mirror_image(A)[x - 9, y], ((0, 20), (0, 8))),
        ((x, y), A[A.width() - 1 - x, y], ((0, 20), (0, 8))),
        ((x, y), x * y / A.width(), ((0, 20), (0, 8))),
    ],
    ids=["transposed", "row sums", "enlarged", "reduced", "no boundary", "mirrored", "flipped", "only its size"],
)
def test_with_no_estimates(place, value, expected):
    assert boxes(func("out", place, value)) == [expected]


def test_a_matrix_product_takes_one_extent_from_each_factor():
    assert boxes(func("out", (x, y), hl.sum(A[R.x, y] * B[x, R.x])), b=(5, 20)) == [((0, 5), (0, 8))]


def test_each_output_has_its_own_border_and_a_smaller_input_cuts_nothing():
    both = [func("same", (x, y), A[x, y]), func("slope", (x, y), A[x + 1, y] - A[x - 1, y])]
    assert boxes(both) == [((0, 20), (0, 8)), ((1, 18), (0, 8))]
    assert boxes(func("out", (x, y), A[x, y] + B[x, y]), b=(20, 1)) == [((0, 20), (0, 8))]


@pytest.mark.parametrize("further", [(), (y,)])
def test_a_histogram_needs_an_estimate_and_keeps_it(further):
    with pytest.raises(schedopt.UsageError, match="how large the output counts is along x"):
        boxes(histogram(*further))
    assert boxes(histogram(*further).set_estimate(x, 0, 256))[0][0] == (0, 256)


def test_estimates_give_a_border_or_a_crop():
    source = image(name="a")
    source.set_estimates([(0, 1024), (0, 1024)])
    out = func("out", (x, y), source[8 * x, y]).set_estimates([(0, 127), (0, 4)])
    assert boxes(out, a=(2048, 64)) == [((0, 255), (0, 4))]
