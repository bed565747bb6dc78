"""Reads the files that Halide writes. It does not check its own writes, so a full disk cuts them short in silence.

Each function raises OSError for such a file. Object files need no check, since LLVM aborts if it cannot write one.
"""

import errno
import re
from pathlib import Path

_ARCHIVE = b"!<arch>\n"
_MEMBER_HEADER_BYTES = 60


def read_statement(path: Path) -> str:
    """Returns a lowered statement. A whole one ends outside every block."""
    text = _with_room_left(path).decode().replace("\r\n", "\n")
    last = text[text.rfind("\n", 0, -1) + 1 :]
    _check(path, last.endswith("\n") and not last.startswith(" ") and not last.endswith("{\n"))
    return text


def read_header(path: Path) -> str:
    """Returns a C header. A whole one closes its include guard."""
    text = path.read_text(encoding="utf-8", errors="replace")
    opened, closed = (len(re.findall(rf"^\s*#\s*{word}", text, re.MULTILINE)) for word in ("if", "endif"))
    _check(path, 0 < opened == closed and text.endswith("\n"))
    return text


def read_code(path: Path) -> bytes:
    """Returns an object file or a static library. Halide writes a library for Windows without LLVM's help."""
    data = _with_room_left(path)
    _check(path, len(data) > len(_ARCHIVE))
    if data.startswith(_ARCHIVE + b"/ "):  # The index of symbols is filled in last, and only if all has gone well.
        first_offset = len(_ARCHIVE) + _MEMBER_HEADER_BYTES + 4
        _check(path, any(data[first_offset : first_offset + 4]))
    return data


def _with_room_left(path: Path) -> bytes:
    """Returns the file's bytes. Adding one more fails as Halide's write did, and so tells the cause."""
    data = path.read_bytes()
    with path.open("ab") as file:
        file.write(b"\n")
    return data


def _check(path: Path, is_whole: bool) -> None:
    if not is_whole:
        raise OSError(errno.ENOSPC, f"Halide's {path.name} is cut short, so the disk is probably full")
