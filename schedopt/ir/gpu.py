"""What a pipeline does on a GPU beyond its device buffers, and what a target allows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from schedopt.units import format_bytes

Axes = tuple[int, int, int]  # x, y and z
_ANY, _SHORT = 2**31 - 1, 65_535


class Limits(NamedTuple):
    """What one launch of a kernel may ask for."""

    threads: int  # of one block
    shared_bytes: int  # of one block
    grid: Axes = (_ANY, _ANY, _ANY)  # the blocks along each axis
    block: Axes = (_ANY, _ANY, 64)  # the threads along each axis of a block
    least_element_bytes: int = 1  # narrower elements of a kernel's own buffers are widened to this


# What every device of the kind offers without opting in to more.
LIMITS = {
    "cuda": Limits(1024, 48 << 10, grid=(_ANY, _SHORT, _SHORT)),
    "metal": Limits(512, 16 << 10, block=(512, 512, 512)),
    "d3d12compute": Limits(1024, 32 << 10, grid=(_SHORT, _SHORT, _SHORT)),
    "opencl": Limits(256, 32 << 10),
    "webgpu": Limits(256, 16 << 10, grid=(_SHORT, _SHORT, _SHORT), least_element_bytes=4),
    "vulkan": Limits(128, 16 << 10, grid=(_SHORT, _SHORT, _SHORT)),
}
# Halide 21's Vulkan allocator rounds to 32 bytes. On a device that aligns to more, it fails or loses the last bytes.
VULKAN_SETTING = ("HL_VK_ALLOC_CONFIG", "0:32:0:0:256")
_POOL_BLOCKS = 33
_POOL_RUNS = 3


def gpu_api(target: str) -> str | None:
    """The target's GPU API, or None. If it names several, this is the one that Halide uses by default."""
    features = target.split("-")
    return next(
        (api for api in ("metal", "opencl", "cuda", "d3d12compute", "vulkan", "webgpu") if api in features), None
    )


def limits_of(target: str) -> Limits:
    return LIMITS[gpu_api(target) or ""]


@dataclass(frozen=True)
class Kernel:
    func: str  # whose stage it computes
    blocks: int
    threads: int  # of one block
    shared_bytes: int  # of one block
    thread_bytes: int  # the registers or local memory that one thread's buffers take
    barriers: int  # in its code
    shared: Mapping[str, int]  # the bytes that each Func writes to shared memory
    private: tuple[str, ...]  # the Funcs that each thread keeps to itself
    grid: Axes = (1, 1, 1)  # the blocks along each axis
    block: Axes = (1, 1, 1)  # the threads along each axis of a block

    def fits(self, limits: Limits) -> bool:
        along_axes = zip((*self.grid, *self.block), (*limits.grid, *limits.block), strict=True)
        in_all = self.threads <= limits.threads and self.shared_bytes <= limits.shared_bytes
        return in_all and all(asked <= allowed for asked, allowed in along_axes)


class Transfer(NamedTuple):
    name: str
    to: str  # device or host
    bytes: int  # of one copy
    times: int


@dataclass(frozen=True)
class GpuUse:
    kernels: tuple[Kernel, ...]
    transfers: tuple[Transfer, ...]  # inputs start on the host, and outputs stay where they were computed
    mirrors: Mapping[str, int]  # the host copies of intermediate device buffers
    pool_bytes: int  # on CUDA, an estimate of what the allocation pool holds beyond the live peak

    @property
    def shared_bytes(self) -> int:
        return max((kernel.shared_bytes for kernel in self.kernels), default=0)

    @property
    def thread_bytes(self) -> int:
        return max((kernel.thread_bytes for kernel in self.kernels), default=0)

    @property
    def transfer_bytes(self) -> int:
        return sum(transfer.bytes * transfer.times for transfer in self.transfers)

    def __str__(self) -> str:
        if not self.kernels:
            return "no kernel: the schedule runs on the host alone"
        pool = f", about {format_bytes(self.pool_bytes)} more held by CUDA's pool" if self.pool_bytes else ""
        return (
            f"{len(self.kernels)} kernel{'s' * (len(self.kernels) > 1)}, shared {format_bytes(self.shared_bytes)} "
            f"a block, {format_bytes(self.thread_bytes)} a thread, {format_bytes(self.transfer_bytes)} copied{pool}"
        )


def pool_peak(requests: Sequence[tuple[str, int]]) -> int:
    """The most that Halide's CUDA runtime holds over repeated runs. A request of 0 bytes frees the buffer.

    It rounds sizes up, keeps freed blocks, and hands one out again only for at least 7/8 of its size. It then
    takes the block to be no larger than that request.
    """
    live: dict[str, tuple[int, int]] = {}  # the size that the pool lists, and the real one
    idle: list[tuple[int, int]] = []  # the latest first
    most = 0
    for name, size in [*requests] * _POOL_RUNS:
        if name in live:
            idle.insert(0, live.pop(name))
        if wanted := _rounded(size):
            del idle[_POOL_BLOCKS:]
            fitting = [index for index, (listed, _) in enumerate(idle) if listed // 8 * 7 <= wanted <= listed]
            live[name] = (wanted, idle.pop(min(fitting, key=idle.__getitem__))[1] if fitting else wanted)
            most = max(most, sum(real for _, real in (*live.values(), *idle)))
    return most


def _rounded(size: int) -> int:
    """Rounds a size up to four significant bits."""
    unit = 1 << max(0, size.bit_length() - 4)
    return -(-size // unit) * unit
