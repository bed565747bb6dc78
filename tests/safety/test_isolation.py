"""Whatever Halide does while it lowers, the caller's interpreter lives on, and leaves no process behind."""

import multiprocessing
import os
import pickle
import re
import select
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import halide as hl
import pytest
from support.halide_runs import x, y
from support.needs import needs

import schedopt
from schedopt import errors
from schedopt.bridge.runtime.child import Child, borrowed, limited
from schedopt.bridge.runtime.lowering import statement_text
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.recursion import deep


def lowered(output):
    return statement_text(Snapshot.of(output), "host")


def scaled(factor):
    out = hl.Func("out")
    out[x] = x * factor
    return out


def lowers_its_own(factor):
    return f"*{factor}" in lowered(scaled(factor))


def child_id():
    with borrowed("asking", 60) as child:
        return child.call(os.getpid)


def boxes(count):
    last = hl.BoundaryConditions.repeat_edge(hl.ImageParam(hl.Float(32), 2, "image"))
    for _ in range(count):
        step = hl.Func("step")
        step[x, y] = sum(last[x + i, y + j] for i in (-1, 0, 1) for j in (-1, 0, 1))
        last = step
    return last


def test_one_child_serves_many_calls_and_survives_a_refusal():
    first = child_id()
    with pytest.raises(schedopt.PipelineError, match=r"Halide rejects .*constant extent"):
        lowered(scaled(3).vectorize(x))
    assert lowers_its_own(5)
    assert child_id() == first != os.getpid()


def test_a_crash_rejects_one_schedule_and_the_next_is_lowered():
    below, unread, pair, out = hl.funcs("below unread pair out")
    below[x] = x * 3
    unread[x] = below[x] + 1
    pair[x] = (unread[x], below[x])
    out[x] = pair[x][1]
    below.compute_root()
    unread.compute_root()
    with pytest.raises(schedopt.PipelineError, match="killed by SIGSEGV"):
        lowered(out)
    pair.compute_root()
    assert "produce pair" in lowered(out)


def test_a_stall_is_stopped(monkeypatch):
    monkeypatch.setattr("schedopt.bridge.runtime.lowering._SECONDS", 0.1)
    monkeypatch.setattr("schedopt.bridge.runtime.lowering._SECONDS_A_FUNC", 0)
    monkeypatch.setattr("schedopt.bridge.runtime.lowering._PATIENCE", 1000)
    with pytest.raises(schedopt.PipelineError, match=r"took too long.*SCHEDOPT_LOWERING_ALLOWANCE"):
        lowered(boxes(4))


@pytest.mark.parametrize("proc", ["/proc", pytest.param("/as/on/macos", marks=needs("ps"))])
def test_time_and_memory_are_bounded_only_inside_the_block(monkeypatch, proc):
    """Without /proc, the parent asks `ps`. The sum never lets go of the interpreter's lock."""
    monkeypatch.setattr("schedopt.bridge.runtime.resident._PROC", Path(proc))
    scope, hold = {"limited": limited, "sleep": time.sleep}, "held = b'1' * (200 << 20); sleep(0.3)"
    with Child("allocating", 60) as child:
        child.call(exec, f"with limited(10, 100 << 20): sleep(0.3)\n{hold}", scope)
        with pytest.raises(schedopt.RunError, match="allocating ran out of memory"):
            child.call(exec, f"with limited(60, 100 << 20): {hold}; sum(range(10**11))", scope)
        assert not child.is_alive
    with Child("spinning", 60) as child, pytest.raises(schedopt.RunError, match="spinning took too long"):
        child.call(exec, "with limited(0.1): sum(range(10**11))", scope)


def test_a_child_that_waits_for_ever_is_stopped():
    with Child("waiting", 0.3) as child, pytest.raises(schedopt.RunError, match=r"waiting timed out after 0\.3 s"):
        child.call(time.sleep, 600)


