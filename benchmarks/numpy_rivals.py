"""Runs one worked example in one library, for benchmarks.numpy_functions. It imports only what that library needs."""

import importlib
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Function = Callable[..., Any]
_OURS = {"photo_filter": "enhance", "spot_filter": "find_spots", "tv_gradient": "gradient"}
_BINOMIAL = np.array([1, 4, 6, 4, 1]) / 16


def inputs_of(example: str) -> dict[str, Any]:
    def noise(*shape: int) -> np.ndarray:
        return np.frombuffer(np.random.default_rng(shape[0]).bytes(int(np.prod(shape))), np.uint8).reshape(shape)

    if example == "photo_filter":
        return {
            "photo": noise(1080, 1920, 3),
            "curve": (255 * np.linspace(0, 1, 256) ** 0.8).astype(np.uint8),
            "amount": 1.5,
        }
    if example == "spot_filter":
        return {"volume": noise(64, 512, 512).astype(np.uint16)}
    return {"guess": noise(2048, 2048) / np.float32(255), "noisy": noise(2049, 2048)[1:] / np.float32(255)}


def in_opencv(example: str) -> Function:
    cv2 = importlib.import_module("cv2")

    def enhance(photo: Any, curve: Any, amount: float) -> Any:
        median = cv2.medianBlur(photo, 3)
        return cv2.LUT(cv2.addWeighted(median, 1 + amount, cv2.GaussianBlur(median, (5, 5), 0), -amount, 0), curve)

    return enhance


def in_scipy(example: str) -> Function:
    from scipy import ndimage

    def find_spots(volume: Any) -> Any:
        fine, coarse = (
            ndimage.gaussian_filter(volume, s, output=np.float32, mode="nearest", truncate=2) for s in (1, 2)
        )
        return np.subtract(fine, coarse, out=fine)

    def gradient(guess: Any, noisy: Any) -> Any:
        dx, dy = guess[:-1, 1:] - guess[:-1, :-1], guess[1:, :-1] - guess[:-1, :-1]
        scale = 0.125 / np.sqrt(dx * dx + dy * dy + 1e-4)
        dx *= scale
        dy *= scale
        slope = guess - noisy
        slope[:-1, 1:] += dx
        slope[1:, :-1] += dy
        slope[:-1, :-1] -= dx + dy
        return slope

    return find_spots if example == "spot_filter" else gradient


def in_jax(example: str) -> Function:
    jax, jnp = importlib.import_module("jax"), importlib.import_module("jax.numpy")

    def shifts(array: Any, axis: int, reach: int) -> list[Any]:
        padded = jnp.pad(array, [(reach * (at == axis),) * 2 for at in range(array.ndim)], "edge")
        return [jax.lax.slice_in_dim(padded, at, at + array.shape[axis], axis=axis) for at in range(2 * reach + 1)]

    def smoothed(array: Any, weights: np.ndarray) -> Any:
        for axis in range(2 if example == "photo_filter" else 3):
            array = sum(
                part * float(w) for part, w in zip(shifts(array, axis, len(weights) // 2), weights, strict=True)
            )
        return array

    def ordered(a: Any, b: Any, c: Any) -> tuple[Any, Any, Any]:
        low, high = jnp.minimum(a, b), jnp.maximum(a, b)
        return jnp.minimum(low, c), jnp.maximum(low, jnp.minimum(high, c)), jnp.maximum(high, c)

    def enhance(photo: Any, curve: Any, amount: float) -> Any:
        parts = ordered(*shifts(photo, 0, 1))
        median = ordered(*(ordered(*shifts(part, 1, 1))[2 - at] for at, part in enumerate(parts)))[1].astype(
            jnp.float32
        )
        sharp = median * (1 + amount) - jnp.floor(smoothed(median, _BINOMIAL) + 0.5) * amount
        return curve[jnp.clip(jnp.round(sharp), 0, 255).astype(jnp.int32)]

    def find_spots(volume: Any) -> Any:
        kernels = [np.exp(-0.5 * (np.arange(-2 * sigma, 2 * sigma + 1) / sigma) ** 2) for sigma in (1, 2)]
        fine, coarse = (smoothed(volume.astype(jnp.float32), kernel / kernel.sum()) for kernel in kernels)
        return fine - coarse

    def loss(guess: Any, noisy: Any) -> Any:
        dx, dy = guess[:-1, 1:] - guess[:-1, :-1], guess[1:, :-1] - guess[:-1, :-1]
        return jnp.sqrt(dx * dx + dy * dy + 1e-4).sum() / 8 + ((guess - noisy) ** 2).sum() / 2

    functions = {"photo_filter": enhance, "spot_filter": find_spots}
    compiled = jax.jit(functions.get(example, lambda guess, noisy: jax.grad(loss)(guess, noisy)))
    return lambda **inputs: np.asarray(compiled(**inputs))


def function_of(example: str, library: str) -> Function:
    if library in ("schedopt", "saving"):
        return getattr(importlib.import_module(example), _OURS[example])
    if library == "loaded":
        return importlib.import_module("schedopt").load("saved.so")
    others = {"opencv": in_opencv, "scipy": in_scipy, "jax": in_jax}
    return others[library](example) if library in others else lambda **_: None


def best_seconds(call: Callable[[], object], seconds: float) -> float:
    times, end = [], time.perf_counter() + seconds
    while (started := time.perf_counter()) < end:
        call()
        times.append(time.perf_counter() - started)
    return min(times, default=0)


def main() -> None:
    example, library, seconds = sys.argv[1], sys.argv[2], float(sys.argv[3])
    started = time.time()
    inputs = inputs_of(example)
    found = {"making_inputs": time.time() - started}
    function: Any = function_of(example, library)
    result = function(**inputs)
    found["first_result"] = time.time()
    if seconds:
        np.save(f"{library}.npy", result[(slice(4, -4),) * 2])
        del result
        found["seconds"] = best_seconds(lambda: function(**inputs), seconds)
        found["resident"] = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) << 10
    if library == "saving":
        function.save("saved.so")
        tiny = {**inputs, "photo": inputs["photo"][:4, :4].copy()}
        found["tiny_microseconds"] = best_seconds(lambda: [function(**tiny) for _ in range(1000)], 1) * 1e3
    print(json.dumps(found))


if __name__ == "__main__":
    main()
