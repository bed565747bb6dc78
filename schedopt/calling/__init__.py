"""Calls compiled code on NumPy arrays. Nothing here imports Halide, so a saved library runs with NumPy alone.

`function` takes a caller's arguments, `shapes` and `axes` say what they mean, `variants` picks the code that suits
their layout, `jobs` runs it, and `code` makes the one foreign call. `library` loads the code from a file.
"""
