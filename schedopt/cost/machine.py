"""What the cost model knows about the processor that a target names."""

from dataclasses import dataclass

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
        features, gpu = target.split("-"), gpu_api(target)
        if features[0] == "x86":
            registers = 16 if "64" in features else 8
            if any(feature.startswith("avx512") for feature in features):
                masked = 1 if any(name.startswith("avx512_") and name != "avx512_knl" for name in features) else 4
                return cls(threads, 64, 2 * registers, True, masked, l2_bytes=1024 * KIB, gpu=gpu)
            if "avx" in features or "avx2" in features:
                return cls(threads, 32, registers, "fma" in features or "avx2" in features, 4, gpu=gpu)
            return cls(threads, 16, registers, l2_bytes=256 * KIB, gpu=gpu)
        if features[0] == "hexagon":
            return cls(threads, 128, 32, l1_bytes=16 * KIB, l3_bytes=1024 * KIB, cache_line_bytes=128)
        declared = [int(name.rpartition("_")[2]) // 8 for name in features if name.startswith("vector_bits_")]
        registers = 32 if "64" in features or features[0] == "riscv" else 16
        has_fma = features[0] != "wasm"
        return cls(threads, max([16, *declared]), registers, has_fma, l3_bytes=4096 * KIB, gpu=gpu)

    def vectors(self, lanes: int, element_bytes: int) -> int:
        """Returns how many native vectors hold that many elements."""
        return -(-lanes * element_bytes // self.vector_bytes)
