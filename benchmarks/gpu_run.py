"""Step 2 of the benchmark for real hardware: runs the libraries that benchmarks.gpu_build put beside this file.

python run.py [--runs 30] [--json FILE]

It needs only NumPy and the GPU's driver. It checks the pixels, and reports time and device peak. It exits with 1 if
one of our schedules fails or is wrong, or if in the geometric mean ours take more memory than the autoschedulers' best.
With --judge-time, more time counts too.
"""

import argparse
import contextlib
import ctypes
import json
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np

FOLDER = Path(__file__).resolve().parent
OURS, NOT_RIVALS = "auto", ("auto", "root")
PAGE = 4096  # the least that a peak counts for in a ratio, since one may be zero
MARK = "\n=== "  # parts what the runtime logs
POOLED_RUNS = 3
MEMORY = re.compile(r"(?:clCreateBuffer -> |cuMemAlloc )(\d+) (?:-> )?(0x\w+)|(?:clReleaseMemObject|cuMemFree) (0x\w+)")
DEVICE = re.compile(r"device name: (.*)|Got device \d+\s+(.*)")
Row = dict[str, Any]


class HalideBuffer(ctypes.Structure):
    _fields_ = (
        ("device", ctypes.c_uint64),
        ("device_interface", ctypes.c_void_p),
        ("host", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("dimensions", ctypes.c_int32),
        ("dim", ctypes.c_void_p),
        ("padding", ctypes.c_void_p),
    )

    def __init__(self, array: np.ndarray, host_dirty: bool) -> None:
        self.array = array
        dims = [(0, extent, step // array.itemsize, 0) for extent, step in zip(array.shape, array.strides, strict=True)]
        self.dims = np.array(dims[::-1], np.int32)
        kind = ("iuf".index(array.dtype.kind), 8 * array.itemsize, 1)
        super().__init__(0, None, array.ctypes.data, host_dirty, *kind, array.ndim, self.dims.ctypes.data, None)


def laid_out(corner: np.ndarray, layout: list[list[int]]) -> np.ndarray:
    """Mirrors a corner to the extents of `layout`, which pairs the extent of each axis with its stride."""
    if not layout:
        return corner.copy()
    whole = np.pad(corner, [(0, extent - n) for (extent, _), n in zip(layout, corner.shape, strict=True)], "symmetric")
    order = sorted(range(len(layout)), key=lambda axis: -layout[axis][1])
    return whole.transpose(order).copy().transpose(np.argsort(order))


class Pipeline:
    def __init__(self, name: str, schedule: str, arguments: list[str] | None, runtime: str) -> None:
        """With no `arguments`, the library takes those of the plain CPU schedule."""
        with contextlib.suppress(OSError):  # Halide asks for libcuda.so, which a bare driver may not have
            ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
        self.runtime = ctypes.CDLL(str(FOLDER / f"{runtime}.so"), ctypes.RTLD_GLOBAL)
        self._entry = ctypes.CDLL(str(FOLDER / f"{name}.{schedule}.so")).pipeline_argv
        saved = np.load(FOLDER / f"{name}.npz")
        case = json.loads(str(saved["arr_0"]))
        self._inputs, self._outputs = (
            [HalideBuffer(laid_out(saved[key], case["layouts"].get(key, [])), is_input) for key in keys]
            for keys, is_input in ((arguments or case["arguments"], True), (case["outputs"], False))
        )
        addresses = [ctypes.addressof(each) if each.dimensions else each.host for each in self._inputs]
        addresses += map(ctypes.addressof, self._outputs)
        self._arguments = (ctypes.c_void_p * len(addresses))(*addresses)

    def run(self) -> float:
        started = time.perf_counter()
        if status := self._entry(self._arguments) or self._on_outputs(self.runtime.halide_device_sync):
            sys.exit(f"Halide's runtime answered {status}")
        return time.perf_counter() - started

    def outputs(self) -> list[np.ndarray]:
        if status := self._on_outputs(self.runtime.halide_copy_to_host):
            sys.exit(f"the copy from the device answered {status}")
        return [output.array for output in self._outputs]

    def _on_outputs(self, function: Callable[..., int]) -> int:
        return next(filter(None, (function(None, ctypes.byref(each)) for each in self._outputs if each.device)), 0)


def is_close(expected: np.ndarray, actual: np.ndarray) -> bool:
    """Floats may be off by a thousandth of the largest, and integers, which are often rounded floats, by one."""
    allowed = 1e-3 * np.abs(expected).max() if expected.dtype.kind == "f" else 1
    return bool(np.all(np.abs(actual.astype(float) - expected) <= allowed))


def timed(pipeline: Pipeline, on_cpu: Pipeline, runs: int) -> None:
    pipeline.run()
    seconds = median(pipeline.run() for _ in range(runs))
    on_cpu.run()
    print(MARK + json.dumps({"seconds": seconds, "right": all(map(is_close, on_cpu.outputs(), pipeline.outputs()))}))


def logged(pipeline: Pipeline) -> None:
    """The first run puts inputs and outputs on the device. Then one run with no pool, and a few with it."""
    pipeline.run()
    for pooled, runs in ((False, 1), (True, POOLED_RUNS)):
        pipeline.runtime.halide_reuse_device_allocations(None, pooled)
        print(MARK, flush=True)
        for _ in range(runs):
            pipeline.run()


def peak(log: str) -> int:
    live: dict[str, int] = {}
    most = 0
    for size, made, freed in MEMORY.findall(log):
        if made:
            live[made] = int(size)
            most = max(most, sum(live.values()))
        else:
            live.pop(freed, None)
    return most


def measured(name: str, schedule: str, options: argparse.Namespace) -> Row:
    """Runs in child processes, since Halide's runtime answers an error with an abort."""
    printed = []
    for step in ("time", "log"):
        command = [sys.executable, __file__, "--runs", str(options.runs), "--child", step, name, schedule]
        try:
            child = subprocess.run(command, capture_output=True, text=True, timeout=options.timeout, check=False)
        except subprocess.TimeoutExpired:
            return {"error": f"timed out after {options.timeout:g} s"}
        if child.returncode:
            last = (child.stderr.strip() or child.stdout.strip()).splitlines()[-1:]
            return {"error": f"ended with status {child.returncode}: {''.join(last)}"}
        printed.append(child.stdout.split(MARK))
    (*_, timing), (start, alone, pooled) = printed
    device = DEVICE.search(start)
    if not device:
        return {"error": "it used no device"}
    found = {"device": device[1] or device[2], "peak_bytes": peak(alone), "pooled_bytes": peak(pooled)}
    return {**json.loads(timing), **found}


def print_rows(results: dict[str, dict[str, Row]]) -> None:
    header = ["pipeline", "schedule", "pixels", "median ms", "predicted peak, B", "measured peak, B", "with pool, B"]
    lines: list[list[str]] = [header, ["---"] * len(header)]
    for name, rows in results.items():
        for schedule, row in rows.items():
            if "error" in row:
                lines.append([name, schedule, " ".join(row["error"].split())[:200], *[""] * 4])
                continue
            sizes = [f"{row[key]:,}" for key in ("predicted_bytes", "peak_bytes", "pooled_bytes")]
            lines.append([name, schedule, "right" if row["right"] else "WRONG", f"{row['seconds'] * 1e3:.3f}", *sizes])
    print(*(f"| {' | '.join(line)} |" for line in lines), sep="\n", end="\n\n")


def misses(results: dict[str, dict[str, Row]], judge_time: bool) -> Iterator[str]:
    """Prints the closing ratios, and yields each target that is missed."""
    pairs = []
    for name, rows in results.items():
        rivals = [row for schedule, row in rows.items() if schedule not in NOT_RIVALS and row.get("right")]
        if OURS in rows and not rows[OURS].get("right"):
            yield f"{name}: {rows[OURS].get('error', 'wrong pixels')}"
        elif OURS in rows and rivals:
            pairs.append((rows[OURS], rivals))
    for what, key, least, judged in (("device peak", "peak_bytes", PAGE, True), ("time", "seconds", 0, judge_time)):
        ratios = [max(least, ours[key]) / max(least, min(row[key] for row in rivals)) for ours, rivals in pairs]
        if ratios:
            print(f"Geometric mean of {what}, auto / best autoscheduler: {geometric_mean(ratios):.2g}")
            yield from [f"the geometric mean of {what}"] * (judged and geometric_mean(ratios) > 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=30, help="timed runs of each library")
    parser.add_argument("--timeout", type=float, default=300, help="seconds for each library")
    parser.add_argument("--judge-time", action="store_true", help="for a real GPU: time elsewhere proves nothing")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.runs < 1 or options.timeout <= 0:
        parser.error("--runs and --timeout must be above 0")
    if not (FOLDER / "manifest.json").exists():
        parser.error(f"{FOLDER} holds no libraries; run the copy that `python -m benchmarks.gpu_build FOLDER` makes")
    manifest = json.loads((FOLDER / "manifest.json").read_text())
    results: dict[str, dict[str, Row]] = manifest["pipelines"]
    if options.child:
        step, name, schedule = options.child
        runtime = "runtime" if step == "time" else "logging_runtime"
        pipeline = Pipeline(name, schedule, results[name][schedule]["arguments"], runtime)
        return (
            timed(pipeline, Pipeline(name, "cpu", None, runtime), options.runs) if step == "time" else logged(pipeline)
        )
    for name, rows in results.items():
        for schedule, row in rows.items():
            print(f"{name}: {schedule}", file=sys.stderr, flush=True)
            row.update({} if "error" in row else measured(name, schedule, options))
    devices = {row["device"] for rows in results.values() for row in rows.values() if "device" in row}
    print(f"{manifest['api']} on {', '.join(sorted(devices)) or 'no device'}, at {manifest['size']}\n")
    print_rows(results)
    if options.json:
        options.json.write_text(json.dumps(manifest, indent=1))
    missed = list(misses(results, options.judge_time))
    if not devices:
        sys.exit(f"Nothing ran: this needs a device and a driver for {manifest['api']}")
    sys.exit(f"Missed: {'; '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
