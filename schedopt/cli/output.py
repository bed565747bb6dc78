"""Results go to stdout, progress to stderr."""

import contextlib
import json
import sys
from collections.abc import Callable, Iterator

from rich.console import Console, RenderableType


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
