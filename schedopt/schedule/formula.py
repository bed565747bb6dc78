"""The arguments of directives that depend on a buffer or a Param, and so have a value only when the pipeline runs."""

from typing import NamedTuple

FIELDS = ("min", "extent", "stride")
COMPARISONS = ("==", "!=", ">=", "<=", ">", "<")
MULTIPLE = "%"  # The Formula holds where its subject is a multiple of its number.
IF_ZERO = "if_zero"  # The Formula is its number where its subject is 0, and otherwise 1.


class Formula(NamedTuple):
    """A condition such as `out.extent(0) >= 16`, `out.extent(0) % 4 == 0` or `radius == 2`, or a number.

    The number is a split factor, `min(128, out.extent(1))`, or a modulus, `select(input.min(0) == 0, 16, 1)`.
    """

    subject: str  # the label of an output, an ImageParam or a Param
    field: str  # one of FIELDS, or empty for a Param
    dim: int  # 0 for a Param
    op: str  # one of COMPARISONS, MULTIPLE, min or IF_ZERO
    number: int
