"""What the cost model knows about the processor that a target names."""

from dataclasses import dataclass

from schedopt.bridge.environment import vector_bytes
from schedopt.ir.gpu import gpu_api

KIB = 1 << 10


@dataclass(frozen=True)
class Machine:
    """A typical processor of a target. Nothing is probed, so a plan is the same wherever it is made."""

    threads: int
    vector_bytes: int = 16
    vector_registers: int = 16
    has_fma: bool = False
    narrowest_masked_bytes: int = 16  # Predicated loads and stores of narrower elements go lane by lane.
    l1_bytes: int = 32 * KIB
    l2_bytes: int = 512 * KIB
    l3_bytes: int = 16384 * KIB
    cache_line_bytes: int = 64
    gpu: str | None = None

    @classmethod
    def of(cls, target: str, threads: int) -> "Machine":
        """Reads a full target string, such as x86-64-linux-avx2."""
        features, gpu, width = target.split("-"), gpu_api(target), vector_bytes(target)
        is_64_bit = "64" in features
        if features[0] == "x86":
            registers = (32 if width == 64 else 16) if is_64_bit else 8
            if width == 64:
                has_byte_masks = any(name.startswith(("avx512_", "avx10")) for name in set(features) - {"avx512_knl"})
                return cls(threads, width, registers, True, 1 if has_byte_masks else 4, l2_bytes=1024 * KIB, gpu=gpu)
            if width == 32:
                return cls(threads, width, registers, not {"fma", "avx2", "avx10_1"}.isdisjoint(features), 4, gpu=gpu)
            return cls(threads, width, registers, l2_bytes=256 * KIB, gpu=gpu)
        if features[0] == "hexagon":
            return cls(threads, width, 32, l1_bytes=16 * KIB, l3_bytes=1024 * KIB, cache_line_bytes=128)
        registers = 32 if is_64_bit or features[0] == "riscv" else 16
        return cls(threads, width, registers, features[0] != "wasm", l3_bytes=4096 * KIB, gpu=gpu)

    def vectors(self, lanes: int, element_bytes: int) -> int:
        """Returns how many native vectors hold that many elements."""
        return -(-lanes * element_bytes // self.vector_bytes)
