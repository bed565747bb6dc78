"""Skips a test that needs a system package which is not here, and names the package. In CI such a test fails."""

import os
import shutil

import pytest

# The Debian package of each program. .ci/run installs them all.
PACKAGES = {
    "cc": "gcc",
    "c++": "g++",
    "make": "make",
    "ps": "procps",
    "chromium": "chromium",
    "qemu-aarch64": "qemu-user",
    "aarch64-linux-gnu-gcc": "gcc-aarch64-linux-gnu libc6-dev-arm64-cross",
}
needs = pytest.mark.needs  # It takes the names of programs.


def skip_without(packages):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs a system package: apt-get install {packages}")


def require_programs(*programs):
    if missing := [PACKAGES[program] for program in programs if not shutil.which(program)]:
        skip_without(" ".join(missing))
