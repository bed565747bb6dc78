"""The worked examples of docs/numpy.md beside OpenCV, SciPy and JAX. Exits with 1 if a target is missed.

pip install opencv-python-headless jax
python -m benchmarks.numpy_functions

Each runs in a process of its own, so that its start and its resident memory are its own.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.tables import finish, print_table, progress

ROOT = Path(__file__).parents[1]
EXAMPLES = ("photo_filter", "spot_filter", "tv_gradient")
MOST_START, MOST_LOADED_START, MOST_MICROSECONDS = 4, 2, 50
_STARTS = 9
_MOST_DIFFERENCE = 1e-3  # on average, as a share of the values' spread, away from the edges


def contest(example: str, library: str, seconds: float, folder: Path) -> tuple[float, dict[str, Any]]:
    """Returns the seconds from the start of a process to its first result, and what the process measured."""
    environment = {**os.environ, "SCHEDOPT_CACHE": str(folder), "PYTHONPATH": os.pathsep.join(map(str, (folder, ROOT)))}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    words = [sys.executable, "-m", "benchmarks.numpy_rivals", example, library, str(seconds)]
    started = time.time()
    found = json.loads(subprocess.run(words, cwd=folder, env=environment, check=True, stdout=subprocess.PIPE).stdout)
    return found["first_result"] - started - found["making_inputs"], found


def main() -> None:
    missed, rows, starts = list[str](), [], dict[str, list[float]]()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, code in re.findall(r"```python (\w+\.py)\n(.*?)```", (ROOT / "docs/numpy.md").read_text(), re.DOTALL):
            (folder / file).write_text(code)
        for example in EXAMPLES:
            progress(example)
            cold = contest(example, "schedopt", 0, folder)[0]
            rivals = ("opencv" if example == "photo_filter" else "scipy", "jax")
            found = {library: contest(example, library, 3, folder) for library in ("schedopt", *rivals)}
            ours = found["schedopt"][1]
            for library, (start, each) in found.items():
                first = f"{start:.2f} s" + f" ({cold:.1f} s cold)" * (library == "schedopt")
                rows.append(
                    [example, library, f"{each['seconds'] * 1e3:.1f} ms", f"{each['resident'] >> 20} MiB", first]
                )
                if library == "schedopt":
                    continue
                missed += [
                    f"{example}: {key} against {library}" for key in ("seconds", "resident") if ours[key] >= each[key]
                ]
                mine, theirs = (np.load(folder / f"{who}.npy").astype(np.float32) for who in ("schedopt", library))
                if np.abs(mine - theirs).mean() > _MOST_DIFFERENCE * np.ptp(theirs):
                    missed.append(f"{example} differs from {library}")
        tiny = contest("photo_filter", "saving", 0, folder)[1]["tiny_microseconds"]
        for _ in range(_STARTS):
            for library in ("numpy", "schedopt", "loaded"):
                starts.setdefault(library, []).append(contest("photo_filter", library, 0, folder)[0])
    print_table(["example", "library", "a call", "resident", "first result"], rows)
    base, hit, loaded = (min(times) for times in starts.values())
    print(f"import numpy: {base:.3f} s. To a first result at 1080p: {hit / base:.1f}x that on a cache hit, ", end="")
    print(f"and {loaded / base:.1f}x through load. A call on a tiny array: {tiny:.0f} microseconds.")
    limits = {
        "a cache hit": hit / base / MOST_START,
        "load": loaded / base / MOST_LOADED_START,
        "a tiny call": tiny / MOST_MICROSECONDS,
    }
    finish([*missed, *(f"the time of {what}" for what, share in limits.items() if share > 1)])


if __name__ == "__main__":
    main()
