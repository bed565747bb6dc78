"""Every built-in on arm-64, under qemu. Exits with 1 if any pixels are wrong.

python -m benchmarks.arm [NAME ...]

Each schedule is made for arm-64-linux at the built-in's default size. It is compiled, linked with arm_driver.c, and
run at odd and tiny sizes. It must give the pixels that the plain schedule gives on this machine, up to rounding.
On Debian: apt-get install qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross
"""

import argparse
import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import halide as hl
import numpy as np

from benchmarks.gpu_rivals import add_names
from benchmarks.tables import finish, print_table, progress
from schedopt import optimize_schedule
from schedopt.driver.comparison import match
from schedopt.images import read_image, resized
from schedopt.results.comparison import Match
from schedopt_pipelines import EXAMPLES, PHOTO

TARGET = "arm-64-linux"
COMPILER, EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"
THREADS = 4
SIZES = [(2, 5), (67, 45), (331, 173)]
Size = tuple[int, int]


def missing_tools() -> list[str]:
    return [tool for tool in (COMPILER, EMULATOR) if not shutil.which(tool)]


class ArmProgram:
    """A pipeline compiled for arm-64. `params` are the values of its Params, which are all float32."""

    def __init__(self, pipeline: hl.Pipeline, params: Mapping[str, float], folder: Path) -> None:
        self._params, self._folder = params, folder
        self._arguments = pipeline.infer_arguments()
        pipeline.compile_to_object(str(folder / "pipeline.o"), self._arguments, "pipeline", hl.Target(TARGET))
        sources = [Path(__file__).with_name("arm_driver.c"), folder / "pipeline.o"]
        flags = ["-static", f"-I{hl.install_dir()}/include", "-lm", "-lpthread", "-Wl,--no-warnings"]
        subprocess.run([COMPILER, *sources, *flags, "-o", folder / "program"], check=True)

    def run(self, inputs: dict[str, hl.Buffer], outputs: Sequence[hl.Buffer]) -> list[np.ndarray]:
        """Returns the outputs' pixels. `outputs` give only their shapes and layouts."""
        params = {name: np.float32(value).tobytes() for name, value in self._params.items()}
        contents = [
            _packed(inputs[item.name]) if item.name in inputs else params[item.name] for item in self._arguments
        ]
        files = [self._folder / f"argument{index}" for index in range(len(contents) + len(outputs))]
        for file, content in zip(files, [*contents, *map(_packed, outputs)], strict=True):
            file.write_bytes(content)
        environment = {**os.environ, "HL_NUM_THREADS": str(THREADS)}
        subprocess.run([EMULATOR, self._folder / "program", *files], env=environment, check=True, timeout=600)
        return [_unpacked(file, output) for file, output in zip(files[len(contents) :], outputs, strict=True)]


def _packed(buffer: hl.Buffer) -> bytes:
    dims = [buffer.dim(dim) for dim in range(buffer.dimensions())]
    header = np.array([(dim.min(), dim.extent(), dim.stride(), 0) for dim in dims], np.int32)
    return header.tobytes() + np.asarray(buffer).ravel("K").tobytes()


def _unpacked(file: Path, like: hl.Buffer) -> np.ndarray:
    view = np.asarray(like)
    return np.ndarray(view.shape, view.dtype, file.read_bytes(), 16 * view.ndim, view.strides)


def check(name: str, sizes: Sequence[Size] = SIZES) -> list[Match]:
    """Returns how the arm-64 plan's outputs compare with the plain schedule's, at each size."""
    example = EXAMPLES[name]
    bare, plain = example.build(scheduled=False), example.build()
    plan = optimize_schedule(bare.pipeline, target=TARGET, threads=THREADS)
    found = []
    with tempfile.TemporaryDirectory() as folder:
        program = ArmProgram(plan.pipeline, plan.cases[0].case.params, Path(folder))
        for size in sizes:
            inputs = plain.input_buffers(example.make_inputs(resized(read_image(PHOTO).pixels, size)))
            for key, buffer in inputs.items():
                plain.inputs[key].set(buffer)
            expected = example.build(size, scheduled=False).output_buffers()
            for buffer in expected:
                buffer.fill(0)
            actual = program.run(inputs, expected)
            plain.pipeline.realize(expected)
            found.append(match([np.asarray(buffer) for buffer in expected], actual))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_names(parser)
    names = parser.parse_args().names or list(EXAMPLES)
    if missing := missing_tools():
        parser.error(f"{' and '.join(missing)} cannot be found; --help says what to install")
    columns = [f"{width}x{height}" for width, height in SIZES]
    rows, missed = [], []
    for name in names:
        try:
            found = check(name)
        except subprocess.SubprocessError as error:
            rows.append([name, *["FAILED"] * len(SIZES)])
            missed.append(f"{name}: {error}")
        else:
            rows.append([name, *map(str, found)])
            missed += [
                f"{name} at {at}" for at, item in zip(columns, found, strict=True) if item.verdict == "different"
            ]
        progress(" | ".join(rows[-1]))
    print_table([TARGET, *columns], rows)
    finish(missed)


if __name__ == "__main__":
    main()
