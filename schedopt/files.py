"""Checks the paths that users give, and writes a file whole or not at all."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from schedopt.errors import SchedoptError, UsageError

_LONGEST_SUFFIX = 16  # The temporary name must fit wherever the real one does.


def user_path(path: str | os.PathLike[str]) -> Path:
    """Returns `path` with a leading ~ expanded. Raises UsageError if no file could have this name."""
    try:
        expanded = Path(path).expanduser()
        expanded.stat()
    except TypeError:
        raise UsageError(f"a path should be text or a pathlib.Path, not {type(path).__name__}") from None
    except RuntimeError:
        home = Path(path).parts[0]
        raise UsageError(
            f"{path}: {home} is nobody's home folder; write ./{home} for a name that starts with ~"
        ) from None
    except ValueError:
        raise UsageError(f"the path {str(path)!r} holds a character that no file name can") from None
    except OSError as error:
        if error.errno == errno.ENAMETOOLONG:
            raise UsageError(f"{str(path)[:60]}...: the name is too long for the file system; shorten it") from None
        if error.errno in (errno.ELOOP, errno.EACCES):
            raise UsageError(f"{path}: {error.strerror}") from None
    return expanded


def check_destination(path: str | os.PathLike[str]) -> None:
    """Refuses a path that cannot become a file. Call it before long work whose result goes there."""
    target = user_path(path)
    if target.is_dir():
        raise UsageError(f"Cannot write {path}: it is a folder. Name a file inside it.")
    if not target.parent.is_dir():
        raise UsageError(f"Cannot write {path}: there is no folder {target.parent}. Create it, or choose another.")


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a temporary path beside `path`, with its suffix, and moves that into place if the block succeeds."""
    target = user_path(path)
    try:
        check_destination(path)
        if target.exists() and not target.is_file():
            yield target  # A device or a pipe is written to, never replaced.
            return
        real = Path(os.path.realpath(target))  # A link keeps pointing at the file.
        temporary = real.with_name(f".{secrets.token_hex(8)}{target.suffix[:_LONGEST_SUFFIX]}")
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
