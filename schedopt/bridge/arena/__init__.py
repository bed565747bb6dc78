"""The side of the arena that depends on Halide: what lowered code needs, and compiling it to use one block."""
