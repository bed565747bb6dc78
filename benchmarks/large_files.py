"""Resident memory of `schedopt run` on large files, and on a tenth of each. Exits with 1 if a target is missed.

python -m benchmarks.large_files [--gibibytes 4]

It needs three times that much room in TMPDIR.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
import zarr

from benchmarks.tables import finish, print_table, progress

LIMIT, MOST_RESIDENT = "64MiB", 250 << 20
MOST_GROWTH = 1.02  # This allows for the allocator, and for the index of a TIFF's strips or tiles.
SIDE, TILE = 2048, 256
NOISE = np.random.default_rng(0).integers(0, 16, (SIDE, SIDE), np.uint16)
PIPELINES = """
import halide as hl
x, y, z = hl.vars("x y z")
plane, volume = hl.ImageParam(hl.UInt(16), 2, "plane"), hl.ImageParam(hl.UInt(16), 3, "volume")
flat, deep = hl.funcs("flat deep")
a, b = (hl.BoundaryConditions.repeat_edge(image) for image in (plane, volume))
flat[x, y] = a[x - 1, y] + a[x + 1, y] + a[x, y - 1] + a[x, y + 1]
deep[x, y, z] = b[x - 1, y, z] + b[x + 1, y, z] + b[x, y - 1, z] + b[x, y + 1, z] + b[x, y, z - 1] + b[x, y, z + 1]
"""


def make_stack(path: Path, pixels: int) -> None:
    pages = max(3, round(pixels / SIDE**2))
    planes = (NOISE + np.uint16(page) for page in range(pages))
    options: dict[str, Any] = {
        "photometric": "minisblack",
        "bigtiff": True,
        "compression": "zlib",
        "compressionargs": {"level": 1},
    }
    tifffile.imwrite(path, planes, shape=(pages, SIDE, SIDE), dtype=np.uint16, **options)


def make_map(path: Path, pixels: int) -> None:
    count = round(math.sqrt(pixels) / TILE)
    tiles = (NOISE[:TILE, :TILE] + np.uint16(number % 1000) for number in range(count**2))
    place = [(33550, "d", 3, (10, 10, 0), True), (33922, "d", 6, (0, 0, 0, 5e5, 4e6, 0), True)]
    options: dict[str, Any] = {
        "tile": (TILE, TILE),
        "bigtiff": True,
        "compression": "zstd",
        "extratags": place,
        "metadata": None,
    }
    tifffile.imwrite(path, tiles, shape=(count * TILE,) * 2, dtype=np.uint16, **options)


def make_volume(path: Path, pixels: int) -> None:
    side = 64 * max(1, round(pixels ** (1 / 3) / 64))
    depth = round(pixels / side**2)
    axes = [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [2, 0.5, 0.5]}]}
    about = {"version": "0.5", "multiscales": [{"axes": axes, "datasets": [level]}]}
    group = zarr.create_group(path, attributes={"ome": about})
    array = group.create_array(
        "0", shape=(depth, side, side), dtype="u2", chunks=(64, 64, 64), dimension_names=[*"zyx"]
    )
    for top in range(0, depth, 64):
        array[top : top + 64] = NOISE[:side, :side] + np.arange(top, min(depth, top + 64), dtype="u2")[:, None, None]


CASES: dict[str, tuple[Callable[[Path, int], None], str, str]] = {
    "TIFF stack": (make_stack, ".tif", "flat"),
    "tiled GeoTIFF": (make_map, ".tif", "flat"),
    "OME-Zarr volume": (make_volume, ".ome.zarr", "deep"),
}


def last_corner(path: Path) -> np.ndarray:
    """Reads the end of a file by the format's own library."""
    if path.is_dir():
        return np.asarray(zarr.open_array(path / "0")[-9:, -9:, -9:])
    with tifffile.TiffFile(path) as file:
        page = file.pages[-1].aspage()
        if not page.is_tiled:
            return page.asarray()[-9:, -9:]
        file.filehandle.seek(page.dataoffsets[-1])
        tile = page.decode(file.filehandle.read(page.databytecounts[-1]), len(page.dataoffsets) - 1)[0]
        return np.asarray(tile)[0, -9:, -9:, 0]


def is_right(source: Path, result: Path) -> bool:
    padded = np.pad(corner := last_corner(source), (0, 1), "edge")
    inner = (slice(1, -1),) * corner.ndim
    expected = sum(np.roll(padded, shift, axis)[inner] for axis in range(corner.ndim) for shift in (-1, 1))
    return np.array_equal(last_corner(result)[(slice(1, None),) * corner.ndim], expected)


def resident(name: str, size: float) -> int:
    make, ending, func = CASES[name]
    progress(f"{name}, {size / 2**30:.2f} GiB")
    with tempfile.TemporaryDirectory() as folder:
        source, result, script = (Path(folder, file) for file in (f"in{ending}", f"out{ending}", "pipelines.py"))
        script.write_text(PIPELINES, encoding="utf-8")
        make(source, int(size) // 2)
        words = ["run", f"{script}:{func}", "--input", source, "-o", result, "--memory-limit", LIMIT, "--json"]
        done = subprocess.run([sys.executable, "-m", "schedopt", *map(str, words)], stdout=subprocess.PIPE, check=True)
        if not is_right(source, result):
            sys.exit(f"The result for the {name} is wrong")
    return int(json.loads(done.stdout)["resident_bytes"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gibibytes", type=float, default=4)
    size, rows, missed = parser.parse_args().gibibytes * 2**30, [], []
    for name in CASES:
        tenth, whole = resident(name, size / 10), resident(name, size)
        rows.append([name, *(f"{count / 2**20:.0f} MiB" for count in (tenth, whole))])
        missed += [f"the {name} takes {whole >> 20} MiB"] * (whole >= MOST_RESIDENT)
        missed += [f"the {name} takes {whole / tenth:.2f} times what its tenth does"] * (whole > MOST_GROWTH * tenth)
    print_table(["file", f"resident at {size / 10 / 2**30:g} GiB", f"resident at {size / 2**30:g} GiB"], rows)
    finish(missed)


if __name__ == "__main__":
    main()
