"""Reads and edits pipelines in Halide's serialized form."""
