"""Turns what the libraries for file formats raise into errors that name the file and give their reason."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from schedopt.errors import SchedoptError, UsageError

_NOT_SUPPORTED = re.compile(
    r"not supported|unsupported|not implemented|not a known|requires the|not available|not built in|no decoding plugin"
    r"|unknown codec|required filter|can't open directory|could not import|too large",
    re.IGNORECASE,
)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """The libraries report damage with errors of many types, so all are caught."""
    try:
        yield
    except (SchedoptError, MemoryError):
        raise
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise UsageError(f"Cannot read {path}: {error.strerror or error}.") from error
    except Exception as error:
        reason = reason_of(error)
        if isinstance(error, NotImplementedError) or _NOT_SUPPORTED.search(reason):
            raise UsageError(
                f"Cannot read {path}: it is saved in a way that schedopt does not read ({reason}). "
                "Save it again with other settings."
            ) from error
        raise UsageError(f"Cannot read {path}: it is damaged or cut short ({reason}).") from error


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except (SchedoptError, MemoryError):
        raise
    except Exception as error:
        raise SchedoptError(f"Cannot write {path}: {reason_of(error)}.") from error


def reason_of(error: BaseException) -> str:
    """Returns the library's own words. libvips keeps them in `detail`."""
    text = getattr(error, "detail", "") or getattr(error, "strerror", "") or str(error) or type(error).__name__
    return text.strip().partition("\n")[0].strip().rstrip(".")
