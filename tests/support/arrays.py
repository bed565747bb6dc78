"""Makes and copies arrays in files."""

import numpy as np
import zarr

from schedopt import create_array, open_array


def noise(shape, dtype):
    values = np.random.default_rng(0).random(shape)
    kind = np.dtype(dtype).kind
    return values > 0.5 if kind == "b" else (values * (np.iinfo(dtype).max if kind in "iu" else 1)).astype(dtype)


def copy(source, result, dtype=None):
    with open_array(source) as old, create_array(result, dtype=dtype, like=old) as new:
        new[...] = old[...]


def everything_in(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def ome_zarr(path, version):
    """Saves two levels of an image whose axes are c, z, y and x. Returns the larger, and the image's attributes."""
    volume = noise((2, 6, 20, 24), "u2")
    axes = [
        {"name": "c", "type": "channel"},
        *({"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"),
    ]
    scales = [[{"type": "scale", "scale": [1, 2, step, step]}] for step in (0.5, 1)]
    levels = [{"path": str(at), "coordinateTransformations": scale} for at, scale in enumerate(scales)]
    about = {
        "multiscales": [{"axes": axes, "datasets": levels}],
        "omero": {"channels": [{"label": "a"}, {"label": "b"}]},
    }
    attributes = about if version == 2 else {"ome": {"version": "0.5", **about}}
    group = zarr.create_group(path, zarr_format=version, attributes=attributes)
    group.create_array("0", data=volume, chunks=(1, 4, 8, 8))
    group.create_array("1", data=volume[..., ::2, ::2])
    return volume, about
