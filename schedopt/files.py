"""Writing a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from schedopt.errors import SchedoptError, UsageError


def check_destination(path: str | os.PathLike[str]) -> None:
    """Refuses a path that cannot become a file. Call it before long work whose result goes there."""
    target = Path(path).expanduser()
    if target.is_dir():
        raise UsageError(f"Cannot write {path}: it is a folder. Name a file inside it.")
    if not target.parent.is_dir():
        raise UsageError(f"Cannot write {path}: there is no folder {target.parent}. Create it, or choose another.")


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a temporary path beside `path`, with its suffix, and moves that into place if the block succeeds."""
    target = Path(path).expanduser()
    try:
        check_destination(path)
        if target.exists() and not target.is_file():
            yield target  # A device or a pipe is written to, never replaced.
            return
        real = Path(os.path.realpath(target))  # A link keeps pointing at the file.
        temporary = real.with_name(f".{secrets.token_hex(8)}{target.suffix}")
        temporary.touch(exist_ok=False)
        try:
            yield temporary
            if real.exists():
                shutil.copymode(real, temporary)
            temporary.replace(real)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise SchedoptError(f"Cannot write {path}: {error.strerror or error}.") from error
