"""Step 1 of the benchmark for real hardware: builds our schedule and the baselines ahead of time.

python -m benchmarks.gpu_build FOLDER [NAME ...] [--target TARGET] [--size 1920x1080]

It needs a C linker, but no GPU. Copy FOLDER to a Linux machine that has one, and there: python FOLDER/run.py
"""

import argparse
import json
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import halide as hl
import numpy as np

from benchmarks.gpu_rivals import RIVALS, add_options, apart, rival_schedule
from benchmarks.tables import finish, progress
from schedopt.api.optimize import plan_for
from schedopt.bridge.runtime.aot import compile_library
from schedopt.cli.source import Source
from schedopt.errors import SchedoptError
from schedopt.ir.case import dense_strides, extents
from schedopt.ir.gpu import gpu_api
from schedopt.problem.options import Options
from schedopt.problem.problem import Candidate, Problem
from schedopt_pipelines import EXAMPLES

SCHEDULES = ("auto", "root", *RIVALS)
CORNER = 200


def link(code: bytes, library: Path) -> None:
    with tempfile.NamedTemporaryFile(suffix=".a") as archive:
        Path(archive.name).write_bytes(code)
        whole = ["-Wl,--whole-archive", archive.name, "-Wl,--no-whole-archive"]
        subprocess.run(["cc", "-shared", "-o", library, *whole, "-ldl", "-lpthread", "-lm"], check=True)


def build_runtimes(folder: Path, target: str) -> None:
    """Builds the runtimes that the pipelines share. The one that logs its allocations is too slow to time."""
    for name, features in (("runtime", ""), ("logging_runtime", "-debug")):
        with tempfile.TemporaryDirectory() as scratch:
            archive = Path(scratch, "runtime.a")
            files = {hl.OutputFileType.static_library: str(archive)}
            hl.compile_standalone_runtime(files, hl.Target(target + features))
            link(archive.read_bytes(), folder / f"{name}.so")


def save_case(source: Source, bare: Problem, name: str, options: argparse.Namespace) -> None:
    """Saves the arguments, and a plain CPU schedule to check the pixels by.

    Only a corner of each input is kept, which the runner mirrors to full size. The folder then stays small.
    """
    on_cpu = "-".join(part for part in options.target.split("-") if not part.startswith(("cuda", "opencl", "cl_")))
    plain = Problem(source.snapshot, source.sizes, None, on_cpu, None).given
    link(compile_library(plain.snapshot, "pipeline", f"{on_cpu}-no_runtime", [])[0], options.folder / f"{name}.cpu.so")
    graph, case, arrays = bare.graph, bare.cases[0], source.snapshot.bound_arrays()
    values: dict[str, Any] = {key: array[(slice(CORNER),) * array.ndim] for key, array in arrays.items()}
    values |= {key: np.array(value, str(graph.inputs[key].type)) for key, value in case.params.items()}
    values |= {key: np.zeros((1,) * len(box), str(graph.funcs[key].types[0])) for key, box in case.outputs.items()}
    layouts = {
        key: list(zip(extents(box), case.strides.get(key) or dense_strides(box), strict=True))[::-1]
        for key, box in {**case.inputs, **case.outputs}.items()
    }
    described = {"layouts": layouts, "outputs": list(graph.outputs), "arguments": argument_names(plain)}
    np.savez_compressed(options.folder / f"{name}.npz", json.dumps(described), **values)


def argument_names(candidate: Candidate) -> list[str]:
    return [argument.name for argument in candidate.snapshot.pipeline().infer_arguments()]


def build(name: str, options: argparse.Namespace) -> dict[str, dict[str, Any]]:
    source = Source(name, [options.size], None, options.target, None)
    bare = source.problem(source.snapshot.unscheduled())
    made: dict[str, Candidate | str] = {}
    for schedule in options.schedules or SCHEDULES:
        if schedule in RIVALS:
            made[schedule] = rival_schedule(bare, name, schedule, options.timeout, options.keep)
        else:
            made[schedule] = (
                bare.reference if schedule == "root" else plan_for(bare, Options(reassociate=True)).candidate
            )
    source.bind_photo()
    save_case(source, bare, name, options)
    return {schedule: entry(name, schedule, candidate, options) for schedule, candidate in made.items()}


def entry(name: str, schedule: str, candidate: Candidate | str, options: argparse.Namespace) -> dict[str, Any]:
    if isinstance(candidate, str):
        return {"error": candidate}
    progress(f"{name}: compiling {schedule}")
    try:
        code = compile_library(candidate.snapshot, "pipeline", f"{options.target}-no_runtime", [])[0]
        use = candidate.traces[0].gpu
    except SchedoptError as error:
        return {"error": str(error)}
    assert use
    link(code, options.folder / f"{name}.{schedule}.so")
    arguments = argument_names(candidate)
    return {"arguments": arguments, "predicted_bytes": candidate.peak, "predicted_pool_bytes": use.pool_bytes}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    add_options(parser)
    parser.add_argument("--target", default="x86-64-linux-sse41-cuda-cuda_capability_61", help="default: %(default)s")
    parser.add_argument("--size", default="1920x1080")
    parser.add_argument("--schedule", dest="schedules", action="append", choices=SCHEDULES, help="default: all")
    options = parser.parse_args()
    if not hl.Target.validate_target_string(options.target) or gpu_api(options.target) not in ("cuda", "opencl"):
        parser.error(f"the runner drives CUDA and OpenCL; give a target such as host-cuda, not {options.target!r}")
    if not shutil.which("cc"):
        parser.error("the libraries are linked with cc, which is not on the PATH; on Debian: apt-get install gcc")
    options.folder.mkdir(parents=True, exist_ok=True)
    try:
        pipelines = {name: apart(build, name, options) for name in options.names or EXAMPLES}
    except SchedoptError as error:
        parser.exit(1, f"{error}\n")
    build_runtimes(options.folder, options.target)
    manifest = {"api": gpu_api(options.target), "size": options.size, "pipelines": pipelines}
    (options.folder / "manifest.json").write_text(json.dumps(manifest, indent=1))
    shutil.copy(Path(__file__).with_name("gpu_run.py"), options.folder / "run.py")
    progress(f"On the machine with the GPU: python {options.folder / 'run.py'}")
    finish(f"{name}: {made['auto']['error']}" for name, made in pipelines.items() if "error" in made.get("auto", ()))


if __name__ == "__main__":
    main()
