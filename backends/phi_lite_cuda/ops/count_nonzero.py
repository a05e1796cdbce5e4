"""`count_nonzero`."""

from __future__ import annotations

import math
import struct
from typing import Any

import numpy as np

from ..context import CudaContext
from ..copying import broadcast, copy_into
from ..layout import (
    BITS,
    PACK_BYTES,
    Axes,
    Encoding,
    Shape,
    View,
    broadcast_axes,
    is_packed,
    merged,
    plan,
    size_of,
    view_of,
)
from ..routine import THREADS, Routine, blocks_for, words
from ..runtime import Array
from .bitmask import magnitude_bits
from .registration import kernel

_INT64 = np.dtype("int64")
_ENOUGH_BLOCKS = 4096
_MIN_LOADS = 16  # per thread, before a count is worth sharing among blocks


def _power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()


def _rows(kept: Axes, reduced: Axes, itemsize: int) -> tuple[str, int, int, int, int]:
    """The routine, its lanes, its width, blocks per part, and reduced elements per block load."""
    lanes = PACK_BYTES // itemsize
    if not is_packed(reduced, lanes) or (size_of(kept) > 1 and kept[-1][1] % lanes):
        lanes = 1
    packs = blocks_for(size_of(reduced), lanes)
    width = THREADS if packs >= 4 * THREADS else min(_power_of_two(blocks_for(packs, 4)), 32)
    return "CountRows", lanes, width, blocks_for(size_of(kept) * width), width * lanes


def _columns(kept: Axes, reduced: Axes, itemsize: int) -> tuple[str, int, int, int, int]:
    lanes = min(PACK_BYTES // itemsize, 4)
    if not is_packed(kept, lanes) or reduced[-1][1] % lanes:
        lanes = 1
    packs = blocks_for(size_of(kept), lanes)
    useful_height = min(_power_of_two(blocks_for(size_of(reduced), _MIN_LOADS)), THREADS // 32)
    width = min(_power_of_two(packs), THREADS // useful_height)
    return "CountColumns", lanes, width, blocks_for(packs, width), THREADS // width


class _Plan:
    """Broadcast axes are never walked: kept ones are copied afterwards, reduced ones multiply."""

    def __init__(self, view: View, dtype: np.dtype[Any], axis: Shape) -> None:
        axes = broadcast_axes(view)
        kept = [pair for position, pair in enumerate(axes) if position not in axis]
        reduced = [axes[position] for position in axis]
        self.shape = tuple(size for size, _ in kept)
        self.stored_shape = tuple(size if stride else min(size, 1) for size, stride in kept)
        repeats = math.prod(size for size, stride in reduced if not stride)
        # A count does not depend on the order, so walk the reduced axes as they lie in memory.
        self.offset = sum((size - 1) * step for size, step in reduced if step < 0) * dtype.itemsize
        forward = ((size, abs(stride)) for size, stride in reduced if stride)
        reduced = merged(sorted(forward, key=lambda pair: -pair[1]))
        kept = merged(pair for pair in kept if pair[1])

        by_rows = size_of(kept) == 1 or 0 < reduced[-1][1] < abs(kept[-1][1])
        shape_launch = _rows if by_rows else _columns
        name, lanes, width, blocks, per_load = shape_launch(kept, reduced, dtype.itemsize)
        loads = size_of(reduced) // per_load
        self.parts = max(min(_ENOUGH_BLOCKS // blocks, loads // 8), 1) if loads > _MIN_LOADS else 1
        encoding = Encoding(kept, reduced)
        tail = (
            magnitude_bits(dtype) + words(repeats) + struct.pack("2I", self.parts, blocks % 2**32)
        )
        tail += words(width.bit_length() - 1) + encoding.layouts(kept, reduced)
        instance = f"{name}<{BITS[dtype.itemsize]}, {lanes}, {encoding.name}>"
        self.routine = Routine("count_nonzero.cu", instance, "2q", tail, blocks=blocks * self.parts)


_plan = plan(_Plan)


@kernel("count_nonzero")
def count_nonzero(ctx: CudaContext, x: Array, *, axis: Shape) -> Array:
    if not x.size:
        out = ctx.output(tuple(n for at, n in enumerate(x.shape) if at not in axis), _INT64)
        if out.size:
            ctx.clear(out.data.ptr, out.nbytes)
        return out
    job = _plan(view_of(x), x.dtype, axis)
    out = ctx.output(job.shape, _INT64)
    counts = out if job.stored_shape == job.shape else ctx.temporary(job.stored_shape, _INT64)
    if job.parts > 1:
        ctx.clear(counts.data.ptr, counts.nbytes)
    job.routine(ctx, x.data.ptr + job.offset, counts.data.ptr)
    if counts is not out:
        copy_into(ctx, out, broadcast(counts, job.shape))
    return out
