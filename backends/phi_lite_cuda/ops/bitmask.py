"""The first passes over a mask: one bit per element, and counts; see `kernels/bitmask.cuh`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..context import CudaContext
from ..copying import in_reading_order
from ..layout import (
    BITS,
    PACK_BYTES,
    Encoding,
    Part,
    Shape,
    View,
    broadcast_axes,
    is_packed,
    merged,
    plan,
    view_of,
)
from ..routine import THREADS, Routine, blocks_for
from ..runtime import Array

SEGMENT = 1024  # kSegment
CHUNK = 32 * SEGMENT  # kChunk
#: Up to this many elements, one block doing every pass beats three launches.
SMALL = 8192
_CHUNK_BYTES = CHUNK // 8 + 32 * 4
_BOOL = np.dtype("bool")
_scan = Routine("bitmask.cu", "ScanChunks", "4q")


def magnitude_bits(dtype: np.dtype[Any]) -> bytes:
    """A word with the bits that decide whether a value is nonzero: all but the signs of floats."""
    if dtype.kind in "biu":
        return b"\xff" * 8
    part = dtype.itemsize // 2 if dtype.kind == "c" else dtype.itemsize
    return (b"\xff" * (part - 1) + b"\x7f") * (8 // part)


@plan
def truth(view: View, dtype: np.dtype[Any], shape: Shape) -> Part:
    axes, lanes = merged(broadcast_axes(view, shape)), PACK_BYTES // dtype.itemsize
    if view[3] or not is_packed(axes, lanes):
        lanes = 1
    encoding = Encoding(axes, dense=True)
    name = f"Truth<{BITS[dtype.itemsize]}, {lanes}, {encoding.name}>"
    return name, magnitude_bits(dtype) + encoding.layouts(axes)


@plan
def _pack(view: View, dtype: np.dtype[Any], shape: Shape) -> Routine:
    name, tail = truth(view, dtype, shape)
    return Routine("bitmask.cu", f"PackBits<{name}>", "3q", tail)


class Bitmask:
    """The truth of `mask`, broadcast to `shape`. It can be used after `scan` or `count`."""

    __slots__ = ("_counts", "_memory", "addresses", "chunks")

    def __init__(self, ctx: CudaContext, mask: Array, shape: Shape) -> None:
        self.chunks = chunks = max(blocks_for(math.prod(shape), CHUNK), 1)
        counts_bytes = blocks_for(chunks, 4) * 16
        self._memory = ctx.workspace(chunks * _CHUNK_BYTES + counts_bytes + (chunks + 1) * 8)
        bits = self._memory.ptr
        self._counts = bits + chunks * _CHUNK_BYTES
        #: The fields of the struct `Bitmask`.
        self.addresses: tuple[int, int] = bits, self._counts + counts_bytes
        mask = in_reading_order(ctx, mask, _BOOL)
        pack = _pack(view_of(mask), mask.dtype, shape)
        pack(ctx, mask.data.ptr, bits, self._counts, blocks=chunks)

    def scan(self, ctx: CudaContext, count_address: int = 0) -> None:
        blocks = blocks_for(self.chunks + 1, 4 * THREADS)
        _scan(ctx, self._counts, self.addresses[1], count_address, self.chunks, blocks=blocks)

    def count(self, ctx: CudaContext) -> int:
        """Scan, and wait for the number of true elements."""
        box = ctx.mailbox()
        self.scan(ctx, box.address)
        return ctx.receive_count(box)
