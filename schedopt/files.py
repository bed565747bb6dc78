"""Checks the paths that users give, and writes a file whole or not at all, even if the program is told to stop."""

import errno
import os
import secrets
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from schedopt.errors import SchedoptError, UsageError

_LONGEST_SUFFIX = 16  # The temporary name must fit wherever the real one does.
_STOP_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")]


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
        try:
            temporary.touch()
            yield temporary
            if real.exists():
                shutil.copymode(real, temporary)
            temporary.replace(real)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise SchedoptError(f"Cannot write {path}: {error.strerror or error}.") from error


@contextmanager
def temporary_file_errors() -> Iterator[None]:
    """Turns an OSError into a plain SchedoptError, which no search mistakes for a fault of one schedule."""
    try:
        yield
    except OSError as error:
        raise SchedoptError(
            f"cannot write a temporary file in {tempfile.tempdir or 'any folder'}: {error.strerror or error}; "
            "free some space, or name another folder in the environment variable TMPDIR"
        ) from None


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """Yields a new folder, and removes it afterwards."""
    with temporary_file_errors(), tempfile.TemporaryDirectory(prefix="schedopt-", ignore_cleanup_errors=True) as folder:
        yield Path(folder)


@contextmanager
def tidy_on_signals() -> Iterator[None]:
    """Turns each signal that asks a program to stop into SystemExit, so that `with` and `finally` blocks tidy up.

    It goes around a program's main function, or decorates it. The exit status is 128 plus the signal's number.
    A signal that is ignored, as under nohup, stays so.
    """
    is_main = threading.current_thread() is threading.main_thread()  # No other thread may set a handler.
    usual = {
        number: signal.signal(number, _stop)
        for number in _STOP_SIGNALS
        if is_main and signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler)
    }
    try:
        yield
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)


def _stop(number: int, _frame: object) -> None:
    """Raises SystemExit, unless one is already on its way out: a second Ctrl-C must not cut the tidying short."""
    handled = sys.exception()
    while handled and not isinstance(handled, SystemExit):
        handled = handled.__context__
    if not handled:
        sys.exit(128 + number)
