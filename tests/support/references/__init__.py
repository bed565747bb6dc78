"""What each built-in pipeline should give, from NumPy and SciPy alone. Arrays have Halide's axes reversed."""

import numpy as np

from . import gradients, multiscale, networks, reductions, stencils

_REFERENCES = {
    **stencils.REFERENCES,
    **multiscale.REFERENCES,
    **reductions.REFERENCES,
    **gradients.REFERENCES,
    **networks.REFERENCES,
}

# These compute in floats and round at the end, so a value beside a half may go either way.
_ROUNDED = {
    "exposure_fusion",
    "unsharp",
    "bilateral_grid",
    "local_laplacian",
    "interpolate",
    "nl_means",
    "recursive_blur",
    "fir_filter",
}
# Float results may differ by this share of the largest value, plus the rounding of what they are differences of.
_FLOAT_SHARE = 1e-4
_FLOAT_FLOOR = {"harris": 1e-10}

# Fewer levels and steps leave the same loop nests, and compile much sooner.
SHALLOW = {
    "exposure_fusion": {"levels": 3},
    "local_laplacian": {"levels": 4},
    "interpolate": {"levels": 4},
    "deconvolution": {"steps": 2},
    "stencil_chain": {"stages": 4},
    "skip_chain": {"skips": 2},
}


def reference(name, inputs, **options):
    """The outputs for `inputs`. `options` holds Params and build options, less those that the inputs show."""
    return _REFERENCES[name](inputs, **options)


def assert_close(name, outputs, expected):
    for index, (output, wanted) in enumerate(zip(outputs, expected, strict=True)):
        found, label = np.asarray(output), f"output {index} of {name}"
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype), label
        if wanted.dtype.kind == "f":
            tolerance = _FLOAT_SHARE * np.abs(wanted).max() + _FLOAT_FLOOR.get(name, 1e-6)
        else:
            tolerance = int(name in _ROUNDED)
        gaps = np.abs(found.astype(float) - wanted)
        assert gaps.max() <= tolerance, f"{label} is off by up to {gaps.max()}"
        if name in _ROUNDED:
            assert np.count_nonzero(gaps) <= 3 + gaps.size / 20, f"{label} differs too often to be rounding"
