"""`count_nonzero`."""

from __future__ import annotations

import math
import struct
from functools import partial
from typing import Any

import numpy as np

from ..context import CudaContext
from ..copying import broadcast, copier
from ..job import Job, kernel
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
    size_of,
    view_of,
)
from ..routine import THREADS, Routine, blocks_for, words
from .bitmask import magnitude_bits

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

    def __init__(self, view: View, axis: Shape) -> None:
        axes, dtype = broadcast_axes(view), view.dtype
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

    def run(self, ctx: CudaContext, x_at: int) -> Any:
        out, out_at = ctx.result(self.shape, _INT64)
        if self.stored_shape == self.shape:
            self._count(ctx, x_at, out_at)
        else:
            counts = ctx.temporary(self.stored_shape, _INT64)
            self._count(ctx, x_at, counts.data.ptr)
            spread = copier(broadcast(view_of(counts), self.shape), _INT64)
            spread(ctx, counts.data.ptr, out_at)
        return out

    def _count(self, ctx: CudaContext, x_at: int, counts_at: int) -> None:
        if self.parts > 1:
            ctx.clear(counts_at, math.prod(self.stored_shape) * _INT64.itemsize)
        self.routine(ctx, x_at + self.offset, counts_at)


def _zeros(shape: Shape, ctx: CudaContext, x_at: int) -> Any:
    out, out_at = ctx.result(shape, _INT64)
    if all(shape):
        ctx.clear(out_at, math.prod(shape) * _INT64.itemsize)
    return out


@kernel("count_nonzero")
def count_nonzero(x: View, *, axis: Shape) -> Job:
    if not x.size:
        return partial(_zeros, tuple(n for at, n in enumerate(x.shape) if at not in axis))
    return _Plan(x, axis).run
