"""Compiles the plugin on first use, and keeps it in the user's cache."""

import hashlib
import importlib.metadata
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock
import platformdirs

from schedopt.bridge.plugin.installation import SOURCE, halide_cmake_packages, halide_headers, halide_library
from schedopt.errors import SchedoptError
from schedopt.files import replacing

_PACKAGE = Path(__file__).parents[1]


def plugin_path() -> str:
    """Returns the path of the autoscheduler "Schedopt", for hl.load_plugin and for a generator's -p flag.

    The first call in an environment compiles it with $CXX, or else c++, against the installed Halide.
    """
    library, command = halide_library(), _python_command("schedopt.plugin.serve")
    # The version is in the key so that, after an upgrade, build systems see a new plugin and schedule again.
    key = _digest(SOURCE.read_bytes(), command, library, *map(importlib.metadata.version, ("halide", "schedopt")))
    with _locked_folder(f"plugin-{key}") as folder:
        plugin = folder / "libautoschedule_schedopt.so"
        if not plugin.exists():
            with replacing(plugin) as temporary:
                _compile(library, command, temporary)
    return str(plugin)


def cmake_dir() -> str:
    """Returns a folder whose SchedoptConfig.cmake uses this environment, whether or not that is activated."""
    command = " ".join(map(_cmake_string, _python_command("schedopt.cli.main")))
    text = (
        f"set(Schedopt_COMMAND {command})\n"
        f"set(Schedopt_HALIDE_PACKAGES {_cmake_string(halide_cmake_packages())})\n"
        f"include({_cmake_string(_PACKAGE / 'plugin' / 'cmake' / 'SchedoptTargets.cmake')})\n"
    )
    with _locked_folder(f"cmake-{_digest(text)}") as folder:
        if not (config := folder / "SchedoptConfig.cmake").exists():
            with replacing(config) as temporary:
                temporary.write_bytes(os.fsencode(text))
    return str(folder)


def _python_command(module: str) -> list[str]:
    """Returns the words that run main() of a module of this very copy of schedopt, from any folder."""
    root = ascii(str(_PACKAGE.parent))
    code = f"import sys\nif {root} not in sys.path: sys.path.insert(0, {root})\nfrom {module} import main\nmain()"
    return [sys.executable, "-P", "-c", code]


def _compile(library: Path, command: list[str], plugin: Path) -> None:
    compiler = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    flags = ["-std=c++17", "-shared", "-fPIC", f"-DSCHEDOPT_COMMAND={','.join(map(_c_string, command))}"]
    linking = [f"-L{library.parent}", "-lHalide", "-Xlinker", "-rpath", "-Xlinker", str(library.parent)]
    way_out = "install a C++17 compiler such as g++, or name one in the environment variable CXX"
    try:
        done = subprocess.run(
            [*compiler, *flags, f"-I{halide_headers()}", str(SOURCE), *linking, "-o", str(plugin)],
            capture_output=True,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise SchedoptError(
            f"the plugin is compiled on first use, and {compiler[0]} cannot be run ({error.strerror}); {way_out}"
        ) from None
    if done.returncode or not plugin.stat().st_size:
        raise SchedoptError(f"{compiler[0]} could not compile the plugin; {way_out}\n{done.stderr[:3000]}".strip())


@contextmanager
def _locked_folder(name: str) -> Iterator[Path]:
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


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def _c_string(text: str) -> str:
    return '"' + "".join(f"\\{byte:03o}" for byte in os.fsencode(text)) + '"'


def _cmake_string(text: object) -> str:
    return f"[====[{text}]====]"
