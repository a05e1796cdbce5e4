"""Interleaved timing, with medians and their noise."""

from __future__ import annotations

import gc
import itertools
import math
import random
import statistics
from collections.abc import Callable, Mapping, Sequence
from time import perf_counter
from typing import NamedTuple

Call = Callable[[], object]

_MIN_ROUNDS = 5
_MAX_ROUNDS = 200
#: Short calls are repeated until one sample takes this long, far above the clock's step.
_SAMPLE_SECONDS = 200e-6


class Timing(NamedTuple):
    seconds: float
    #: Half the 95% interval of the median, as a fraction of it.
    noise: float
    samples: int

    @classmethod
    def of(cls, samples: Sequence[float]) -> Timing:
        median = statistics.median(samples)
        if len(samples) < 2:
            return cls(median, 0.0, 1)
        low, _, high = statistics.quantiles(samples, method="inclusive")
        # The notch of a box plot.
        return cls(median, 1.58 * (high - low) / math.sqrt(len(samples)) / median, len(samples))


def time_calls(call: Call, wait: Call | None = None, repeats: int = 1) -> float:
    """Seconds per call, with the wait for the device and the release of the result."""
    loop = itertools.repeat(None, repeats)
    start = perf_counter()
    if wait is None:
        for _ in loop:
            call()
    else:
        for _ in loop:
            call()
            wait()
    return (perf_counter() - start) / repeats


def interleave(
    calls: Mapping[str, Call], budget: float, wait: Call | None = None
) -> dict[str, list[float]]:
    """Samples of each call, taken in shuffled rounds for about `budget` seconds."""
    repeats = {name: _repeats_for(call, wait) for name, call in calls.items()}
    samples: dict[str, list[float]] = {name: [] for name in calls}
    order, shuffler = list(calls), random.Random(0)
    deadline = perf_counter() + budget
    gc.disable()
    try:
        for done in range(_MAX_ROUNDS):
            if done >= _MIN_ROUNDS and perf_counter() > deadline:
                break
            shuffler.shuffle(order)
            for name in order:
                samples[name].append(time_calls(calls[name], wait, repeats[name]))
    finally:
        gc.enable()
    return samples


def medians(calls: Mapping[str, Call], budget: float, wait: Call | None) -> dict[str, Timing]:
    return {name: Timing.of(samples) for name, samples in interleave(calls, budget, wait).items()}


def _repeats_for(call: Call, wait: Call | None) -> int:
    repeats = 1
    while time_calls(call, wait, repeats) * repeats < _SAMPLE_SECONDS:
        repeats *= 2
    return repeats
