"""`masked_scatter`."""

from __future__ import annotations

import math
from typing import Any

import phi_lite as phi

from ..context import CudaContext
from ..copying import Straightened, is_turned
from ..job import Job, kernel
from ..layout import (
    BITS,
    Encoding,
    View,
    broadcast_axes,
    broadcast_shape,
    lanes_for,
    merged,
)
from ..mailbox import Mailbox
from ..routine import THREADS, Routine, blocks_for
from .bitmask import SEGMENT, SMALL, Bitmask, truth


class _Plan:
    def __init__(self, x: View, mask: View, source: View) -> None:
        shape = broadcast_shape(x.shape, mask.shape)
        size = math.prod(shape)
        layouts = merged(broadcast_axes(x, shape)), merged(broadcast_axes(source))
        encoding = Encoding(*layouts, dense=not x.misalignment, general=True)
        lanes = min(lanes_for(x.itemsize, layouts[0]), 8)
        merge = f"Merge<{BITS[x.itemsize]}, {lanes}, {encoding.name}>"
        tail = encoding.layouts(*layouts)
        self._bitmask = Bitmask(mask, shape) if size > SMALL else None
        if self._bitmask is None:
            reader, reader_data = truth(mask, shape)
            instance, tail, blocks = f"MaskedScatterSmall<{reader}, {merge}>", reader_data + tail, 1
        else:
            instance, blocks = f"MaskedScatter<{merge}>", blocks_for(size, SEGMENT * THREADS // 32)
        self.routine = Routine("masked_scatter.cu", instance, "5q", tail, blocks=blocks)

    def fill(
        self, ctx: CudaContext, out_at: int, x_at: int, mask_at: int, source_at: int, counts: bool
    ) -> int | None:
        """Any source is safe to launch with, so the wait for the count can come last."""
        bitmask = self._bitmask
        bits: Any = bitmask and bitmask.pack(ctx, mask_at)
        box = Mailbox.take() if counts else None
        count_address = box.address if box else 0
        if bitmask is None:
            last = mask_at, count_address
        else:
            bitmask.scan(ctx, bits, count_address)
            last = bits.ptr, bits.ptr + bitmask.starts_offset
        self.routine(ctx, out_at, x_at, source_at, *last)
        return ctx.receive_count(box) if box else None


@kernel("masked_scatter")
def masked_scatter(x: View, mask: View, source: View, *, exact: bool) -> Job:
    shape, available = broadcast_shape(x.shape, mask.shape), source.size
    straight_x = Straightened(x, x.dtype) if is_turned(x) else None
    # A source that is longer than the output is mostly unused, and not worth a copy.
    is_copied = is_turned(source) and available <= math.prod(shape)
    straight_source = Straightened(source, x.dtype) if is_copied else None
    fill = _Plan(
        straight_x.view if straight_x else x,
        mask,
        straight_source.view if straight_source else source,
    ).fill

    def job(ctx: CudaContext, x_at: int, mask_at: int, source_at: int) -> Any:
        if exact:
            ctx.refuse_capture()
        out, out_at = ctx.result(shape, x.dtype)
        if straight_x:
            x_copy = straight_x.copy(ctx, x_at)
            x_at = x_copy.ptr
        if straight_source:
            source_copy = straight_source.copy(ctx, source_at)
            source_at = source_copy.ptr
        count = fill(ctx, out_at, x_at, mask_at, source_at, exact) if all(shape) else 0
        if exact and count != available:
            raise phi.InvalidArgumentError(
                f"masked_scatter: mask has {count} true places but source has {available} "
                "elements. Make them equal, or pass exact=False."
            )
        return out

    return job
