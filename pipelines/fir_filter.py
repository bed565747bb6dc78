"""Filters 16-bit audio by a long finite impulse response, whose length is that of the input `taps`.

The size is (samples, channels). The signal is silent before its first sample.
"""

import halide as hl
import numpy as np

from .example import Arrays, Built, Draft, Example, Size
from .handles import Handles
from .idioms import GUARD, compute_at, in_registers, task, xi
from .pixels import x, y
from .samples import grey, random_weights

SIZE = (480_000, 2)
TAPS = 512


def build(size: Size = SIZE, scheduled: bool = True) -> Built:
    draft = Draft()
    audio, taps = draft.input("input", hl.Int(16), size), draft.input("taps", hl.Float(32), (TAPS,))
    signal = draft.stage("signal")
    signal[x, y] = hl.f32(hl.BoundaryConditions.constant_exterior(audio, 0)[x, y])

    delay = hl.RDom([(0, taps.width())], "delay").x
    response, filtered = draft.stage("response"), draft.stage("filtered")
    response[x, y] = 0.0
    response[x, y] += taps[delay] * signal[x - delay, y]
    filtered[x, y] = hl.i16_sat(hl.round(response[x, y]))
    return draft.finish({filtered: size}, scheduled)


def make_inputs(photo: np.ndarray) -> Arrays:
    """Plays each row of the photograph as a channel, in a room whose echo dies away."""
    echo = random_weights((TAPS,), 64, seed=0) * np.exp(np.linspace(0, -4, TAPS, dtype=np.float32))
    return {"input": (grey(photo) * 8000 - 4000).astype(np.int16), "taps": echo}


def expert_schedule(funcs: Handles) -> None:
    """A run of accumulators takes taps that are one vector apart together, so that they share their loads."""
    filtered, response, lanes = funcs["filtered"], funcs["response"], funcs.lanes()
    run = 8 * lanes
    filtered.split(x, task, x, 64 * run, GUARD).split(x, x, xi, run, GUARD).vectorize(xi, 2 * lanes).unroll(xi)
    filtered.fuse(task, y, task).parallel(task)
    response.compute_at(filtered, x).bound_storage(x, run)
    block, apart, offset = hl.RVar("block"), hl.RVar("apart"), hl.RVar("offset")
    response.update().split(response.rvars()[0], block, apart, 2 * lanes).split(apart, apart, offset, lanes)
    in_registers(response, x, y, lanes, 8, 1, [apart, offset, block]).unroll(apart)
    compute_at([funcs["signal"]], filtered, task, lanes)


EXAMPLE = Example(
    "fir_filter",
    "A 512-tap filter on ten seconds of stereo audio",
    build,
    make_inputs,
    default_size=SIZE,
    expert_schedule=expert_schedule,
)
