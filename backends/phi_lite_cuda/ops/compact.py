"""The ops that keep what a mask selects; see `kernels/compact.cu`."""

from __future__ import annotations

import math
import struct
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..context import CudaContext
from ..copying import Straightened, is_turned
from ..job import Job, kernel
from ..layout import (
    BITS,
    COMMON_RANK,
    Encoding,
    Part,
    Shape,
    View,
    broadcast_axes,
    broadcast_shape,
    merged,
)
from ..mailbox import Mailbox
from ..routine import THREADS, Routine, blocks_for, words
from .bitmask import SMALL, Bitmask, truth

_INT64 = np.dtype("int64")
_SMALL_OUTPUT = 1 << 16
_MAX_PADDING_BLOCKS = 4096
#: From this many elements on, a quarter as many blocks still fill a GPU.
_PLENTY = 1 << 25
_SPARSE = 8  # elements for each true one


def _values(x: View, shape: Shape, fill: bytes) -> Part:
    axes = merged(broadcast_axes(x, shape))
    encoding = Encoding(axes, dense=True)
    return f"Values<{BITS[x.itemsize]}, {encoding.name}>", fill.ljust(16) + encoding.layouts(axes)


def _coordinates(shape: Shape, fill: Shape) -> Part:
    rank, room = len(shape), COMMON_RANK if len(shape) <= COMMON_RANK else 64
    if rank <= 1:
        return "Positions", words(*fill or [0])
    # An empty mask has no rows to write, and may have sizes that overflow together.
    sizes = [*(shape if all(shape) else [1] * rank), *[1] * (room + 1 - rank)]
    encoding = Encoding(extent=math.prod(sizes))
    tails = (encoding.axis(math.prod(sizes[axis:]), size) for axis, size in enumerate(sizes))
    head = struct.pack("2i", rank, 2 * THREADS // math.gcd(rank, 2 * THREADS))
    name = f"Coordinates<{encoding.index}, {room}>"
    return name, head + b"".join(tails) + words(*fill).ljust(8 * room)


class Compaction:
    """Keeps the values of `x`, or without it the mask's coordinates (its positions if `flat`).

    `fill` pads a static result: the bytes of a value, or a row of coordinates.
    """

    def __init__(self, x: View | None, mask: View, fill: Any = None, flat: bool = False) -> None:
        self._x, self._mask, self._fill = x, mask, fill
        self._shape = shape = mask.shape if x is None else broadcast_shape(x.shape, mask.shape)
        self._size = math.prod(shape)
        self._dtype = _INT64 if x is None else x.dtype
        self._row: Shape = (len(shape),) if x is None and not flat else ()
        self._row_bytes = math.prod(self._row) * self._dtype.itemsize
        self._room = self._size * max(self._row_bytes, self._dtype.itemsize)
        if x is None:
            self._sink = _coordinates((self._size,) if flat else shape, fill or ())
        else:
            self._sink = _values(x, shape, fill or b"")

    # A new shape pays only for the parts that its calls use.

    @cached_property
    def small(self) -> Routine:
        (reader, reader_data), (sink, tail) = truth(self._mask, self._shape), self._sink
        instance = f"CompactSmall<{reader}, {sink}>"
        return Routine("compact.cu", instance, "6q", reader_data + tail, blocks=1)

    @cached_property
    def large(self) -> Routine:
        sink, tail = self._sink
        tail = words(self._bitmask.chunks, self._fill is not None) + tail
        return Routine("compact.cu", f"Compact<{sink}>", "6q", tail)

    @cached_property
    def _bitmask(self) -> Bitmask:
        return Bitmask(self._mask, self._shape)

    @cached_property
    def _straight(self) -> tuple[Straightened, Routine] | None:
        """For a transposed `x`: its copy, and what reads that."""
        if self._x is None or not is_turned(self._x):
            return None
        straightened = Straightened(self._x, self._dtype)
        return straightened, Compaction(straightened.view, self._mask, self._fill).large

    def exact(self, ctx: CudaContext, x_at: int, mask_at: int) -> Any:
        if self._size > SMALL:
            return self._exact_in_passes(ctx, x_at, mask_at)[0]
        # Writing before the count is known takes room for every element: too much for a result.
        room, count = self._into_room(ctx, x_at, mask_at)
        out, out_at = ctx.result((count, *self._row), self._dtype)
        if nbytes := count * self._row_bytes:
            ctx.copy_bytes("d2d", out_at, room.ptr, nbytes)
        return out

    def positions(self, ctx: CudaContext, mask_at: int) -> tuple[Any, int, int]:
        """Like `exact`, as what holds the memory, its address and a count."""
        if self._size > SMALL:
            return self._exact_in_passes(ctx, 0, mask_at)
        room, count = self._into_room(ctx, 0, mask_at)
        return room, room.ptr if count else 0, count

    def static(self, rows: int, ctx: CudaContext, x_at: int, mask_at: int) -> tuple[Any, Any]:
        out, out_at = ctx.result((rows, *self._row), self._dtype)
        count, count_at = ctx.result((), _INT64)
        if self._size <= SMALL and rows * math.prod(self._row) <= _SMALL_OUTPUT:
            self.small(ctx, out_at, x_at, rows, mask_at, count_at, True)
        else:
            bits = self._bitmask.pack(ctx, mask_at)
            self._bitmask.scan(ctx, bits, count_at)
            self._expand(ctx, out_at, rows, x_at, bits)
        return out, count

    def _exact_in_passes(self, ctx: CudaContext, x_at: int, mask_at: int) -> tuple[Any, int, int]:
        ctx.refuse_capture()
        bits = self._bitmask.pack(ctx, mask_at)
        count = self._bitmask.count(ctx, bits)
        out, out_at = ctx.result((count, *self._row), self._dtype)
        self._expand(ctx, out_at, count, x_at, bits)
        return out, out_at, count

    def _into_room(self, ctx: CudaContext, x_at: int, mask_at: int) -> tuple[Any, int]:
        if not self._size:
            return None, 0
        ctx.refuse_capture()
        room, box = ctx.workspace(self._room), Mailbox.take()
        self.small(ctx, room.ptr, x_at, self._size, mask_at, box.address, False)
        return room, ctx.receive_count(box)

    def _expand(self, ctx: CudaContext, out_at: int, rows: int, x_at: int, bits: Any) -> None:
        if not rows:
            return
        routine, bitmask, is_sparse = self.large, self._bitmask, rows * _SPARSE < self._size
        if not is_sparse and self._size and self._straight:
            straightened, routine = self._straight
            copy = straightened.copy(ctx, x_at)
            x_at = copy.ptr
        batches = 4 if is_sparse and self._size >= _PLENTY else 1
        blocks = bitmask.chunks * 4 // batches
        if self._fill is not None:
            padding_blocks = blocks_for(rows * math.prod(self._row), 8 * THREADS)
            blocks = max(blocks, min(padding_blocks, _MAX_PADDING_BLOCKS))
        starts = bits.ptr + bitmask.starts_offset
        routine(ctx, out_at, x_at, rows, bits.ptr, starts, batches, blocks=blocks)


@kernel("where_index")
def where_index(condition: View) -> Job:
    exact = Compaction(None, condition).exact
    return lambda ctx, condition_at: exact(ctx, 0, condition_at)


@kernel("masked_select")
def masked_select(x: View, mask: View) -> Job:
    return Compaction(x, mask).exact


@kernel("where_index_static")
def where_index_static(condition: View, *, size: int, fill_value: Shape) -> Job:
    static = Compaction(None, condition, fill_value).static
    return lambda ctx, condition_at: static(size, ctx, 0, condition_at)


@kernel("masked_select_static")
def masked_select_static(x: View, mask: View, *, size: int, fill_value: bytes) -> Job:
    return partial(Compaction(x, mask, fill_value).static, size)
