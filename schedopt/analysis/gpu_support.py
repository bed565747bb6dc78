"""Says what a GPU target can run."""

from collections.abc import Callable, Iterable

from schedopt.analysis.terms import Term
from schedopt.errors import ScheduleError
from schedopt.ir.case import Case
from schedopt.ir.expr import Expr, Type
from schedopt.ir.gpu import gpu_api, limits_of
from schedopt.ir.graph import Func
from schedopt.ir.trace import Trace

_WIDE_AND_NARROW = ("int8", "int16", "int64", "float16", "float64")
# These are the target features that each type needs in a kernel. None means that the API cannot have the type.
_FEATURES: dict[str | None, dict[str, str | None]] = {
    "opencl": {"float64": "cl_doubles", "float16": "cl_half"},
    "metal": {"int64": None, "float64": None},
    "vulkan": {name: f"vk_{name}" for name in _WIDE_AND_NARROW},
    "webgpu": {"int64": None, "float16": None, "float64": None},
    "d3d12compute": {"int64": None, "float64": None},
}
_HOST_CALLS = ("require",)


def why_on_host(func: Func, nodes: Iterable[Expr | Term], target: str) -> str:
    """Returns the reason why a Func cannot run in a kernel, or "" if it can. `nodes` come from all its stages."""
    if func.is_memoized or func.is_async or func.is_traced:
        return "it is memoized, async or traced, which only the host can do"
    features, api = _FEATURES.get(gpu_api(target), {}), gpu_api(target)
    for node in nodes:
        if node.op == "effect" or (node.op == "call" and node.name in _HOST_CALLS):
            return f"it calls {node.name}, which only the host can do"
        name = str(node.type).removeprefix("u")
        name = "int8" if name == "bool" and node.op in ("func", "image") else name
        if name in features and features[name] not in target.split("-"):
            way_out = f" without the target feature {features[name]}" if features[name] else ""
            return f"{api} kernels have no {name}{way_out}"
    return ""


def check_limits(trace: Callable[[Case], Trace], cases: Iterable[Case], target: str) -> None:
    """Raises a ScheduleError if, in any of the cases, a kernel asks for more than the target allows."""
    for use in (trace(case).gpu for case in cases if gpu_api(target)):
        for kernel in use.kernels if use else ():
            if not kernel.fits(limits := limits_of(target)):
                raise ScheduleError(
                    f"a block of {kernel.func} takes {kernel.threads} threads, as {kernel.block}, and "
                    f"{kernel.shared_bytes:,} bytes of shared memory, on a grid of {kernel.grid}; the target allows "
                    f"{limits.threads}, as {limits.block}, and {limits.shared_bytes:,}, on a grid of {limits.grid}"
                )


def has_atomics(element: Type, target: str) -> bool:
    return element.bits == 32 and gpu_api(target) in ("cuda", "opencl")


def shares_several_types(target: str) -> bool:
    """Returns whether one kernel may keep elements of several types in shared memory.

    On Vulkan each type has an array of its own, and Halide's runtime can size only one array for a kernel.
    """
    return gpu_api(target) != "vulkan"
