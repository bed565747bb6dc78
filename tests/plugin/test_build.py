"""Compiling the plugin on first use. A stand-in compiler keeps these tests quick."""

import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.commands import command

import schedopt

# It notes each call, and writes its output in two halves.
SLOW_COMPILER = 'echo >> "$0.calls"; for last; do :; done; printf half > "$last"; sleep 0.2; printf whole > "$last"'


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a cache"))


def use_compiler(folder, monkeypatch, script):
    (folder / "compiler").write_text(script)
    monkeypatch.setenv("CXX", shlex.join(["sh", str(folder / "compiler")]))


def test_parallel_builds_compile_once_and_then_need_no_compiler(tmp_path, monkeypatch):
    use_compiler(tmp_path, monkeypatch, SLOW_COMPILER)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: Path(schedopt.plugin_path()).read_text(), range(4))) == {"whole"}
    assert (tmp_path / "compiler.calls").read_text() == "\n"
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert command("plugin").out == schedopt.plugin_path() + "\n"


def test_a_missing_compiler(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    done = command("plugin")
    assert (done.status, done.out) == (1, "")
    assert "no-such-compiler cannot be run" in done.err
    assert "install a C++17 compiler" in done.err


def test_a_failed_compilation_leaves_no_plugin(tmp_path, monkeypatch):
    use_compiler(tmp_path, monkeypatch, SLOW_COMPILER + "; echo too old >&2; exit 1")
    with pytest.raises(schedopt.SchedoptError, match=r"(?s)could not compile the plugin.*too old"):
        schedopt.plugin_path()
    assert not list(tmp_path.rglob("*.so"))


def test_a_cache_that_cannot_be_written(tmp_path):
    (tmp_path / "a cache").touch()
    with pytest.raises(schedopt.SchedoptError, match="set XDG_CACHE_HOME"):
        schedopt.plugin_path()


def test_cmake_passes_on_the_message_of_a_missing_compiler(tmp_path, monkeypatch):
    """A cross build needs no Halide library, so this project needs no compiler of its own."""
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.28)\nproject(empty NONE)\nfind_package(Schedopt REQUIRED)\n"
    )
    flags = [f"-DSchedopt_DIR={command('plugin', '--cmake-dir').out.strip()}", "-DCMAKE_SYSTEM_NAME=Linux"]
    flags += ["-DCMAKE_MAKE_PROGRAM=/bin/true", "-DHalide_TARGET=arm-64-linux", "-DCMAKE_SYSTEM_PROCESSOR=aarch64"]
    monkeypatch.setenv("PATH", str(tmp_path))
    cmake = [sys.executable, "-m", "cmake", "-S", tmp_path, "-B", tmp_path / "build", *flags]
    done = subprocess.run(cmake, capture_output=True, text=True, check=False)
    assert done.returncode
    assert "install a C++17 compiler" in " ".join(done.stderr.split())
