"""Device times for traces: CUDA events, placed on the host's clock."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from .runtime import cuda, is_capturing

# CUDA gives intervals as float32 milliseconds, which keep sub-microsecond detail for this long.
_ANCHOR_LIFE_NS = 2_000_000_000
_anchors: dict[int, tuple[Any, int]] = {}


def _anchor(device: int) -> tuple[Any, int]:
    """A recent event, and the host time at which it happened."""
    anchor = _anchors.get(device)
    if anchor is None or time.perf_counter_ns() - anchor[1] > _ANCHOR_LIFE_NS:
        # On a stream of its own, so that this does not wait for the caller's work.
        stream, event = cuda.cupy.cuda.Stream(non_blocking=True), cuda.cupy.cuda.Event()
        stream.record(event).synchronize()
        anchor = _anchors[device] = event, time.perf_counter_ns()
    return anchor


def timed(work: Callable[[], object], device: int) -> Callable[[], tuple[int, int]] | None:
    """Queue `work` on the current stream, and return what will give its start and duration."""
    stream = cuda.current_stream(device)
    if is_capturing(stream.ptr):
        work()
        return None
    anchor, anchor_ns = _anchor(device)
    start, end = cuda.cupy.cuda.Event(), cuda.cupy.cuda.Event()
    stream.record(start)
    work()
    stream.record(end)

    def timing() -> tuple[int, int]:
        end.synchronize()
        elapsed_ms = cuda.cupy.cuda.get_elapsed_time
        return anchor_ns + int(elapsed_ms(anchor, start) * 1e6), int(elapsed_ms(start, end) * 1e6)

    return timing
