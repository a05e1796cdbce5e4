"""The ops that keep what a mask selects; see `kernels/compact.cu`.

The helpers take `x=None` to keep coordinates instead of values.
"""

from __future__ import annotations

import math
import struct
from typing import Any

import numpy as np

from ..context import CudaContext
from ..copying import in_reading_order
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
from ..routine import THREADS, Routine, blocks_for, words
from ..runtime import Array
from .bitmask import CHUNK, SEGMENT, SMALL, Bitmask, truth
from .registration import kernel

_INT64 = np.dtype("int64")
_WARPS = THREADS // 32
_SMALL_OUTPUT = 1 << 16
_MAX_PADDING_BLOCKS = 4096
#: From this many elements on, a quarter as many warps still fill a GPU.
_PLENTY = 1 << 24
_SPARSE = 8  # elements for each true one


@plan
def _values(view: View, shape: Shape, fill: bytes) -> Part:
    axes = merged(broadcast_axes(view, shape))
    encoding = Encoding(axes, dense=True)
    return f"Values<{BITS[view[2]]}, {encoding.name}>", fill.ljust(16) + encoding.layouts(axes)


@plan
def _coordinates(shape: Shape, fill: Shape) -> Part:
    rank, room = len(shape), COMMON_RANK if len(shape) <= COMMON_RANK else 64
    if rank == 1:
        return "Positions", words(*fill or [0])
    # An empty mask has no rows to write, and may have sizes that overflow together.
    sizes = [*(shape if all(shape) else [1] * rank), *[1] * (room + 1 - rank)]
    encoding = Encoding(extent=math.prod(sizes))
    tails = (encoding.axis(math.prod(sizes[axis:]), size) for axis, size in enumerate(sizes))
    head = struct.pack("2i", rank, 32 // math.gcd(rank, 32))
    name = f"Coordinates<{encoding.index}, {room}>"
    return name, head + b"".join(tails) + words(*fill).ljust(8 * room)


def _sink(x: Array | None, shape: Shape, fill: Any) -> Part:
    return _coordinates(shape, fill or ()) if x is None else _values(view_of(x), shape, fill or b"")


@plan
def _small(view: View, dtype: np.dtype[Any], shape: Shape, sink: Part) -> Routine:
    name, tail = truth(view, dtype, shape)
    return Routine("compact.cu", f"CompactSmall<{name}, {sink[0]}>", "6q", tail + sink[1], blocks=1)


@plan
def _large(sink: Part) -> Routine:
    return Routine("compact.cu", f"Compact<{sink[0]}>", "7q", sink[1])


def _in_one_block(
    ctx: CudaContext,
    out_address: int,
    rows: int,
    x: Array | None,
    mask: Array,
    shape: Shape,
    count_address: int,
    fill: Any = None,
) -> None:
    routine = _small(view_of(mask), mask.dtype, shape, _sink(x, shape, fill))
    source = 0 if x is None else x.data.ptr
    routine(ctx, out_address, source, rows, mask.data.ptr, count_address, fill is not None)


def _expand(
    ctx: CudaContext, out: Array, x: Array | None, bitmask: Bitmask, shape: Shape, fill: Any = None
) -> None:
    rows, size = out.shape[0], bitmask.chunks * CHUNK
    is_sparse = rows * _SPARSE < size
    if x is not None and not is_sparse:
        x = in_reading_order(ctx, x, x.dtype)
    segments = 4 if is_sparse and size >= _PLENTY else 1
    blocks = size // (SEGMENT * segments * _WARPS)
    if fill is not None:
        blocks = max(blocks, min(blocks_for(out.size, 8 * THREADS), _MAX_PADDING_BLOCKS))
    output = out.data.ptr, 0 if x is None else x.data.ptr, rows
    routine = _large(_sink(x, shape, fill))
    routine(ctx, *output, *bitmask.addresses, bitmask.chunks, segments, blocks=blocks)


def _exact(ctx: CudaContext, x: Array | None, mask: Array, shape: Shape) -> Array:
    row, dtype = ((len(shape),), _INT64) if x is None else ((), x.dtype)
    size = math.prod(shape)
    if not size:
        return ctx.output((0, *row), dtype)
    if size > SMALL:
        bitmask = Bitmask(ctx, mask, shape)
        out = ctx.output((bitmask.count(ctx), *row), dtype)
        if out.size:
            _expand(ctx, out, x, bitmask, shape)
        return out
    # Writing before the count is known takes room for every element: too much for a result.
    room = ctx.workspace(size * math.prod(row) * dtype.itemsize)
    box = ctx.mailbox()
    _in_one_block(ctx, room.ptr, size, x, mask, shape, box.address)
    out = ctx.output((ctx.receive_count(box), *row), dtype)
    if out.size:
        ctx.copy_bytes("d2d", out.data.ptr, room.ptr, out.nbytes)
    return out


def _static(
    ctx: CudaContext, x: Array | None, mask: Array, shape: Shape, rows: int, fill: Any
) -> tuple[Array, Array]:
    out = ctx.output((rows, len(shape)), _INT64) if x is None else ctx.output((rows,), x.dtype)
    count = ctx.output((), _INT64)
    if math.prod(shape) <= SMALL and out.size <= _SMALL_OUTPUT:
        _in_one_block(ctx, out.data.ptr, rows, x, mask, shape, count.data.ptr, fill)
    else:
        bitmask = Bitmask(ctx, mask, shape)
        bitmask.scan(ctx, count.data.ptr)
        if rows:
            _expand(ctx, out, x, bitmask, shape, fill)
    return out, count


def true_positions(ctx: CudaContext, mask: Array) -> tuple[Any, int]:
    """Working memory with the row-major position of each true element as int64, and their count."""
    size = mask.size
    if size <= SMALL:
        room, box = ctx.workspace(8 * size), ctx.mailbox()
        routine = _small(view_of(mask), mask.dtype, mask.shape, _coordinates((size,), ()))
        routine(ctx, room.ptr, 0, size, mask.data.ptr, box.address, False)
        return room, ctx.receive_count(box)
    bitmask = Bitmask(ctx, mask, mask.shape)
    out = ctx.output((bitmask.count(ctx),), _INT64)
    if out.size:
        _expand(ctx, out, None, bitmask, (size,))
    return out.data, out.size


@kernel("where_index")
def where_index(ctx: CudaContext, condition: Array) -> Array:
    if not condition.ndim:
        return ctx.output((true_positions(ctx, condition)[1], 0), _INT64)
    return _exact(ctx, None, condition, condition.shape)


@kernel("masked_select")
def masked_select(ctx: CudaContext, x: Array, mask: Array) -> Array:
    return _exact(ctx, x, mask, broadcast_shape(x.shape, mask.shape))


@kernel("where_index_static")
def where_index_static(
    ctx: CudaContext, condition: Array, *, size: int, fill_value: Shape
) -> tuple[Array, Array]:
    return _static(ctx, None, condition, condition.shape, size, fill_value)


@kernel("masked_select_static")
def masked_select_static(
    ctx: CudaContext, x: Array, mask: Array, *, size: int, fill_value: np.generic
) -> tuple[Array, Array]:
    shape = broadcast_shape(x.shape, mask.shape)
    return _static(ctx, x, mask, shape, size, np.asarray(fill_value).tobytes())
