"""schedopt show"""

import shlex

from schedopt.cli import flags


def show(
    pipeline: flags.Pipeline,
    size: flags.Sizes = None,
    image: flags.Inputs = None,
    param: flags.Params = None,
    target: flags.Target = None,
    threads: flags.Threads = None,
    as_json: flags.Json = False,
) -> None:
    """Show each buffer's lifetime, and what is live at the peak. Runs nothing."""
    from schedopt.api.analyze import footprints
    from schedopt.cli.output import emit, emit_json, hint, progress
    from schedopt.cli.source import Source
    from schedopt.report.data import footprint_data
    from schedopt.report.tables import lifetimes

    with progress("lowering"):
        found = footprints(Source(pipeline, size, param, target, threads, image).study())
    if as_json:
        emit_json(footprint_data(found[0]) if len(found) == 1 else [footprint_data(each) for each in found])
        return
    emit(*map(lifetimes, found))
    hint(f"\nNext: schedopt optimize {shlex.quote(pipeline)}")
