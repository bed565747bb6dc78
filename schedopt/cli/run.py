"""The command `schedopt run`."""

import signal
import sys
from dataclasses import asdict
from typing import Annotated

import typer

from schedopt.cli import flags
from schedopt.units import format_bytes

_INPUT = "A .npy file, a Zarr array or an image. Repeat for each input, in the order of their names or as NAME=FILE."
_OUTPUT = "Its ending chooses the format: .npy, .zarr, .tif, .png, ... Repeat for each output."
_LIMIT = "For all the tiles in flight, those of inputs and outputs included, such as 64MiB."
_SIZE = "Output extents, or NAME=WxH,NAME=WxH. Default: as the pipeline fixes them, or else like the input's."


def run(
    pipeline: flags.Pipeline,
    output: Annotated[list[str], typer.Option("--output", "-o", metavar="[NAME=]FILE", help=_OUTPUT)],
    inputs: Annotated[list[str] | None, typer.Option("--input", metavar="[NAME=]FILE", help=_INPUT)] = None,
    memory_limit: Annotated[str | None, typer.Option(metavar="SIZE", help=_LIMIT)] = None,
    size: Annotated[str | None, typer.Option(metavar="WxH", help=_SIZE)] = None,
    param: flags.Params = None,
    target: flags.Target = None,
    threads: flags.Threads = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the plan, and write nothing.")] = False,
    as_json: flags.Json = False,
) -> None:
    """Run a pipeline tile by tile over files that may be larger than memory.

    An output appears whole or not at all. The exit status is 3 if the job cannot fit the limit.
    """
    from schedopt.bridge.runtime.resident import peak_resident_bytes
    from schedopt.cli.output import emit, emit_json
    from schedopt.cli.run_files import run_files

    # Ending by an exception removes what has been half written.
    usual = {
        number: signal.signal(number, lambda number, _: sys.exit(128 + number))
        for number in (signal.SIGTERM, signal.SIGHUP)
        if signal.getsignal(number) == signal.SIG_DFL
    }
    try:
        done = run_files(pipeline, inputs or [], output, memory_limit, size, param, target, threads, dry_run=dry_run)
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
    resident = peak_resident_bytes()
    if as_json:
        emit_json({**asdict(done), "passes": done.passes, "tiles": done.tiles, "resident_bytes": resident})
    elif dry_run:
        emit(str(done))
    else:
        emit(f"Wrote {', '.join(output)}.", str(done), f"The process had at most {format_bytes(resident)} resident.")
