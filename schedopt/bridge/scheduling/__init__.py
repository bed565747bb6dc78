"""Calls scheduling directives on live Halide Funcs."""
