"""Small pipelines of families that no built-in has, each with a hand schedule. No fit of the cost model uses them."""

from benchmarks.unseen import filters, images, layers, numbers, science, vision

CASES = {case.name: case for family in (images, numbers, layers, vision, science, filters) for case in family.CASES}
