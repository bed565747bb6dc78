"""A file that is cut short is an error, and a command that is stopped leaves nothing behind."""

import contextlib
import os
import resource
import signal
import subprocess
import sys
import time
from unittest import mock

import halide as hl
import pytest
from support.commands import command
from support.halide_runs import x

import schedopt
from schedopt.bridge.runtime import written
from schedopt.bridge.runtime.child import Child, close_idle


def pair():
    f, out = hl.funcs("f out")
    f[x] = x * 3
    out[x] = f[x] + f[x + 1]
    f.compute_root()
    return out


@contextlib.contextmanager
def room(size):
    """No file may grow past `size`, in this process or in the children that it starts."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    close_idle()
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        with mock.patch.dict(os.environ, PYTHONDONTWRITEBYTECODE="1"), mock.patch("sys.dont_write_bytecode", True):
            yield  # Python would keep a .pyc file that was cut short.
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        close_idle()


def test_a_search_stops_and_caches_nothing(tmp_path):
    with pytest.raises(schedopt.SchedoptError, match=r"cannot write a temporary file.*TMPDIR") as caught, room(900):
        schedopt.optimize_schedule(pair(), sizes=(9000,), cache=tmp_path)
    assert type(caught.value) is schedopt.SchedoptError  # A PipelineError would only reject one candidate.
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and path.stat().st_size]


@pytest.mark.parametrize(
    ("name", "target", "size"),
    [("f.o", "wasm-32-wasmrt", 20_000), ("f.o", "x86-64-linux", 4000), ("f.a", "x86-64-linux", 4000)],
)
def test_emit_replaces_no_file(tmp_path, name, target, size):
    old = [tmp_path / name, tmp_path / "f.h"]
    for path in old:
        path.write_text("old")
    flags = "--size", "1000", "--threads", "1", "--no-verify", "--target", target
    with room(size):
        done = command("emit", f"{__file__}:pair", *flags, "-o", old[0])
    assert done.status == 1
    assert "too large" in done.err or "cut short" in done.err
    assert {path: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys(old, "old")


def test_a_file_that_is_cut_short_is_refused_though_the_disk_has_room_again(tmp_path):
    pipeline, target, path = hl.Pipeline(pair()), hl.Target("x86-64-windows-no_runtime"), tmp_path / "cut"
    pipeline.compile_to_conceptual_stmt(str(tmp_path / "f.stmt"), [], hl.StmtOutputFormat.Text, target)
    pipeline.compile_to_static_library(str(tmp_path / "f"), [], "f", target)
    statement, header = written.read_statement(tmp_path / "f.stmt"), written.read_header(tmp_path / "f.h")
    cuts = [(written.read_statement, statement[:end]) for end in range(statement.index("allocate"), len(statement))]
    cuts += [(written.read_header, header[:end]) for end in range(0, len(header.rstrip()), 7)]
    for read, text in cuts:
        path.write_text(text)
        with pytest.raises(OSError, match="cut short"):
            read(path)
    size = len(written.read_code(tmp_path / "f.lib"))
    with room(size - 40):
        pipeline.compile_to({hl.OutputFileType.static_library: str(path)}, [], "f", target)
    with pytest.raises(OSError, match="cut short"):
        written.read_code(path)


def test_output_that_a_child_could_not_print_is_an_error():
    """An arena's stack size is read from what LLVM prints."""
    with pytest.raises(schedopt.SchedoptError, match="cannot write a temp"), room(100), Child("it", 60) as child:
        child.call(os.write, 2, b"." * 200)
        child.take_output()


@pytest.mark.parametrize("text", ["", "\ufeff\n \n", "# schedopt sched"])
def test_an_empty_schedule_does_not_pass_check(tmp_path, text):
    (tmp_path / "empty.sched").write_text(text)
    done = command("check", "blur", tmp_path / "empty.sched")
    assert (done.status, "holds no schedule" in done.err) == (1, True)


@pytest.mark.parametrize(
    ("words", "number"),
    [("show features --html page.html", signal.SIGTERM), ("plugin", signal.SIGTERM), ("plugin", signal.SIGINT)],
)
def test_a_command_that_is_stopped_leaves_nothing_behind(tmp_path, words, number):
    (scratch := tmp_path / "tmp").mkdir()
    environment = os.environ | {"TMPDIR": str(scratch), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    environment["CXX"] = """sh -c 'touch "$TMPDIR/half.s"; exec sleep 60'"""
    awaited = "*/half.s" if words == "plugin" else "schedopt-*"
    with subprocess.Popen(
        [sys.executable, "-m", "schedopt", *words.split()],
        cwd=tmp_path,
        env=environment,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),  # A shell's background job ignores Ctrl-C.
    ) as process:
        while process.poll() is None and not any(scratch.glob(awaited)):
            time.sleep(0.01)
        process.send_signal(number)
    assert process.returncode == 128 + number
    assert not list(scratch.iterdir())
    assert {path.name for path in tmp_path.rglob("*") if path.is_file()} <= {"lock"}
