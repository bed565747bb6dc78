"""The plain schedule: each stage is one vectorized, parallel pass that is stored whole."""

import halide as hl

LANES = 8
STRIP_WIDTH = 128
# Pyramid levels from here on hold 2% of the pixels: vectors would only lengthen compilation.
FIRST_SCALAR_LEVEL = 3
# This is the only tail strategy that suits every size, update and output, and never asks for more input.
TAIL = hl.TailStrategy.GuardWithIf


def schedule_pass(func: hl.Func, level: int, vectorized: str) -> None:
    func.compute_root()
    if level >= FIRST_SCALAR_LEVEL:
        func.parallel(func.args()[1])
        return
    _schedule_loops(func, func.args(), [], vectorized)
    for index in range(func.num_update_definitions()):
        written = zip(func.args(), func.update_args(index), strict=True)
        pure = [var for var, place in written if repr(place) == repr(hl.Expr(var))]
        _schedule_loops(func.update(index), pure, func.rvars(index), vectorized)


def _schedule_loops(stage: hl.Func | hl.Stage, pure: list[hl.Var], reduced: list[hl.RVar], vectorized: str) -> None:
    named = {var.name(): var for var in pure}
    x, y = named.get(vectorized), named.get("y")
    if x is not None and y is not None:
        stage.vectorize(x, LANES, TAIL).parallel(y)
    elif x is not None:
        # A scan down the columns: rows depend on each other, so threads take strips of columns.
        strip = hl.Var("strip")
        stage.split(x, strip, x, STRIP_WIDTH, TAIL).reorder(x, *reduced, strip)
        stage.vectorize(x, LANES, TAIL).parallel(strip)
    elif y is not None:
        stage.parallel(y)
    elif len(pure) > 1:
        stage.parallel(pure[-1])
