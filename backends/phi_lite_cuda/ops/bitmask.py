"""The first passes over a mask: one bit per element, and counts; see `kernels/bitmask.cuh`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..context import CudaContext
from ..copying import cast_stored, is_turned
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
from ..mailbox import Mailbox
from ..routine import THREADS, Routine, blocks_for
from ..runtime import Array

SEGMENT = 1024  # kSegment
_CHUNK = 32 * SEGMENT  # kChunk
#: Up to this many elements, one block doing every pass beats three launches.
SMALL = 8192  # kBatch
_CHUNK_BYTES = _CHUNK // 8 + 32 * 4
_BOOL = np.dtype("bool")
_scan = Routine("bitmask.cu", "ScanChunks", "4q")


def magnitude_bits(dtype: np.dtype[Any]) -> bytes:
    """A word with the bits that decide whether a value is nonzero: all but the signs of floats."""
    if dtype.kind in "biu":
        return b"\xff" * 8
    part = dtype.itemsize // 2 if dtype.kind == "c" else dtype.itemsize
    return (b"\xff" * (part - 1) + b"\x7f") * (8 // part)


def truth(view: View, dtype: np.dtype[Any], shape: Shape) -> Part:
    axes, lanes = merged(broadcast_axes(view, shape)), PACK_BYTES // dtype.itemsize
    if view[3] or not is_packed(axes, lanes):
        lanes = 1
    encoding = Encoding(axes, dense=True)
    name = f"Truth<{BITS[dtype.itemsize]}, {lanes}, {encoding.name}>"
    return name, magnitude_bits(dtype) + encoding.layouts(axes)


@plan
def _pack_routine(view: View, dtype: np.dtype[Any], shape: Shape) -> Routine:
    name, tail = truth(view, dtype, shape)
    return Routine("bitmask.cu", f"PackBits<{name}>", "3q", tail)


class Bitmask:
    """Builds the struct of that name, for a mask that is broadcast to `shape`."""

    def __init__(self, view: View, dtype: np.dtype[Any], shape: Shape) -> None:
        self.chunks = chunks = max(blocks_for(math.prod(shape), _CHUNK), 1)
        self._counts_offset = chunks * _CHUNK_BYTES
        self.starts_offset = self._counts_offset + blocks_for(chunks, 4) * 16
        self._nbytes = self.starts_offset + (chunks + 1) * 8
        self._scan_blocks = blocks_for(chunks + 1, 4 * THREADS)
        self._shape = shape
        self._pack = None if is_turned(view) else _pack_routine(view, dtype, shape)

    def pack(self, ctx: CudaContext, mask: Array) -> Any:
        """Working memory with the chunks first, and after `scan` their starts at that offset."""
        bits, routine = ctx.workspace(self._nbytes), self._pack
        if routine is None:
            mask = cast_stored(ctx, mask, _BOOL)
            routine = _pack_routine(view_of(mask), _BOOL, self._shape)
        routine(ctx, mask.data.ptr, bits.ptr, bits.ptr + self._counts_offset, blocks=self.chunks)
        return bits

    def scan(self, ctx: CudaContext, bits: Any, count_address: int) -> None:
        counts, starts = bits.ptr + self._counts_offset, bits.ptr + self.starts_offset
        _scan(ctx, counts, starts, count_address, self.chunks, blocks=self._scan_blocks)

    def count(self, ctx: CudaContext, bits: Any) -> int:
        """Scan, and wait for the number of true elements."""
        box = Mailbox.take()
        self.scan(ctx, bits, box.address)
        return ctx.receive_count(box)
