"""The commands, and the one place where errors become messages and exit statuses."""

import sys
import warnings
from typing import Annotated

import typer

import schedopt
from schedopt.cli import check, compare, emit, listing, optimize, plugin, profile, run, show, tune
from schedopt.errors import MemoryLimitError, SchedoptError, UsageError
from schedopt.files import tidy_on_signals

app = typer.Typer(
    help="Makes a Halide pipeline run in less memory, with the same result, and shows why.",
    context_settings={"help_option_names": ["-h", "--help"]},
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("list")(listing.list_pipelines)
app.command()(show.show)
app.command()(optimize.optimize)
app.command()(compare.compare)
app.command()(profile.profile)
app.command()(tune.tune)
app.command()(emit.emit)
app.command()(check.check)
app.command()(plugin.plugin)
app.command()(run.run)

_STATUS = {UsageError: 2, MemoryLimitError: 3}


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        print(f"schedopt {schedopt.__version__}")
        raise typer.Exit


@app.callback()
def _global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


@tidy_on_signals()
def main() -> None:
    warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
    try:
        app()
    except (SchedoptError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(_STATUS.get(type(error), 1))
