"""schedopt works without the parts of the standard library that Windows lacks."""

import os
import subprocess
import sys

import numpy as np

from schedopt.streaming.places import overwrites, parts_of

_TAKE_AWAY = """
import concurrent.futures.thread, logging, multiprocessing.connection, os, random, select, signal, subprocess, sys
for name in ("fcntl", "resource", "termios"):
    sys.modules[name] = None
for module, names in {
    os: "register_at_fork fork killpg setsid sched_getaffinity posix_fallocate mkfifo wait4 RTLD_GLOBAL O_ASYNC",
    signal: "setitimer alarm pthread_sigmask SIGPROF SIGIO SIGHUP SIGALRM",
    select: "poll epoll",
}.items():
    for name in names.split():
        vars(module).pop(name, None)
"""
_PROGRAM = """
import halide as hl, schedopt, schedopt.cli.main
from schedopt.bridge.runtime.child import Child, limited
x, f, g = hl.Var("x"), hl.Func("f"), hl.Func("g")
f[x] = hl.sin(x)
g[x] = f[x] + f[x + 1]
f.compute_root()
plan = schedopt.optimize_schedule(g, sizes=(9000,), verify=True)
print(schedopt.measure(plan.pipeline, sizes=(9000,), runs=1).peak_bytes // 1000)
for work in ("with limited(0.1): sum(range(10**11))", "with limited(60, 1 << 20): sum(range(10**11))"):
    try:
        Child("it", 60).call(exec, work, {"limited": limited})
    except schedopt.RunError as error:
        print(error)
"""


def test_a_plan_is_made_verified_and_measured_and_the_guards_still_hold(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(_TAKE_AWAY)
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", _PROGRAM], env=environment, capture_output=True, text=True)
    expected = ["36", "it took too long, and was stopped", "it ran out of memory, and was stopped"]
    assert (done.stdout.splitlines(), done.stderr) == (expected, "")


def test_files_with_no_inode_are_told_apart_by_their_paths(tmp_path, monkeypatch):
    first, again, other = (np.memmap(tmp_path / name, np.uint8, "w+", shape=99) for name in "aab")
    stat = os.stat
    with monkeypatch.context() as patch:
        patch.setattr("schedopt.calling.mapped_files._MAPS", tmp_path / "absent")
        patch.setattr(os, "stat", lambda *args, **more: os.stat_result((stat(*args, **more).st_mode, *[0] * 9)))
        found = [overwrites(first, parts_of(each)) for each in (again, other)]
    assert found == [True, False]
