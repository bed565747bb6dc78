"""Memory and speed of streaming. Exits with 1 if a target is missed.

python -m benchmarks.streaming [resident] [stencil] [pyramid] [zarr] [zarr_light] [workers]

`resident` needs 7 GB of temporary files. Times are the best of several runs, taken in turn, after a first run that
plans and compiles.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import halide as hl
import numpy as np

import schedopt
from benchmarks.tables import finish, print_table, progress
from schedopt.bridge.runtime.resident import peak_resident_bytes
from schedopt.large_images import map_blocks
from schedopt_pipelines.filters import gaussian_taps

LIMIT = 64 << 20
ALLOWED_BESIDE = 200 << 20  # Python, Halide and its compiler
TAPS = np.array([1, 4, 6, 4, 1], np.float32) / 16
GAUSSIAN = np.array(gaussian_taps(2), np.float32)
ZARR_SHAPE, ZARR_CHUNKS = (8192, 8192), (512, 512)
x, y = hl.Var("x"), hl.Var("y")


def blurred(source: hl.Func, name: str, taps: np.ndarray = TAPS) -> hl.Func:
    rows, both = hl.Func(f"{name}_rows"), hl.Func(name)
    rows[x, y] = sum(float(tap) * source[x + at, y] for at, tap in enumerate(taps, -(len(taps) // 2)))
    both[x, y] = sum(float(tap) * rows[x, y + at] for at, tap in enumerate(taps, -(len(taps) // 2)))
    return both


def mirrored(kind: hl.Type) -> hl.Func:
    unit = hl.Func("unit")
    unit[x, y] = hl.f32(hl.BoundaryConditions.mirror_image(hl.ImageParam(kind, 2, "image"))[x, y])
    return unit


def blur() -> hl.Func:
    out = hl.Func("out")
    out[x, y] = hl.u8(blurred(mirrored(hl.UInt(8)), "smooth")[x, y] + 0.5)
    return out


def edges(taps: np.ndarray) -> hl.Func:
    """Blurs twice, takes the slope's magnitude, and blurs that."""
    smooth, slope = blurred(blurred(mirrored(hl.Float(32)), "once", taps), "twice", taps), hl.Func("slope")
    across, down = smooth[x + 1, y] - smooth[x - 1, y], smooth[x, y + 1] - smooth[x, y - 1]
    slope[x, y] = hl.sqrt(across * across + down * down)
    return blurred(slope, "edges", taps)


def edges_in_scipy(block: np.ndarray, taps: np.ndarray) -> np.ndarray:
    from scipy.ndimage import correlate1d

    def smoothed(values: np.ndarray) -> np.ndarray:
        return correlate1d(correlate1d(values, taps, 1), taps, 0)

    smooth = smoothed(smoothed(block))
    across, down = (correlate1d(smooth, [-1, 0, 1], axis) for axis in (1, 0))
    return smoothed(np.sqrt(across * across + down * down))


