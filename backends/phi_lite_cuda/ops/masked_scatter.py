"""`masked_scatter`."""

from __future__ import annotations

import numpy as np

import phi_lite as phi

from ..context import CudaContext
from ..copying import in_reading_order
from ..layout import (
    BITS,
    Encoding,
    Part,
    Shape,
    View,
    broadcast_axes,
    broadcast_shape,
    lanes_for,
    merged,
    plan,
    view_of,
)
from ..routine import THREADS, Routine, blocks_for
from ..runtime import Array
from .bitmask import SEGMENT, SMALL, Bitmask, truth
from .registration import kernel


def _merge(x: View, source: View, shape: Shape) -> Part:
    layouts = merged(broadcast_axes(x, shape)), merged(broadcast_axes(source))
    encoding = Encoding(*layouts, dense=not x[3], general=True)
    name = f"Merge<{BITS[x[2]]}, {min(lanes_for(x[2], layouts[0]), 8)}, {encoding.name}>"
    return name, encoding.layouts(*layouts)


@plan
def _small(x: View, mask: View, source: View, shape: Shape) -> Routine:
    reader, merge = truth(mask, np.dtype("bool"), shape), _merge(x, source, shape)
    instance = f"MaskedScatterSmall<{reader[0]}, {merge[0]}>"
    return Routine("masked_scatter.cu", instance, "5q", reader[1] + merge[1], blocks=1)


@plan
def _large(x: View, source: View, shape: Shape) -> Routine:
    name, tail = _merge(x, source, shape)
    return Routine("masked_scatter.cu", f"MaskedScatter<{name}>", "5q", tail)


@kernel("masked_scatter")
def masked_scatter(ctx: CudaContext, x: Array, mask: Array, source: Array, *, exact: bool) -> Array:
    shape = broadcast_shape(x.shape, mask.shape)
    out = ctx.output(shape, x.dtype)
    count = _fill(ctx, out, x, mask, source, exact) if out.size else 0
    if exact and count != source.size:
        raise phi.InvalidArgumentError(
            f"masked_scatter: mask has {count} true places but source has {source.size} elements. "
            "Make them equal, or pass exact=False."
        )
    return out


def _fill(
    ctx: CudaContext, out: Array, x: Array, mask: Array, source: Array, counts: bool
) -> int | None:
    """Any source is safe to launch with, so the wait for the count can come last."""
    shape, bitmask = out.shape, None
    if out.size > SMALL:
        x = in_reading_order(ctx, x, x.dtype)
        if source.size <= out.size:
            source = in_reading_order(ctx, source, source.dtype)
        bitmask = Bitmask(ctx, mask, shape)
    box = ctx.mailbox() if counts else None
    arrays, count_address = (out.data.ptr, x.data.ptr, source.data.ptr), box.address if box else 0
    if bitmask is None:
        routine = _small(view_of(x), view_of(mask), view_of(source), shape)
        routine(ctx, *arrays, mask.data.ptr, count_address)
    else:
        bitmask.scan(ctx, count_address)
        blocks = blocks_for(out.size, SEGMENT * THREADS // 32)
        _large(view_of(x), view_of(source), shape)(ctx, *arrays, *bitmask.addresses, blocks=blocks)
    return ctx.receive_count(box) if box else None
