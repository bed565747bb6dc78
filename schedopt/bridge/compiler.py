"""Compiles a C++ file against the installed Halide on first use, and keeps the result in the user's cache."""

import hashlib
import importlib.metadata
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import filelock
import platformdirs

from schedopt.bridge.plugin.installation import halide_headers, halide_library
from schedopt.errors import SchedoptError
from schedopt.files import replacing, temporary_folder


def shared_library(source: Path, file_name: str, what: str, flags: Sequence[str] = ()) -> Path:
    """Returns the path of the library, compiled with $CXX or else c++. Errors call it `what`."""
    if sys.platform == "win32":
        raise SchedoptError(f"{what} cannot be built on Windows; use WSL, or `schedopt emit` without an arena")
    library = halide_library()
    key = digest(source.read_bytes(), flags, library, importlib.metadata.version("halide"))
    with locked_folder(f"{source.parent.name}-{key}") as folder:
        if not (path := folder / file_name).exists():
            with temporary_folder() as scratch:
                _compile(source, flags, library, scratch / file_name, what)
                with replacing(path) as temporary:
                    shutil.copy(scratch / file_name, temporary)
    return path


def _compile(source: Path, flags: Sequence[str], library: Path, path: Path, what: str) -> None:
    compiler = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    compiling = ["-std=c++17", "-shared", "-fPIC", *flags, f"-I{halide_headers()}", str(source)]
    linking = [f"-L{library.parent}", "-lHalide", "-Xlinker", "-rpath", "-Xlinker", str(library.parent)]
    way_out = "install a C++17 compiler such as g++, or name one for this machine in the environment variable CXX"
    words = [*compiler, *compiling, *linking, "-o", str(path)]
    environment = {**os.environ, "TMPDIR": str(path.parent)}  # A compiler that is stopped leaves its own files behind.
    try:
        done = subprocess.run(words, capture_output=True, text=True, errors="replace", env=environment)
    except OSError as error:
        raise SchedoptError(
            f"{what} is compiled on first use, and {compiler[0]} cannot be run ({error.strerror}); {way_out}"
        ) from None
    if done.returncode or not path.exists() or not path.stat().st_size:
        raise SchedoptError(f"{compiler[0]} could not compile {what}; {way_out}\n{done.stderr[:3000]}".strip())


@contextmanager
def locked_folder(name: str) -> Iterator[Path]:
    """Yields a folder of the cache. Parallel builds wait here for the one that fills it."""
    folder = platformdirs.user_cache_path("schedopt") / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder / "lock"):
            yield folder
    except OSError as error:
        raise SchedoptError(
            f"cannot write to {folder}: {error.strerror}; set XDG_CACHE_HOME to a folder that can be written to"
        ) from None


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]
