"""Results go to stdout or to files, progress to stderr."""

import contextlib
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console, RenderableType

from schedopt.errors import UsageError
from schedopt.files import check_destination, replacing

if TYPE_CHECKING:
    from schedopt.report.panel import Panel

STDOUT = Path("-")


def emit(*parts: RenderableType) -> None:
    console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 160)
    for part in parts:
        console.print(part, soft_wrap=isinstance(part, str))


def emit_json(data: object) -> None:
    print(json.dumps(data, indent=2))


def hint(text: str) -> None:
    print(text, file=sys.stderr)


@contextlib.contextmanager
def progress(first: str) -> Iterator[Callable[[str], None]]:
    """A spinner on a terminal; silent elsewhere."""
    with Console(stderr=True, markup=False).status(first) as status:
        yield status.update


def check_reports(chart: Path | None, *others: Path | None, as_json: bool) -> None:
    """Refuses, before the long work, what could not be written after it."""
    if chart and chart.suffix.lower() not in (".svg", ".png"):
        raise UsageError(f"Cannot write the chart {chart}: end its name with .svg or .png.")
    paths = [path for path in (chart, *others, STDOUT if as_json else None) if path]
    places = [path if path == STDOUT else path.expanduser().resolve() for path in paths]
    for path, place in zip(paths, places, strict=True):
        if places.count(place) > 1:
            raise UsageError(f"Two reports would go to {'stdout' if path == STDOUT else path}. Give each its own file.")
        if path != STDOUT:
            check_destination(path)


def save(path: Path, content: str | bytes) -> None:
    data = content.encode() if isinstance(content, str) else content
    if path == STDOUT:
        sys.stdout.buffer.write(data)
        return
    with replacing(path) as temporary:
        temporary.write_bytes(data)
    hint(f"Wrote {path}")


def save_chart(path: Path, panels: Sequence["Panel"], limit: int | None) -> None:
    from schedopt.report.chart import memory_chart

    drawing = memory_chart(panels, limit)
    save(path, drawing.png() if path.suffix.lower() == ".png" else drawing.svg())
