"""Loop nests that several hand schedules share."""

from collections.abc import Sequence

import halide as hl

from .pixels import x, y

# The loops that the functions below make: a task for one thread, and the places inside a tile.
task, xo, yo, xi, yi = (hl.Var(name) for name in ("task", "xo", "yo", "xi", "yi"))
ci = hl.Var("ci")
ROUND_UP, GUARD = hl.TailStrategy.RoundUp, hl.TailStrategy.GuardWithIf


def in_strips(output: hl.Func, rows: int, lanes: int, tail: hl.TailStrategy = hl.TailStrategy.Auto) -> hl.Func:
    """Computes an output in parallel strips of at most `rows` rows. `tail` is the tail strategy of its vectors.

    parallel task:
      for c:                unless the caller moves it inwards
        for yi:
          for x: vector xi

    The last strip is shifted inwards. Under a guard instead, Halide slides only the last two stages of a chain.
    """
    output.split(y, task, yi, _even_part(output, 1, rows)).split(x, x, xi, lanes, tail).vectorize(xi)
    return output.reorder(xi, x, yi, *output.args()[2:], task).parallel(task)


def in_tiles(output: hl.Func, columns: int, rows: int, lanes: int) -> hl.Func:
    """Makes the loops of `in_strips`, but with a tile for each task."""
    output.tile(x, y, xo, yo, x, yi, _even_part(output, 0, columns), _even_part(output, 1, rows)).fuse(xo, yo, task)
    return output.split(x, x, xi, lanes).vectorize(xi).reorder(xi, x, yi, *output.args()[2:], task).parallel(task)


def stored_in_strips(func: hl.Func, rows: int, lanes: int) -> hl.Func:
    """Makes the loops of `in_strips` for a Func that is stored whole and is not an output."""
    vectorized(func.compute_root().split(y, task, yi, rows, ROUND_UP), lanes)
    return func.reorder(xi, x, yi, *func.args()[2:], task).parallel(task)


def _even_part(output: hl.Func, dimension: int, most: int) -> hl.Expr:
    """Returns the length that cuts a dimension into equal parts of at most `most`, so that they barely overlap."""
    extent = hl.max(output.output_buffer().dim(dimension).extent(), 1)
    return (extent - 1) / ((extent - 1) / most + 1) + 1


def share_loop(funcs: Sequence[hl.Func]) -> None:
    """Computes Funcs that read the same values in one loop over x, so that each value is loaded once."""
    for other in funcs[1:]:
        other.compute_with(funcs[0], x)


def slide(producers: Sequence[hl.Func], consumer: hl.Func, lanes: int, within: hl.Var = task) -> None:
    """Computes only the new rows of each producer for each row of the consumer, and keeps them in a circular buffer."""
    for producer in producers:
        vectorized(producer.store_at(consumer, within).compute_at(consumer, yi), lanes)


def compute_at(producers: Sequence[hl.Func], consumer: hl.Func, loop: hl.Var, lanes: int) -> None:
    """Computes each producer afresh in each iteration of one of the consumer's loops."""
    for producer in producers:
        vectorized(producer.compute_at(consumer, loop), lanes)


def vectorized(func: hl.Func, lanes: int) -> hl.Func:
    """Computes whole vectors only. That needs no more input where a boundary condition clamps the reads."""
    column = func.args()[0]
    return func.align_storage(column, lanes).split(column, x, xi, lanes, ROUND_UP).vectorize(xi)


def starting_at_zero(output: hl.Func) -> hl.Func:
    """Requires the output's corner to be (0, 0), so that Halide can work out x % 2 and x / 8 for a whole vector."""
    output.output_buffer().dim(0).set_min(0).dim(1).set_min(0)
    return output


def in_registers(
    func: hl.Func, along: hl.Var, across: hl.Var, lanes: int, vectors: int, rows: int, loops: Sequence[hl.RVar] = ()
) -> hl.Stage:
    """Keeps a tile of a sum in registers: `vectors` vectors along one Var, by `rows` along another. Returns the update.

    for each term:          `loops`, innermost first, or else the update's RVars
      unrolled across:
        unrolled along:     sum[vector] += ...
    """
    for stage in (func, func.update()):
        stage.tile(along, across, xi, yi, vectors * lanes, rows, ROUND_UP).vectorize(xi, lanes).unroll(xi).unroll(yi)
    return func.update().reorder(xi, yi, *(loops or func.rvars()), along, across)
