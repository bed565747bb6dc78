"""Keeps machine code, and what goes with it, in a folder that is private to the user.

An entry is one file: a checksum, then its bytes. It is written under another name and then renamed, so processes need
no lock. Anything that goes wrong is a miss.
"""

import contextlib
import hashlib
import os
from functools import cache
from pathlib import Path

from schedopt.errors import SchedoptError, UsageError
from schedopt.files import replacing, user_path

MOST_BYTES = 512 << 20
_CHECKSUM_BYTES = 32
_SUFFIX = ".code"


def digest_of(*parts: object) -> str:
    """Returns the key for an entry that depends on these bytes and values, and on this version of schedopt."""
    hashes = [hashlib.sha256(part if isinstance(part, bytes) else repr(part).encode()).digest() for part in parts]
    return hashlib.sha256(our_version().encode() + b"".join(hashes)).hexdigest()


@cache
def our_version() -> str:
    """Returns a hash of Halide's version and of schedopt's source and fitted weights."""
    from schedopt.bridge.environment import halide_version

    package = Path(__file__).parents[1]
    digest = hashlib.sha256(halide_version().encode())
    for folder, folders, names in os.walk(package):
        folders[:] = sorted(name for name in folders if name != "__pycache__")
        for name in sorted(name for name in names if name.endswith((".py", ".toml"))):
            digest.update(name.encode() + hashlib.sha256(Path(folder, name).read_bytes()).digest())
    return digest.hexdigest()


class Store:
    """`folder` is a path, None for $SCHEDOPT_CACHE or else the user's cache folder, or False to keep nothing."""

    def __init__(self, folder: str | os.PathLike[str] | bool | None = None) -> None:
        if folder is None or folder is True:
            import platformdirs

            folder = os.environ.get("SCHEDOPT_CACHE") or platformdirs.user_cache_path("schedopt")
        if folder == "":
            raise UsageError("the cache's name is empty; name a folder")
        self._folder = None if folder is False else user_path(folder).absolute() / "code"

    def read(self, key: str) -> bytes | None:
        with contextlib.suppress(OSError):
            if self._folder and _is_private(self._folder):
                data = (path := self._folder / f"{key}{_SUFFIX}").read_bytes()
                if data[:_CHECKSUM_BYTES] == _checksum(key, payload := data[_CHECKSUM_BYTES:]):
                    with contextlib.suppress(OSError):
                        os.utime(path)  # What was used last is removed last.
                    return payload
        return None

    def write(self, key: str, payload: bytes) -> None:
        if self._folder is None or len(payload) > MOST_BYTES // 2:
            return
        with contextlib.suppress(OSError, SchedoptError):
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            if _is_private(self._folder):
                with replacing(self._folder / f"{key}{_SUFFIX}") as temporary:
                    temporary.write_bytes(_checksum(key, payload) + payload)
                _trim(self._folder)


def _is_private(folder: Path) -> bool:
    """What the folder holds is run, so nobody else may have been able to write there."""
    status = folder.stat()
    return not hasattr(os, "getuid") or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def _trim(folder: Path) -> None:
    entries = [(entry.stat(), entry.path) for entry in os.scandir(folder) if entry.name.endswith(_SUFFIX)]
    total = 0
    for status, path in sorted(entries, key=lambda item: -item[0].st_mtime_ns):
        total += status.st_size
        if total > MOST_BYTES:
            Path(path).unlink(missing_ok=True)
