"""The two steps of the benchmark for real hardware: with OpenCL, and with a CUDA driver that computes nothing."""

import json
import os
import subprocess
import sys
from pathlib import Path

from support.gpu import OPENCL, require
from support.needs import needs

ROOT = Path(__file__).parents[2]

pytestmark = needs("cc")


def two_steps(folder, name, target, schedules, **environment):
    """The run, with nothing to import but NumPy, and its figures."""
    chosen = [f"--schedule={schedule}" for schedule in schedules]
    build = ["-m", "benchmarks.gpu_build", folder / "built", name, "--target", target, "--size", "333x211", *chosen]
    subprocess.run([sys.executable, *build], cwd=ROOT, check=True)
    moved = (folder / "built").rename(folder / "moved")
    for module in ("halide", "schedopt", "schedopt_pipelines", "benchmarks"):
        (moved / f"{module}.py").write_text("raise ImportError('the GPU machine does not have it')")
    command = [sys.executable, moved / "run.py", "--runs", "2", "--json", folder / "figures.json"]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True, env=os.environ | environment, check=False)
    return run, json.loads((folder / "figures.json").read_text())["pipelines"][name]


def test_with_opencl_pixels_are_right_and_peaks_as_predicted(tmp_path):
    require(OPENCL)
    run, rows = two_steps(tmp_path, "unsharp", "host-opencl", ["auto", "li2018"])
    assert run.returncode == 0, run.stderr
    for row in rows.values():
        assert row["right"] and row["seconds"] > 0
        assert row["peak_bytes"] == row["predicted_bytes"]
    assert rows["auto"]["peak_bytes"] < rows["li2018"]["peak_bytes"]
    assert "Geometric mean of time" in run.stdout


def test_with_cuda_wrong_pixels_fail_and_the_pool_holds_what_was_estimated(tmp_path):
    stub = ["cc", "-shared", "-fPIC", "-o", tmp_path / "libcuda.so.1", Path(__file__).with_name("stub_cuda.c")]
    subprocess.run(stub, check=True)
    run, rows = two_steps(tmp_path, "harris", "host-cuda", ["auto", "root"], LD_LIBRARY_PATH=str(tmp_path))
    assert (run.returncode, run.stderr.splitlines()[-1]) == (1, "Missed: harris: wrong pixels")
    assert run.stdout.startswith("cuda on Stub")
    root = rows["root"]
    assert root["peak_bytes"] == root["predicted_bytes"] > 0
    assert root["pooled_bytes"] == root["predicted_bytes"] + root["predicted_pool_bytes"] > root["peak_bytes"]
