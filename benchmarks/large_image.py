"""Resident memory of the apps on a 50-megapixel JPEG, with and without a limit. Exits with 1 if a target is missed.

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
from schedopt.units import format_bytes

APPS = Path(__file__).parents[1] / "apps"
SIZE = (8660, 5774)
PIXEL_BYTES = 3 * SIZE[0] * SIZE[1]
LIMIT = 256 << 20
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


def run(app: str, photo: Path, output: Path, *flags: str) -> Run:
    progress(f"{app} {photo.name} {' '.join(flags)}")
    started = time.perf_counter()
    command = [sys.executable, str(APPS / f"{app}.py"), str(photo), "-o", str(output), *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        said = child.stdout.read() if child.stdout else ""
        _, status, usage = os.wait4(child.pid, 0)
    predicted = re.search(r"-> (\S+ \w+)", said)
    if status or not predicted:
        sys.exit(f"{app} failed")
    resident = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Run(predicted[1], resident, time.perf_counter() - started, usage.ru_utime + usage.ru_stime)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("apps", nargs="*", default=["sharpen", "tone_map"])
    apps, missed, lines = parser.parse_args().apps, [], []
    # A child's peak starts from its parent's, so the pixels stay out of this process.
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1) as worker:
        small, large, plain, fitted = (Path(folder, f"{name}.jpg") for name in ("small", "large", "plain", "fitted"))
        list(worker.map(make_photo, (small, large), ((256, 256), SIZE)))
        for app in apps:
            runs = {
                "256x256": (idle := run(app, small, plain)),
                "50 MP, `given`": run(app, large, plain, "--schedule", "given"),
                "50 MP, limit": (limited := run(app, large, fitted, "--memory-limit", str(LIMIT))),
            }
            for name, (predicted, resident, seconds, cpu) in runs.items():
                lines.append([app, name, predicted, f"{resident / 2**20:,.0f} MiB", f"{seconds:.1f}", f"{cpu:.1f}"])
            if (rest := limited.resident - idle.resident - 2 * PIXEL_BYTES) > LIMIT:
                missed.append(f"{app} takes {format_bytes(rest)} beyond its libraries, input and output")
            if (difference := worker.submit(mean_difference, plain, fitted).result()) > MOST_DIFFERENCE:
                missed.append(f"{app}'s two pictures differ by {difference:.2f} on average")
    print_table(["app", "run", "predicted peak", "measured resident", "wall s", "CPU s"], lines)
    finish(missed)


if __name__ == "__main__":
    main()
