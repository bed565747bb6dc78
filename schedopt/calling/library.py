"""Loads a shared library of compiled pipelines, and reads and writes the file that `save` makes of one.

That file is the library, followed by a manifest in JSON, the manifest's length, a checksum of all that, and a marker.
The system's loader ignores what follows a library.
"""

import ctypes
import hashlib
import json
import os
import struct
import sys
from collections.abc import Sequence
from typing import Any

from schedopt.calling.code import Code, note_error
from schedopt.errors import UsageError

FORMAT = 1
_FEATURE_WORDS = 2  # of 64 bits each
_MARKER = b"schedopt library"
_TRAILER = struct.Struct(f"<Q32s{len(_MARKER)}s")
_pools: dict[tuple[int, int], "Library"] = {}  # by process and thread count, the library whose threads all others use


class Library:
    """A library in this process, with its own copy of Halide's runtime. A forked process loads it anew."""

    def __init__(self, data: bytes, threads: int) -> None:
        """Raises OSError if the system cannot load it."""
        self._data, self._threads = data, threads
        self._load()

    def code(self, name: str, outputs: int, *, uses_device: bool) -> Code:
        def entry(arguments: int) -> int:
            if self._process != os.getpid():  # The threads of its pool were not forked.
                self._load()
            if name not in self._entries:
                self._entries[name] = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)((f"{name}_argv", self._handle))
            return int(self._entries[name](arguments))

        return Code(entry, outputs, uses_device)

    def runs_here(self, features: Sequence[int]) -> bool:
        """Returns whether this processor has the target features with these numbers."""
        words = [sum(1 << at % 64 for at in features if at // 64 == word) for word in range(_FEATURE_WORDS)]
        return bool(self._handle.halide_can_use_target_features(len(words), (ctypes.c_uint64 * len(words))(*words)))

    def _load(self) -> None:
        self._handle = handle = _opened(self._data)
        self._entries: dict[str, Any] = {}
        handle.halide_set_error_handler(note_error)
        handle.halide_set_num_threads(self._threads)
        if (owner := _pools.setdefault((os.getpid(), self._threads), self)) is not self:
            handle.halide_set_custom_do_par_for(owner._handle.halide_default_do_par_for)
        self._process = os.getpid()


def _opened(data: bytes) -> ctypes.CDLL:
    """Loads a private copy, so that the file may be replaced or deleted while its code is in use."""
    if sys.platform == "linux":
        descriptor = os.memfd_create("schedopt")
        with open(descriptor, "wb", closefd=False) as file:
            file.write(data)
        return ctypes.CDLL(f"/proc/self/fd/{descriptor}")  # It stays open, since the loader remembers the name.
    import tempfile

    with tempfile.NamedTemporaryFile(suffix=".so") as copy:
        copy.write(data)
        copy.flush()
        return ctypes.CDLL(copy.name)


def packed(library: bytes, manifest: dict[str, Any]) -> bytes:
    text = json.dumps({"format": FORMAT, **manifest}).encode()
    return library + text + _TRAILER.pack(len(text), hashlib.sha256(library + text).digest(), _MARKER)


def unpacked(data: bytes, name: str) -> tuple[bytes, dict[str, Any]]:
    """Returns the library and the manifest. Raises UsageError unless `packed` made these very bytes."""
    if len(data) < _TRAILER.size or not data.endswith(_MARKER):
        raise UsageError(
            f"{name} is not a library that schedopt saved, or it was cut short or stripped since; save it again"
        )
    body, (length, checksum, _) = data[: -_TRAILER.size], _TRAILER.unpack(data[-_TRAILER.size :])
    if hashlib.sha256(body).digest() != checksum or not 0 < length < len(body) or body[-length:][:10] != b'{"format":':
        raise UsageError(f"{name} is damaged; save or copy it again")
    manifest = json.loads(body[-length:])
    if manifest["format"] > FORMAT:
        raise UsageError(f"{name} has format {manifest['format']}, from a later schedopt; upgrade this one")
    return body[:-length], manifest
