"""The only importer of halide: read, lower, apply, run."""
