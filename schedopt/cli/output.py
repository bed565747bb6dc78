"""Sends results to stdout or to files, and progress and hints to stderr."""

import contextlib
import json
import shlex
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from rich.console import Console, RenderableType

from schedopt.errors import UsageError
from schedopt.files import check_destination, replacing, user_path

STDOUT = Path("-")


def emit(*parts: RenderableType) -> None:
    console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 160)
    for part in parts:
        console.print(part, soft_wrap=isinstance(part, str))


def emit_json(data: object) -> None:
    print(json.dumps(data, indent=2))


def hint(text: str) -> None:
    print(text, file=sys.stderr)


def hint_next(*words: object, **flags: object) -> None:
    """Suggests the next command. Each of `flags` is a value, a list of them, or True for a switch."""
    line = ["schedopt", *map(str, words)]
    for name, given in flags.items():
        flag = f"--{name.replace('_', '-')}"
        for value in given if isinstance(given, list | tuple) else [given]:
            line += [] if value is None or value is False else [flag] if value is True else [flag, str(value)]
    hint(f"\nNext: {shlex.join(line)}")


@contextlib.contextmanager
def progress(first: str) -> Iterator[Callable[[str], None]]:
    """Shows a spinner on a terminal, and yields the function that changes its text."""
    with Console(stderr=True, markup=False).status(first) as status:
        yield status.update


def check_reports(chart: Path | None, *others: Path | None, as_json: bool) -> None:
    """Refuses, before the long work, what could not be written after it."""
    if chart and chart.suffix.lower() not in (".svg", ".png"):
        raise UsageError(f"Cannot write the chart {chart}: end its name with .svg or .png.")
    paths = [path for path in (chart, *others, STDOUT if as_json else None) if path]
    places = [path if path == STDOUT else user_path(path).resolve() for path in paths]
    for path, place in zip(paths, places, strict=True):
        if places.count(place) > 1:
            raise UsageError(f"Two reports would go to {'stdout' if path == STDOUT else path}. Give each its own file.")
        if path != STDOUT:
            check_destination(path)


def save(path: Path, content: str | bytes) -> None:
    """Writes a whole file, or prints it if `path` is STDOUT."""
    data = content.encode() if isinstance(content, str) else content
    if path == STDOUT:
        sys.stdout.buffer.write(data)
        return
    with replacing(path) as temporary:
        temporary.write_bytes(data)
    hint(f"Wrote {path}")
