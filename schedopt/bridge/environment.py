"""The installed Halide: its version, targets, threads and errors."""

import contextlib
import importlib.metadata
import io
import os
import re
import threading
import warnings
from collections.abc import Iterator
from functools import cache

import halide as hl

from schedopt.errors import PipelineError, SchedoptError, SchedoptWarning, UsageError

_SUPPORTED_MAJOR = "21"
_NARROWEST_VECTOR_BYTES = 16  # A target with no vectors is planned, and aligned, as if it had these.
MAX_THREADS = 256  # the size of Halide's thread pool
CROSS_THREADS = 8  # assumed for another kind of machine, so that a build does not depend on where it runs


@cache
def halide_version() -> str:
    return importlib.metadata.version("halide")


@cache
def check_version() -> None:
    """Raises SchedoptError if the installed Halide is not one that schedopt can read."""
    version = importlib.metadata.version("halide")
    if version.partition(".")[0] != _SUPPORTED_MAJOR:
        raise SchedoptError(
            f"Halide {version} is installed, and schedopt supports only Halide {_SUPPORTED_MAJOR}; "
            "run: pip install 'halide>=21,<22'"
        )


def target_name(target: object) -> str:
    """Returns the full name of a Target or its string. None stands for the JIT target."""
    if target is None:
        target = hl.get_jit_target_from_environment()
    if isinstance(target, hl.Target):
        return str(target.without_feature(hl.TargetFeature.JIT).to_string())
    if isinstance(target, str) and "," in target:
        raise UsageError(f"{target!r} names several targets, which only `schedopt emit` takes; name one of them")
    if (
        not isinstance(target, str)
        or not re.fullmatch(r"[\w-]+", target)
        or not hl.Target.validate_target_string(target)
    ):
        raise UsageError(f"{target!r} is not a Halide target; try host, host-opencl or arm-64-linux")
    return target_name(hl.Target(target))


@cache
def vector_bytes(target: str) -> int:
    """Returns the width of the target's widest vector, to which Halide takes all that it allocates to be aligned."""
    parsed = hl.Target(target)
    with halide_errors(f"Halide has no vectors for {target}"):
        widths = [parsed.natural_vector_size(kind) * kind.bytes() for kind in (hl.UInt(8), hl.Float(32))]
    if parsed.has_feature(hl.TargetFeature.AVX10_1):  # Only the code generator knows that this follows vector_bits.
        widths += [int(bits) // 8 for bits in re.findall(r"vector_bits_(\d+)", target)]
    return int(max(_NARROWEST_VECTOR_BYTES, *widths))


def with_large_buffers(target: str) -> str:
    return str(hl.Target(target).with_feature(hl.TargetFeature.LargeBuffers).to_string())


def is_gpu(target: str) -> bool:
    return bool(hl.Target(target).has_gpu_feature())


def default_threads() -> int:
    """Returns the number of threads that Halide's runtime would start on this machine."""
    setting = os.environ.get("HL_NUM_THREADS", "").strip()
    return min(MAX_THREADS, (int(setting) if setting.isdecimal() else 0) or os.cpu_count() or 1)


def is_cross(target: str) -> bool:
    """Returns whether `target` is another kind of machine than this one."""
    wanted, host = hl.Target(target), hl.get_host_target()
    return (wanted.arch, wanted.bits, wanted.os) != (host.arch, host.bits, host.os)


def threads_for(target: object, threads: int | None) -> int | None:
    """Returns `threads`. For another kind of machine, None becomes CROSS_THREADS, with a warning."""
    if threads is not None or not is_cross(name := target_name(target)):
        return threads
    warnings.warn(
        f"assuming {CROSS_THREADS} threads on {name}; each holds buffers of its own, so give the device's count "
        "as threads (--threads)",
        SchedoptWarning,
        stacklevel=2,
    )
    return CROSS_THREADS


@contextlib.contextmanager
def halide_errors(what: str, error: type[SchedoptError] = PipelineError) -> Iterator[None]:
    """Turns Halide's errors into ours. Its warnings, which it prints, come again when the user compiles."""
    is_alone = threading.active_count() == 1  # All threads share stdout, so redirecting it would lose their prints.
    try:
        with contextlib.redirect_stdout(io.StringIO()) if is_alone else contextlib.nullcontext():
            yield
    except hl.HalideError as cause:
        raise error(f"{what}: {re.sub(r'^Error: *', '', str(cause).strip())}") from None
