"""Resident memory and time of the apps on a small JPEG, and on one of 50 megapixels beside libvips.

It exits with 1 if a target is missed.

python -m benchmarks.large_image [APP ...]
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from benchmarks.tables import finish, print_table, progress

APPS = Path(__file__).parents[1] / "apps"
SIZE = (8660, 5774)
LIMIT, MOST_RESIDENT = "32MiB", 280 << 20
MOST_RESIDENT_AGAIN, MOST_TIME = 130 << 20, 1.3
MOST_SECOND_RUN, MOST_FIRST_FUSION = 1.5, 8  # seconds
# libvips has no local Laplacian filter. Its local histogram equalization is another kind of local tone mapping.
IN_LIBVIPS = {"sharpen": "sharpen(sigma=1.5)", "tone_map": "hist_local(63, 63, max_slope=3)"}
# In grey levels, on average. Float rounding moves a few values by one, and JPEG spreads that over their blocks.
MOST_DIFFERENCE = 0.1


class Run(NamedTuple):
    predicted: str
    resident: int
    seconds: float
    cpu_seconds: float


def make_photo(path: Path, size: tuple[int, int]) -> None:
    from schedopt.images import Image, read_image, resized, write_image
    from schedopt_pipelines import PHOTO

    write_image(path, Image(resized(read_image(PHOTO).pixels, size)))


def mean_difference(first: Path, second: Path) -> float:
    import numpy as np

    from schedopt.images import read_image

    return float(np.abs(np.subtract(read_image(first).pixels, read_image(second).pixels, dtype=np.int16)).mean())


def run(*arguments: object) -> Run:
    progress(" ".join(map(str, arguments)))
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, text=True) as child:
        said = child.stdout.read() if child.stdout else ""
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{arguments[0]} failed")
    predicted = re.search(r"-> (\S+ \w+)", said)
    resident = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    seconds = time.perf_counter() - started
    return Run(predicted[1] if predicted else "", resident, seconds, usage.ru_utime + usage.ru_stime)


def in_libvips(operation: str, photo: Path, output: Path) -> Run:
    access = "random" if operation.startswith("hist_local") else "sequential"  # it cannot follow a sequential read
    read = f"pyvips.Image.new_from_file(sys.argv[1], access='{access}')"
    return run("-c", f"import pyvips, sys; {read}.{operation}.write_to_file(sys.argv[2], Q=95)", photo, output)


def small_photographs(folder: Path) -> list[str]:
    """Prints the first and second run of each app at 600x400, and returns the targets that they miss."""
    photo, missed, lines = folder / "small.jpg", [], []
    for script in sorted(set(APPS.glob("*.py")) - {APPS / "photo_app.py"}):
        inputs = [photo] * (3 if script.stem == "fuse_exposures" else 1)
        first, second = (run(script, *inputs, "-o", folder / "result.jpg").seconds for _ in range(2))
        lines.append([script.stem, f"{first:.1f}", f"{second:.1f}"])
        missed += [f"a second run of {script.stem}"] * (second > MOST_SECOND_RUN)
        missed += [f"a first run of {script.stem}"] * (len(inputs) > 1 and first > MOST_FIRST_FUSION)
    print_table(["app", "first run, s", "second run, s"], lines)
    return missed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("apps", nargs="*", default=list(IN_LIBVIPS))
    apps, missed, lines = parser.parse_args().apps, [], []
    # A child's peak starts from its parent's, so the pixels stay out of this process.
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1) as worker:
        photo, plain, streamed, rival = (
            Path(folder, f"{name}.jpg") for name in ("photo", "plain", "streamed", "rival")
        )
        os.environ["SCHEDOPT_CACHE"] = folder
        worker.submit(make_photo, photo, SIZE).result()
        worker.submit(make_photo, Path(folder, "small.jpg"), (600, 400)).result()
        missed += small_photographs(Path(folder))
        for app in apps:
            script = APPS / f"{app}.py"
            runs = {
                "in memory, `--schedule given`": run(script, photo, "-o", plain, "--schedule", "given"),
                f"`--memory-limit {LIMIT}`": (limited := run(script, photo, "-o", streamed, "--memory-limit", LIMIT)),
                "the same again": (again := run(script, photo, "-o", streamed, "--memory-limit", LIMIT)),
            }
            if app in IN_LIBVIPS:
                runs[f"libvips, `{IN_LIBVIPS[app]}`"] = vips = in_libvips(IN_LIBVIPS[app], photo, rival)
                if app == "sharpen" and (
                    again.resident > MOST_RESIDENT_AGAIN or again.seconds > MOST_TIME * vips.seconds
                ):
                    missed.append(
                        f"{app} again: {again.resident >> 20} MiB, {again.seconds / vips.seconds:.2f}x libvips's time"
                    )
            for name, (predicted, resident, seconds, cpu) in runs.items():
                lines.append([app, name, predicted, f"{resident / 2**20:,.0f} MiB", f"{seconds:.1f}", f"{cpu:.1f}"])
            if limited.resident > MOST_RESIDENT:
                missed.append(f"{app} takes {limited.resident >> 20} MiB resident under a limit of {LIMIT}")
            if (difference := worker.submit(mean_difference, plain, streamed).result()) > MOST_DIFFERENCE:
                missed.append(f"{app}'s two pictures differ by {difference:.2f} on average")
    print_table(["app", "run", "predicted peak", "measured resident", "wall s", "CPU s"], lines)
    finish(missed)


if __name__ == "__main__":
    main()
