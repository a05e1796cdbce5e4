"""The first passes over a mask: one bit per element, and counts; see `kernels/bitmask.cuh`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..context import CudaContext
from ..copying import Straightened, is_turned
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
)
from ..mailbox import Mailbox
from ..routine import THREADS, Routine, blocks_for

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


def truth(view: View, shape: Shape) -> Part:
    dtype = view.dtype
    axes, lanes = merged(broadcast_axes(view, shape)), PACK_BYTES // dtype.itemsize
    if view.misalignment or not is_packed(axes, lanes):
        lanes = 1
    encoding = Encoding(axes, dense=True)
    name = f"Truth<{BITS[dtype.itemsize]}, {lanes}, {encoding.name}>"
    return name, magnitude_bits(dtype) + encoding.layouts(axes)


class Bitmask:
    """Builds the struct of that name, for a mask that is broadcast to `shape`."""

    def __init__(self, view: View, shape: Shape) -> None:
        self.chunks = chunks = max(blocks_for(math.prod(shape), _CHUNK), 1)
        self._counts_offset = chunks * _CHUNK_BYTES
        self.starts_offset = self._counts_offset + blocks_for(chunks, 4) * 16
        self._nbytes = self.starts_offset + (chunks + 1) * 8
        self._scan_blocks = blocks_for(chunks + 1, 4 * THREADS)
        self._straightened = Straightened(view, _BOOL) if is_turned(view) else None
        name, tail = truth(self._straightened.view if self._straightened else view, shape)
        self._pack = Routine("bitmask.cu", f"PackBits<{name}>", "3q", tail, blocks=chunks)

    def pack(self, ctx: CudaContext, mask_at: int) -> Any:
        """Working memory with the chunks first, and after `scan` their starts at that offset."""
        bits = ctx.workspace(self._nbytes)
        copy: Any = self._straightened and self._straightened.copy(ctx, mask_at)
        mask_at = mask_at if copy is None else copy.ptr
        self._pack(ctx, mask_at, bits.ptr, bits.ptr + self._counts_offset)
        return bits

    def scan(self, ctx: CudaContext, bits: Any, count_address: int) -> None:
        counts, starts = bits.ptr + self._counts_offset, bits.ptr + self.starts_offset
        _scan(ctx, counts, starts, count_address, self.chunks, blocks=self._scan_blocks)

    def count(self, ctx: CudaContext, bits: Any) -> int:
        """Scan, and wait for the number of true elements."""
        box = Mailbox.take()
        self.scan(ctx, bits, box.address)
        return ctx.receive_count(box)
