"""Compiles the plugin on first use, and keeps it in the user's cache."""

import os
import sys
from pathlib import Path

from schedopt.bridge.compiler import digest, locked_folder, shared_library
from schedopt.bridge.plugin.installation import SOURCE, halide_cmake_packages
from schedopt.files import replacing

_PACKAGE = Path(__file__).parents[1]


def plugin_path() -> str:
    """Returns the path of the autoscheduler "Schedopt", for hl.load_plugin and for a generator's -p flag.

    The first call in an environment compiles it with $CXX, or else c++, against the installed Halide.
    """
    flags = [f"-DSCHEDOPT_COMMAND={','.join(map(_c_string, _python_command('schedopt.plugin.serve')))}"]
    return str(shared_library(SOURCE, "libautoschedule_schedopt.so", "the plugin", flags))


def cmake_dir() -> str:
    """Returns a folder whose SchedoptConfig.cmake uses this environment, whether or not that is activated."""
    command = " ".join(map(_cmake_string, _python_command("schedopt.cli.main")))
    arena_command = " ".join(map(_cmake_string, _python_command("schedopt.plugin.arena")))
    text = (
        f"set(Schedopt_ARENA_COMMAND {arena_command})\n"
        f"set(Schedopt_COMMAND {command})\n"
        f"set(Schedopt_HALIDE_PACKAGES {_cmake_string(halide_cmake_packages())})\n"
        f"include({_cmake_string(_PACKAGE / 'plugin' / 'cmake' / 'SchedoptTargets.cmake')})\n"
    )
    with locked_folder(f"cmake-{digest(text)}") as folder:
        if not (config := folder / "SchedoptConfig.cmake").exists():
            with replacing(config) as temporary:
                temporary.write_bytes(os.fsencode(text))
    return str(folder)


def _python_command(module: str) -> list[str]:
    """Returns the words that run main() of a module of this very copy of schedopt, from any folder."""
    root = ascii(str(_PACKAGE.parent))
    # It is one line with no semicolon, since it may have to pass through a CMake list and a Makefile.
    path = "__import__('sys').path"
    code = f"({root} in {path} or {path}.insert(0, {root}), __import__('importlib').import_module({module!r}).main())"
    return [sys.executable, "-P", "-c", code]


def _c_string(text: str) -> str:
    return '"' + "".join(f"\\{byte:03o}" for byte in os.fsencode(text)) + '"'


def _cmake_string(text: object) -> str:
    return f"[====[{text}]====]"