def test_what_a_child_prints_or_reads_does_not_disturb_its_answers(monkeypatch, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('7\\nhello', end='', flush=True)")
    monkeypatch.syspath_prepend(tmp_path)
    with Child("talking", 60) as child:
        assert (child.call(os.write, 1, b"12\n"), child.call(os.read, 0, 9)) == (3, b"")
        assert (child.take_output(), child.take_output()) == ("12\n", "")


@pytest.mark.parametrize("text", ["0", "soon", "nan"])
def test_a_bad_allowance_is_named(monkeypatch, text):
    monkeypatch.setenv("SCHEDOPT_LOWERING_ALLOWANCE", text)
    with pytest.raises(schedopt.UsageError, match="SCHEDOPT_LOWERING_ALLOWANCE should be a number"):
        lowered(scaled(2))


@pytest.mark.parametrize(
    "make", [lambda: boxes(5), lambda: boxes(12).vectorize(x, 8).parallel(y), lambda: scaled(2).unroll(x, 100_000)]
)
def test_an_explosion_is_foreseen(make):
    with pytest.raises(schedopt.PipelineError, match="would stall Halide"):
        lowered(make())


def test_a_long_chain_that_reads_each_point_twice_is_no_explosion():
    last = scaled(2)
    for _ in range(30):
        left, right, both = hl.funcs("left right both")
        left[x], right[x] = last[x] / 3, last[x] % 7
        both[x] = left[x] + right[x]
        last = both
    assert "produce both" in lowered(last)


def test_constraints_reach_the_child():
    def reads_with_a_stride(constraint):
        image, out = hl.ImageParam(hl.UInt(8), 1, "image"), hl.Func("out")
        out[x] = image[x]
        image.dim(0).set_stride(constraint)
        return next(line for line in lowered(out).splitlines() if re.search(r"\] = image\S*\[", line))

    assert ".stride.0" in reads_with_a_stride(hl.Expr())
    assert "*5" in reads_with_a_stride(5)


def test_threads_get_their_own_answers_and_a_child_outlives_the_thread_that_started_it():
    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(lowers_its_own, range(11, 19)))
        child = pool.submit(Child, "asking", 60).result()
    with child:
        assert child.call(abs, -3) == 3


def test_a_forked_daemon_has_a_child_of_its_own():
    ours = child_id()
    ours_end, theirs = multiprocessing.Pipe()
    worker = multiprocessing.get_context("fork").Process(
        target=lambda: theirs.send((lowers_its_own(7), child_id())), daemon=True
    )
    worker.start()
    assert ours_end.poll(120)
    is_right, its_child = ours_end.recv()
    worker.join()
    assert is_right
    assert its_child != ours == child_id()


def test_an_idle_child_that_was_killed_is_replaced():
    os.kill(victim := child_id(), signal.SIGKILL)
    os.waitid(os.P_PID, victim, os.WEXITED | os.WNOWAIT)
    assert lowers_its_own(9)


_PARENT = """
import os, sys, time
from schedopt.bridge.runtime.child import Child
child = Child("spinning", 600)
if not os.fork():  # a fork that lives on must not keep the child alive
    sys.stdin.read()
    os._exit(0)
child.call(exec, f"held = open({sys.argv[1]!r}, 'wb', 0); held.write(b'!'); sum(range(10**11))", {})
"""


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_busy_child_dies_with_its_parent(how, tmp_path):
    """The child holds a named pipe open, and never lets go of the interpreter's lock."""
    os.mkfifo(path := tmp_path / "held")
    with (
        subprocess.Popen([sys.executable, "-c", _PARENT, path], stdin=subprocess.PIPE) as parent,
        path.open("rb", 0) as held,
    ):
        assert held.read(1) == b"!"
        parent.send_signal(how)
        assert select.select([held], [], [], 20)[0]
        assert held.read(1) == b""


def test_overlapping_calls_leave_the_recursion_limit_as_it_was():
    before, (first_in, second_in) = sys.getrecursionlimit(), (threading.Event(), threading.Event())

    @deep
    def first():
        first_in.set()
        second_in.wait()

    @deep
    def second():
        second_in.set()
        thread.join()
        return sys.getrecursionlimit()

    thread = threading.Thread(target=first)
    thread.start()
    first_in.wait()
    assert second() >= 200_000
    assert sys.getrecursionlimit() == before


@pytest.mark.parametrize("kind", [errors.SchedoptWarning, errors.SchedoptError, *errors.SchedoptError.__subclasses__()])
def test_errors_pickle(kind):
    copy = pickle.loads(pickle.dumps(kind("the reason")))
    assert (type(copy), str(copy)) == (kind, "the reason")


def test_a_missed_limit_crosses_processes_with_its_plan():
    table, out = scaled(3).compute_root(), hl.Func("sums")
    out[x] = table[x] + table[x + 1]
    with pytest.raises(schedopt.MemoryLimitError) as caught:
        schedopt.optimize_schedule(out, sizes=(9000,), memory_limit=1, moves={"order"})
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (str(copy), str(copy.plan)) == (str(caught.value), str(caught.value.plan))
    assert copy.plan.after.peak_bytes >= 9001 * 4
