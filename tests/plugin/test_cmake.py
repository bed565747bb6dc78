"""CMake builds a library again when, and only when, something that it was made from has changed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from support.needs import needs

import schedopt

# The generator is a script that notes which library it was asked for, and the compiler only makes an empty plugin.
GENERATOR = '#!/bin/sh\necho "$2" >> calls\ntouch "$2.h" "$2.a" "$2.o" "$2.registration.cpp"\n'
PROJECT = """
cmake_minimum_required(VERSION 3.28)
project(rebuilt CXX)
find_package(Schedopt REQUIRED)
find_package(HalideHelpers REQUIRED HINTS ${Schedopt_HALIDE_PACKAGES}/HalideHelpers)
add_executable(generator IMPORTED)
set_target_properties(generator PROPERTIES IMPORTED_LOCATION ${CMAKE_SOURCE_DIR}/generator)
set(from FROM generator USE_RUNTIME runtime)
add_library(runtime INTERFACE)
add_halide_library(pinned ${from} AUTOSCHEDULER schedopt::Schedopt PARAMS "autoscheduler.schedule=../my own.sched")
add_halide_library(searched ${from} AUTOSCHEDULER schedopt::Schedopt)
add_halide_library(plain ${from})
"""


@needs("make", "c++")
def test_a_change_builds_the_libraries_that_depend_on_it(tmp_path):
    package = shutil.copytree(Path(schedopt.__file__).parent, tmp_path / "site" / "schedopt")
    for name, text in {"generator": GENERATOR, "CMakeLists.txt": PROJECT, "my own.sched": ""}.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "generator").chmod(0o755)
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache"), "PYTHONPATH": str(package.parent)}
    environment["CXX"] = """sh -c 'for last; do :; done; echo > "$last"'"""

    def run(*words):
        done = subprocess.run([sys.executable, "-m", *words], cwd=tmp_path, env=environment, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode().strip()

    def built_after_changing(path):
        (calls := tmp_path / "build" / "calls").write_text("")
        path.touch()
        run("cmake", "--build", "build", "--target", "pinned.update", "searched.update", "plain.update")
        return calls.read_text().split()

    found = run("schedopt", "plugin", "--cmake-dir")
    run("cmake", "-S.", "-Bbuild", f"-DSchedopt_DIR={found}", "-DCMAKE_CXX_COMPILER=c++", "-GUnix Makefiles")
    assert built_after_changing(tmp_path / "unrelated") == ["pinned", "searched", "plain"]
    assert built_after_changing(tmp_path / "unrelated") == []
    assert built_after_changing(tmp_path / "my own.sched") == ["pinned"]
    assert built_after_changing(package / "cost" / "weights.toml") == ["pinned", "searched"]
