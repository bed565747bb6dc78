"""The arguments of directives that depend on a buffer or a Param, and so have a value only when the pipeline runs."""

from typing import NamedTuple

FIELDS = ("min", "extent", "stride")
COMPARISONS = ("==", "!=", ">=", "<=", ">", "<")


class Formula(NamedTuple):
    """A condition such as `out.extent(0) >= 16` or `radius == 2`, or a split factor, `min(128, out.extent(1))`."""

    subject: str  # the label of an output, an ImageParam or a Param
    field: str  # one of FIELDS, or empty for a Param
    dim: int  # 0 for a Param
    op: str  # one of COMPARISONS, or min
    number: int
