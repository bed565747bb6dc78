"""Opens .npy files and Zarr arrays, and makes new ones that appear whole or not at all."""

import contextlib
import io
import json
import math
import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from schedopt.errors import SchedoptError, UsageError
from schedopt.files import check_destination, replacing, user_path
from schedopt.streaming.storage import reserve

_CHUNK_BYTES = 1 << 20


def is_npy(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def is_zarr(path: Path) -> bool:
    """Returns whether the path names a Zarr array. One inside a group has no suffix of its own."""
    inside = not path.suffix and any(part.lower().endswith(".zarr") for part in path.parts)
    return path.suffix.lower() == ".zarr" or inside or _holds_zarr_array(user_path(path))


def open_array(path: Path) -> Any:
    place = user_path(path)
    if not place.exists():
        raise UsageError(f"Cannot read {path}: No such file or directory.")
    try:
        if is_npy(path):
            return np.lib.format.open_memmap(place, "r")
        import zarr

        found = zarr.open(place, mode="r")
    except (OSError, ValueError, KeyError, TypeError, EOFError) as error:
        kind = "a whole .npy file of numbers" if is_npy(path) else "a Zarr array"
        raise UsageError(f"Cannot read {path}: it is not {kind} ({error}).") from error
    if isinstance(found, zarr.Group):
        names = ", ".join(str(path / name) for name in sorted(found.keys())[:8]) or "it has none"
        raise UsageError(f"Cannot read {path}: it is a Zarr group. Name one of its arrays: {names}.")
    return found


def check_array_destination(path: Path) -> None:
    place = user_path(path)
    if is_npy(path) or not place.parent.is_dir():
        check_destination(path)
    elif place.exists() and not _holds_zarr_array(place) and (not place.is_dir() or any(place.iterdir())):
        raise UsageError(f"Cannot write {path}: it exists and is not a Zarr array. Remove it, or choose another name.")


@contextlib.contextmanager
def new_npy(path: Path, shape: Sequence[int], dtype: np.dtype) -> Iterator[np.ndarray]:
    """Yields a new mapped array. Its header is written last, so what a killed process leaves cannot be loaded."""
    header = io.BytesIO()
    described = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": tuple(shape)}
    np.lib.format.write_array_header_1_0(header, described)
    with replacing(path) as temporary, temporary.open("r+b") as file:
        reserve(file.fileno(), header.tell() + math.prod(shape) * dtype.itemsize)
        mapped = np.memmap(file, dtype, "r+", header.tell(), math.prod(shape))
        yield mapped.reshape(shape)
        mapped.flush()
        file.seek(0)
        file.write(header.getvalue())


@contextlib.contextmanager
def new_zarr(path: Path, shape: Sequence[int], dtype: np.dtype, chunks: Sequence[int]) -> Iterator[Any]:
    """The array is made in a hidden folder, which has no metadata until it is whole, and is then moved into place."""
    import zarr

    real = Path(os.path.realpath(user_path(path)))
    partial, old = (real.with_name(f".{secrets.token_hex(8)}.{ending}") for ending in ("partial", "old"))
    try:
        array = zarr.create_array(partial, shape=tuple(shape), dtype=dtype, chunks=tuple(chunks))
        metadata = (partial / "zarr.json").read_bytes()
        (partial / "zarr.json").unlink()
        yield array
        (partial / "zarr.json").write_bytes(metadata)
        try:
            if real.exists():
                real.rename(old)
            partial.rename(real)
        finally:
            if old.exists() and not real.exists():
                old.rename(real)
        shutil.rmtree(old, ignore_errors=True)
    except OSError as error:
        raise SchedoptError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def even_chunks(shape: Sequence[int], itemsize: int, limit: int | None) -> list[int]:
    """Returns chunks that are about as long on every axis, and small beside the memory limit."""
    chunks = [1 << (extent - 1).bit_length() if extent > 4 else extent for extent in shape]
    while math.prod(chunks) * itemsize > max(4096, min(_CHUNK_BYTES, (limit or math.inf) / 32)):
        chunks[chunks.index(max(chunks))] //= 2
    return list(map(min, chunks, shape))


def _holds_zarr_array(folder: Path) -> bool:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        return (folder / ".zarray").is_file() or json.loads((folder / "zarr.json").read_bytes())["node_type"] == "array"
    return False
