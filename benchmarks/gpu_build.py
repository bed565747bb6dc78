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
from schedopt.bridge.runtime.job import Job, Run
from schedopt.cli.source import Source
from schedopt.errors import SchedoptError
from schedopt.ir.gpu import gpu_api
from schedopt.problem.options import Options
from schedopt.problem.problem import Candidate, Problem
from schedopt_pipelines import EXAMPLES

SCHEDULES = ("auto", "root", *RIVALS)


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


def save_case(source: Source, bare: Problem, path: Path) -> None:
    """Returns the arguments, and the outputs of the plain CPU schedule."""
    plain = Problem(source.snapshot, source.sizes, None, "host", None).given
    run = Run(Job.of(plain.lowered, "host", bare.cases[0]))
    run.once()
    values: dict[str, Any] = dict(source.snapshot.bound_arrays())
    for name, value in bare.cases[0].params.items():
        values[name] = np.array(value, str(bare.graph.inputs[name].type))
    np.savez_compressed(path, *run.outputs(), **values)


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
    save_case(source, bare, options.folder / f"{name}.npz")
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
    arguments = [argument.name for argument in candidate.snapshot.pipeline().infer_arguments()]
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
