"""Runs emitted source: Python by itself, and C++ compiled against the wheel's Halide.h."""

import subprocess
from pathlib import Path

import halide as hl
from support.needs import require_programs

from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.bridge.stmt.lowered import Lowered
from schedopt.schedule.names import label_funcs

HALIDE = Path(hl.__file__).parent
LIBRARIES = next(HALIDE.glob("lib*/libHalide.*")).parent


def run_python(source, pipeline):
    namespace = {}
    exec(compile(source, "schedule.py", "exec"), namespace)
    namespace["apply_schedule"](pipeline)
    return pipeline


def compile_cpp(folder, source, *extra, with_halide=True):
    require_programs("c++")
    (folder / "main.cpp").write_text(source, encoding="utf-8")
    halide = [f"-L{LIBRARIES}", "-lHalide", f"-Wl,-rpath,{LIBRARIES}"] if with_halide else []
    flags = ["-std=c++17", "-O0", "-Wall", "-Werror", "-isystem", HALIDE / "include"]
    run("c++", *flags, folder / "main.cpp", *extra, *halide, "-lpthread", "-ldl", "-o", folder / "main")
    return folder / "main"


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout


def run_cpp(folder, jobs):
    """Each job is a Schedule and the snapshot to apply it to. One program does them all, as Halide.h is slow."""
    includes, calls = [], []
    for index, (schedule, snapshot) in enumerate(jobs):
        (folder / f"{index}.h").write_text(schedule.to_cpp(name=f"schedule{index}"), encoding="utf-8")
        (folder / f"{index}.hlpipe").write_bytes(snapshot.data)
        includes.append(f'#include "{index}.h"\n')
        calls.append(f'    edit(std::string(argv[1]) + "/{index}.hlpipe", schedule{index});\n')
    edit = """
void edit(const std::string &path, void (*schedule)(Halide::Pipeline)) try {
    Halide::Pipeline pipeline = Halide::deserialize_pipeline(path, {});
    schedule(pipeline);
    Halide::serialize_pipeline(pipeline, path);
} catch (const Halide::Error &error) {
    std::cerr << path << ": " << error.what();
    throw;
}
"""
    run(compile_cpp(folder, f"{''.join(includes)}{edit}int main(int, char **argv) {{\n{''.join(calls)}}}\n"), folder)
    saved = [(folder / f"{index}.hlpipe").read_bytes() for index in range(len(jobs))]
    return [Snapshot(data, snapshot.parameters) for data, (_, snapshot) in zip(saved, jobs, strict=True)]


def produced(pipeline):
    """The labels of the Funcs, as Halide's lowered code produces them."""
    snapshot = pipeline if isinstance(pipeline, Snapshot) else Snapshot.of(pipeline)
    labels = label_funcs(snapshot.graph).of
    return [labels[name] for name in Lowered(snapshot, "host").statement.produced]