def alone(function: Callable[..., Any], *args: Any) -> Any:
    """Calls a function in a new process, whose peak is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def best_times(*runs: Callable[[], object], rounds: int) -> list[float]:
    def seconds(run: Callable[[], object]) -> float:
        started = time.perf_counter()
        run()
        return time.perf_counter() - started

    return list(map(min, zip(*([seconds(run) for run in runs] for _ in range(rounds)), strict=True)))


def mib(count: float) -> str:
    return f"{count / 2**20:,.0f} MiB"


def stream_a_file(folder: Path, side: int) -> tuple[Any, int, bool]:
    source, output = (
        np.lib.format.open_memmap(folder / name, "w+", np.uint8, (side, side)) for name in ("a.npy", "b.npy")
    )
    noise = np.random.default_rng(0).integers(0, 256, 2 * side, np.uint8)
    map_blocks(np.asarray, source, np.lib.stride_tricks.sliding_window_view(noise, side)[:side])
    done = schedopt.stream(blur(), source, output, LIMIT)
    peak = peak_resident_bytes()
    corner, weights = np.pad(source[-66:, -66:], (0, 2), "symmetric"), np.outer(TAPS, TAPS)
    expected = (np.lib.stride_tricks.sliding_window_view(corner, (5, 5)) * weights).sum(axis=(2, 3)) + 0.5
    return done, peak, np.array_equal(output[-64:, -64:], expected.astype(np.uint8))


def resident() -> Iterator[str]:
    rows, peaks = [], []
    for side in (17_321, 54_773):
        with tempfile.TemporaryDirectory() as folder:
            done, peak, is_right = alone(stream_a_file, Path(folder), side)
        rows.append(
            [f"{side**2 / 1e9:.1f}", done.tiles, mib(done.peak_bytes), mib(peak), f"{done.running_seconds:.1f}"]
        )
        peaks.append(peak)
        if not is_right:
            yield f"the last corner of {side}x{side} is wrong"
    print_table(["gigapixels", "tiles", "planned peak", "resident", "s"], rows)
    if max(peaks) > LIMIT + ALLOWED_BESIDE or max(peaks) > 1.1 * min(peaks):
        yield f"a stencil takes {' and '.join(map(mib, peaks))} resident"


def against_a_whole_run(name: str, most: float, rounds: int) -> Iterator[str]:
    from schedopt.images import read_image, resized
    from schedopt_pipelines import EXAMPLES, PHOTO

    size = (6000, 4000)
    built = EXAMPLES[name].build(size, scheduled=False)
    inputs = EXAMPLES[name].make_inputs(resized(read_image(PHOTO).pixels, size))
    streamed, whole = np.zeros_like(inputs["input"]), np.zeros_like(inputs["input"])
    first = schedopt.stream(built.pipeline, inputs, streamed, LIMIT)
    started, source, result = time.perf_counter(), hl.Buffer(inputs["input"]), hl.Buffer(whole)
    built.inputs["input"].set(source)
    pipeline = schedopt.optimize_schedule(built.pipeline).pipeline
    pipeline.compile_jit()
    planning = time.perf_counter() - started
    once, tiled = best_times(
        lambda: pipeline.realize(result),
        lambda: schedopt.stream(built.pipeline, inputs, streamed, LIMIT),
        rounds=rounds,
    )
    row = [name, first.tiles, f"{once * 1e3:.0f}", f"{tiled * 1e3:.0f}", f"{tiled / once:.2f}"]
    header = ["pipeline", "tiles", "whole ms", "streamed ms", "ratio", "planning whole s", "planning streamed s"]
    print_table(header, [[*row, f"{planning:.1f}", f"{first.planning_seconds:.1f}"]])
    if tiled > most * once:
        yield f"{name} streams in {tiled / once:.2f}x the time of a whole run"
    if np.abs(np.subtract(streamed, whole, dtype=np.int16)).max() > 1:
        yield f"{name} differs from its whole run by more than rounding"


def make_zarr(folder: Path) -> None:
    import zarr

    from schedopt.images import read_image, resized
    from schedopt_pipelines import PHOTO

    photo = resized(read_image(PHOTO).pixels[..., :1], ZARR_SHAPE)[..., 0] / np.float32(255)
    zarr.create_array(folder / "in.zarr", data=photo, chunks=ZARR_CHUNKS)


def zarr_to_zarr(folder: Path, name: str, taps: np.ndarray, **options: Any) -> tuple[Callable[[], object], Any]:
    """Returns a function that filters or only copies the array, and the array that it writes."""
    import zarr

    source: Any = zarr.open_array(folder / "in.zarr", mode="r")
    like: dict[str, Any] = {"shape": ZARR_SHAPE, "dtype": "f4", "chunks": ZARR_CHUNKS}
    output: Any = zarr.create_array(folder / name, **like, overwrite=True)
    if name == "stream":
        pipeline = edges(taps)
        return lambda: schedopt.stream(pipeline, source, output, LIMIT, **options), output
    import dask.array

    lazy = dask.array.from_zarr(source)
    if name == "map_overlap":
        lazy = lazy.map_overlap(edges_in_scipy, depth=len(taps) // 2 * 3 + 1, boundary="reflect", dtype="f4", taps=taps)
    return lambda: dask.array.store(lazy, output, lock=False), output


def time_zarr(folder: Path, name: str, taps: np.ndarray) -> tuple[float, float, int, np.ndarray]:
    run, output = zarr_to_zarr(folder, name, taps)
    return best_times(run, rounds=1)[0], best_times(run, rounds=1)[0], peak_resident_bytes(), output[:600, -600:]


def against_map_overlap(taps: np.ndarray, least: float) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        alone(make_zarr, Path(folder))
        found = {name: alone(time_zarr, Path(folder), name, taps) for name in ("stream", "map_overlap", "copy")}
    rows = [[name, f"{first:.2f}", f"{later:.2f}", mib(peak)] for name, (first, later, peak, _) in found.items()]
    print_table([f"{len(taps)} taps", "first run s", "second run s", "resident"], rows)
    ours, theirs, _ = found.values()
    if theirs[1] < least * ours[1] or ours[2] >= theirs[2]:
        speed, memory = theirs[1] / ours[1], ours[2] / theirs[2]
        yield f"with {len(taps)} taps, streaming is {speed:.1f}x as fast as map_overlap, in {memory:.0%} of its memory"
    if not np.allclose(ours[3], theirs[3], atol=1e-5):
        yield "streaming and SciPy disagree"


def pin_to(core: int) -> None:
    """Gives every thread of a worker one core, or else Zarr's threads would let one worker use them all."""
    for thread in Path("/proc/self/task").iterdir():
        os.sched_setaffinity(int(thread.name), {core})


def two_workers() -> Iterator[str]:
    from distributed import Client

    cluster = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        tempfile.TemporaryDirectory() as folder,
        Client(n_workers=1, **cluster) as one,
        Client(n_workers=2, **cluster) as two,
    ):
        alone(make_zarr, Path(folder))
        for client in (one, two):
            for core, worker in zip(sorted(os.sched_getaffinity(0)), client.nthreads(), strict=False):
                client.run(pin_to, core, workers=[worker])
        runs = [zarr_to_zarr(Path(folder), "stream", GAUSSIAN, executor=client)[0] for client in (one, two)]
        slow, fast = best_times(*runs, rounds=3)
    print_table(["one worker s", "two workers s", "ratio"], [[f"{slow:.2f}", f"{fast:.2f}", f"{slow / fast:.2f}"]])
    if slow < 1.6 * fast:
        yield f"two workers are {slow / fast:.2f}x as fast as one"


PARTS: dict[str, Callable[[], Iterator[str]]] = {
    "resident": resident,
    "stencil": lambda: (miss for name in ("blur", "unsharp") for miss in against_a_whole_run(name, 1.3, rounds=25)),
    "pyramid": lambda: against_a_whole_run("local_laplacian", 2, rounds=5),
    "zarr": lambda: against_map_overlap(GAUSSIAN, 3),
    "zarr_light": lambda: against_map_overlap(TAPS, 1),  # Zarr alone takes more than a third of the time here
    "workers": two_workers,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=[[], *PARTS], default=[])
    missed: list[str] = []
    for part in parser.parse_args().parts or PARTS:
        progress(part)
        missed += PARTS[part]()
    finish(missed)


if __name__ == "__main__":
    main()
