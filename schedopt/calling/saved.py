"""Makes a Function from a saved library."""

import os
import platform
import sys
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from schedopt.calling.code import Code
from schedopt.calling.function import Function
from schedopt.calling.library import Library, unpacked
from schedopt.calling.signature import Signature
from schedopt.calling.variants import Situation, Variant
from schedopt.errors import MemoryLimitError, RunError, UsageError
from schedopt.ir.case import Box

_MACHINES = {"x86_64": "x86-64", "amd64": "x86-64", "aarch64": "arm-64", "arm64": "arm-64", "riscv64": "riscv-64"}
_SYSTEMS = {"darwin": "osx", "win32": "windows"}
_KEPT_LIBRARIES = 32


def load(path: str | os.PathLike[str]) -> Function:
    """Returns the function that `save` or `schedopt emit` wrote to a library. This needs NumPy, but not Halide.

    A library is machine code, so load only one that you would run. Raises RunError if this processor cannot run it.
    """
    try:
        data = Path(path).expanduser().read_bytes()
    except (OSError, TypeError, ValueError, RuntimeError) as error:
        raise UsageError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    source = _saved(data, str(path))
    return Function(source, source.manifest["axes"], source.manifest["defaults"], source.manifest["has_limit"])


class SavedSource:
    """The variants that a library holds. It can plan no others."""

    def __init__(self, data: bytes, name: str) -> None:
        self._data, self._name = data, name
        self._code, self.manifest = unpacked(data, name)
        self.signature = Signature.of_data(self.manifest["signature"])
        self.has_own_schedule = any(item["is_bare"] for item in self.manifest["variants"].values())
        least = self.manifest["targets"][-1]
        machine = platform.machine().lower()
        here = f"{_MACHINES.get(machine, machine)}-{_SYSTEMS.get(sys.platform, sys.platform)}"
        way_out = "save it again with a target that this machine has, or with several"
        if least.split("-")[:3] != here.split("-"):
            raise RunError(f"{name} is for {least}, and this machine is {here}; {way_out}")
        try:
            library = Library(self._code, self.manifest["threads"])
        except OSError as error:
            raise RunError(f"the system cannot load {name}: {error}") from None
        if not library.runs_here(self.manifest["features"]):
            raise RunError(f"{name} needs {least}, and this processor lacks some of those features; {way_out}")
        outputs = sum(len(output.types) for output in self.signature.outputs)
        self._variants = [
            (Variant.of_data(item), library.code(symbol, outputs, uses_device=self.manifest["uses_device"]))
            for symbol, item in self.manifest["variants"].items()
        ]

    def any_code(self, situation: Situation) -> Code | None:
        return next((code for variant, code in self._variants if variant.accepts(situation)), None)

    def required(self, situation: Situation) -> Mapping[str, Box]:
        return {}

    def variant_for(self, situation: Situation) -> tuple[Variant, Code]:
        able = [(variant, code) for variant, code in self._variants if variant.accepts(situation)]
        if self.manifest["has_limit"]:
            able = [(variant, code) for variant, code in able if variant.cover_of(situation)]
        if not able:
            raise MemoryLimitError(
                f"{self._name} is not known to keep its memory limit with these sizes and Params; "
                "call the function with them, or with the largest that it will meet, before you save it"
            )
        return max(able, key=lambda pair: pair[0].merit(situation))

    def streaming(self, situation: Situation, orders: Any, error: MemoryLimitError) -> Any:
        raise error

    def library(self, name: str, target: str | None) -> tuple[bytes, dict[str, Any]]:
        if target is not None:
            raise UsageError(f"{self._name} holds only machine code, so its target cannot change; compile it again")
        return self._code, self.manifest

    def __reduce__(self) -> tuple[Any, ...]:
        return _saved, (self._data, self._name)


@lru_cache(_KEPT_LIBRARIES)
def _saved(data: bytes, name: str) -> SavedSource:
    """A worker may get the same function with each task, and should load it once."""
    return SavedSource(data, name)
