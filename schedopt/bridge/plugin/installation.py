"""Where the installed Halide keeps its headers, its library and its CMake package."""

from pathlib import Path

import halide as hl

from schedopt.bridge.environment import check_version

SOURCE = Path(__file__).with_name("autoscheduler.cpp")


def halide_headers() -> Path:
    return Path(hl.install_dir(), "include")


def halide_library() -> Path:
    check_version()
    return next(Path(hl.install_dir()).glob("lib*/libHalide.*"))


def halide_cmake_packages() -> Path:
    """Returns the folder that holds the packages Halide and HalideHelpers."""
    return halide_library().parent / "cmake"
