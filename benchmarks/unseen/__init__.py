"""Small pipelines of families that no built-in has, each with a hand schedule. No fit of the cost model uses them."""

from benchmarks.unseen import images, layers, numbers, vision

CASES = {case.name: case for case in (*images.CASES, *numbers.CASES, *layers.CASES, *vision.CASES)}
