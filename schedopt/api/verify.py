"""Runs a saved schedule beside the pipeline as written."""

from schedopt.problem.problem import Candidate
from schedopt.recursion import deep
from schedopt.verify import verify


@deep
def verified(candidate: Candidate) -> tuple[str, ...]:
    """Returns notes on what could not be run. Raises RunError, which says where, if the outputs differ.

    The schedule may be the user's own, so a size at which it needs a larger input gives only a note.
    """
    return verify(candidate, may_need_more=True)
