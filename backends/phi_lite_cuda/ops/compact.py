"""The ops that keep what a mask selects; see `kernels/compact.cu`."""

from __future__ import annotations

import math
import struct
from typing import Any

import numpy as np

from ..context import CudaContext
from ..copying import cast_stored, is_turned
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
    plan,
    view_of,
)
from ..mailbox import Mailbox
from ..routine import THREADS, Routine, blocks_for, words
from ..runtime import Array
from .bitmask import SMALL, Bitmask, truth
from .registration import kernel

_INT64 = np.dtype("int64")
_SMALL_OUTPUT = 1 << 16
_MAX_PADDING_BLOCKS = 4096
#: From this many elements on, a quarter as many blocks still fill a GPU.
_PLENTY = 1 << 25
_SPARSE = 8  # elements for each true one


def _values(x: View, shape: Shape, fill: bytes) -> Part:
    axes = merged(broadcast_axes(x, shape))
    encoding = Encoding(axes, dense=True)
    return f"Values<{BITS[x[2]]}, {encoding.name}>", fill.ljust(16) + encoding.layouts(axes)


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

    def __init__(
        self, x: View | None, mask: View, dtype: np.dtype[Any], fill: Any, flat: bool = False
    ) -> None:
        shape = mask[0] if x is None else broadcast_shape(x[0], mask[0])
        self._key, self._size = (mask, dtype, fill), math.prod(shape)
        self._is_padded = fill is not None
        self._x_is_turned = x is not None and is_turned(x)
        if x is None:
            self._row: Shape = () if flat else (len(shape),)
            sink, tail = _coordinates((self._size,) if flat else shape, fill or ())
        else:
            self._row = ()
            sink, tail = _values(x, shape, fill or b"")
        self._room = self._size * (8 * max((1, *self._row)) if x is None else x[2])
        reader, reader_data = truth(mask, dtype, shape)
        instance, small_tail = f"CompactSmall<{reader}, {sink}>", reader_data + tail
        self.small = Routine("compact.cu", instance, "6q", small_tail, blocks=1)
        self._bitmask = bitmask = Bitmask(mask, dtype, shape)
        tail = words(bitmask.chunks, self._is_padded) + tail
        self.large = Routine("compact.cu", f"Compact<{sink}>", "6q", tail)

    def exact(self, ctx: CudaContext, x: Array | None, mask: Array) -> Array:
        dtype, source = (_INT64, 0) if x is None else (x.dtype, x.data.ptr)
        if self._size > SMALL:
            ctx.refuse_capture()
            bits = self._bitmask.pack(ctx, mask)
            out = ctx.output((self._bitmask.count(ctx, bits), *self._row), dtype)
            self._expand(ctx, out, x, bits)
            return out
        # Writing before the count is known takes room for every element: too much for a result.
        room, count = self._into_room(ctx, source, mask)
        out = ctx.output((count, *self._row), dtype)
        if out.size:
            ctx.copy_bytes("d2d", out.data.ptr, room.ptr, out.nbytes)
        return out

    def positions(self, ctx: CudaContext, mask: Array) -> tuple[Any, int]:
        """Like `exact`, as working memory and a count."""
        if self._size <= SMALL:
            return self._into_room(ctx, 0, mask)
        out = self.exact(ctx, None, mask)
        return out.data, out.size

    def static(
        self, ctx: CudaContext, x: Array | None, mask: Array, rows: int
    ) -> tuple[Array, Array]:
        dtype, source = (_INT64, 0) if x is None else (x.dtype, x.data.ptr)
        out, count = ctx.output((rows, *self._row), dtype), ctx.output((), _INT64)
        if self._size <= SMALL and out.size <= _SMALL_OUTPUT:
            self.small(ctx, out.data.ptr, source, rows, mask.data.ptr, count.data.ptr, True)
        else:
            bits = self._bitmask.pack(ctx, mask)
            self._bitmask.scan(ctx, bits, count.data.ptr)
            self._expand(ctx, out, x, bits)
        return out, count

    def _into_room(self, ctx: CudaContext, source: int, mask: Array) -> tuple[Any, int]:
        if not self._size:
            return None, 0
        ctx.refuse_capture()
        room, box = ctx.workspace(self._room), Mailbox.take()
        self.small(ctx, room.ptr, source, self._size, mask.data.ptr, box.address, False)
        return room, ctx.receive_count(box)

    def _expand(self, ctx: CudaContext, out: Array, x: Array | None, bits: Any) -> None:
        rows, routine, bitmask = len(out), self.large, self._bitmask
        if not rows:
            return
        is_sparse = rows * _SPARSE < self._size
        if x is not None and self._x_is_turned and not is_sparse:
            x = cast_stored(ctx, x, x.dtype)
            routine = compaction(view_of(x), *self._key).large
        batches = 4 if is_sparse and self._size >= _PLENTY else 1
        blocks = bitmask.chunks * 4 // batches
        if self._is_padded:
            blocks = max(blocks, min(blocks_for(out.size, 8 * THREADS), _MAX_PADDING_BLOCKS))
        source, starts = 0 if x is None else x.data.ptr, bits.ptr + bitmask.starts_offset
        routine(ctx, out.data.ptr, source, rows, bits.ptr, starts, batches, blocks=blocks)


compaction = plan(Compaction)


@kernel("where_index")
def where_index(ctx: CudaContext, condition: Array) -> Array:
    return compaction(None, view_of(condition), condition.dtype, None).exact(ctx, None, condition)


@kernel("masked_select")
def masked_select(ctx: CudaContext, x: Array, mask: Array) -> Array:
    return compaction(view_of(x), view_of(mask), mask.dtype, None).exact(ctx, x, mask)


@kernel("where_index_static")
def where_index_static(
    ctx: CudaContext, condition: Array, *, size: int, fill_value: Shape
) -> tuple[Array, Array]:
    job = compaction(None, view_of(condition), condition.dtype, fill_value)
    return job.static(ctx, None, condition, size)


@kernel("masked_select_static")
def masked_select_static(
    ctx: CudaContext, x: Array, mask: Array, *, size: int, fill_value: np.generic
) -> tuple[Array, Array]:
    job = compaction(view_of(x), view_of(mask), mask.dtype, np.asarray(fill_value).tobytes())
    return job.static(ctx, x, mask, size)
