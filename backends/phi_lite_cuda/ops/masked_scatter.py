"""`masked_scatter`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import phi_lite as phi

from ..context import CudaContext
from ..copying import cast_stored, is_turned
from ..layout import (
    BITS,
    Encoding,
    View,
    broadcast_axes,
    broadcast_shape,
    lanes_for,
    merged,
    plan,
    view_of,
)
from ..mailbox import Mailbox
from ..routine import THREADS, Routine, blocks_for
from ..runtime import Array
from .bitmask import SEGMENT, SMALL, Bitmask, truth
from .registration import kernel

_BOOL = np.dtype("bool")


class _Plan:
    def __init__(self, x: View, mask: View, source: View) -> None:
        self.shape = shape = broadcast_shape(x[0], mask[0])
        size = math.prod(shape)
        layouts = merged(broadcast_axes(x, shape)), merged(broadcast_axes(source))
        encoding = Encoding(*layouts, dense=not x[3], general=True)
        merge = f"Merge<{BITS[x[2]]}, {min(lanes_for(x[2], layouts[0]), 8)}, {encoding.name}>"
        tail = encoding.layouts(*layouts)
        # A source that is longer than the output is mostly unused, and not worth a copy.
        self.turned = is_turned(x), is_turned(source) and math.prod(source[0]) <= size
        self._bitmask = Bitmask(mask, _BOOL, shape) if size > SMALL else None
        if self._bitmask is None:
            reader, reader_data = truth(mask, _BOOL, shape)
            instance, tail, blocks = f"MaskedScatterSmall<{reader}, {merge}>", reader_data + tail, 1
        else:
            instance, blocks = f"MaskedScatter<{merge}>", blocks_for(size, SEGMENT * THREADS // 32)
        self.routine = Routine("masked_scatter.cu", instance, "5q", tail, blocks=blocks)

    def fill(
        self, ctx: CudaContext, out: Array, x: Array, mask: Array, source: Array, counts: bool
    ) -> int | None:
        """Any source is safe to launch with, so the wait for the count can come last."""
        bitmask = self._bitmask
        bits: Any = bitmask and bitmask.pack(ctx, mask)
        box = Mailbox.take() if counts else None
        count_address = box.address if box else 0
        if bitmask is None:
            last = mask.data.ptr, count_address
        else:
            bitmask.scan(ctx, bits, count_address)
            last = bits.ptr, bits.ptr + bitmask.starts_offset
        self.routine(ctx, out.data.ptr, x.data.ptr, source.data.ptr, *last)
        return ctx.receive_count(box) if box else None


_plan = plan(_Plan)


@kernel("masked_scatter")
def masked_scatter(ctx: CudaContext, x: Array, mask: Array, source: Array, *, exact: bool) -> Array:
    if exact:
        ctx.refuse_capture()
    job = _plan(view_of(x), view_of(mask), view_of(source))
    out = ctx.output(job.shape, x.dtype)
    if any(job.turned):
        x, source = (
            cast_stored(ctx, array, x.dtype) if turned else array
            for array, turned in zip((x, source), job.turned, strict=True)
        )
        job = _plan(view_of(x), view_of(mask), view_of(source))
    count = job.fill(ctx, out, x, mask, source, exact) if out.size else 0
    if exact and count != source.size:
        raise phi.InvalidArgumentError(
            f"masked_scatter: mask has {count} true places but source has {source.size} elements. "
            "Make them equal, or pass exact=False."
        )
    return out
