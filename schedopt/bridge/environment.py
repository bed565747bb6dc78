"""The installed Halide: its version, targets, threads and errors."""

import contextlib
import importlib.metadata
import io
import os
import re
from collections.abc import Iterator
from functools import cache

import halide as hl

from schedopt.errors import PipelineError, SchedoptError, UsageError

_SUPPORTED_MAJOR = "21"
MAX_THREADS = 256  # the size of Halide's thread pool


def check_version() -> None:
    version = importlib.metadata.version("halide")
    if version.partition(".")[0] != _SUPPORTED_MAJOR:
        raise SchedoptError(
            f"Halide {version} is installed, and schedopt supports only Halide {_SUPPORTED_MAJOR}; "
            "run: pip install 'halide>=21,<22'"
        )


def target_name(target: object) -> str:
    if target is None:
        target = hl.get_jit_target_from_environment()
    if isinstance(target, hl.Target):
        return str(target.without_feature(hl.TargetFeature.JIT).to_string())
    if not isinstance(target, str) or not hl.Target.validate_target_string(target):
        raise UsageError(f"{target!r} is not a Halide target; try host, host-opencl or arm-64-linux")
    return target_name(hl.Target(target))


@cache
def vector_bytes(target: str) -> int:
    return int(hl.Target(target).natural_vector_size(hl.Float(32))) * 4


def is_gpu(target: str) -> bool:
    return bool(hl.Target(target).has_gpu_feature())


def default_threads() -> int:
    """As Halide's runtime chooses."""
    setting = os.environ.get("HL_NUM_THREADS", "").strip()
    return min(MAX_THREADS, (int(setting) if setting.isdigit() else 0) or os.cpu_count() or 1)


@contextlib.contextmanager
def halide_errors(what: str, error: type[SchedoptError] = PipelineError) -> Iterator[None]:
    """Turns Halide's errors into ours. Its warnings, which it prints, come again when the user compiles."""
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            yield
    except hl.HalideError as cause:
        raise error(f"{what}: {re.sub(r'^Error: *', '', str(cause).strip())}") from None
