"""`boolean_mask`."""

from __future__ import annotations

import math
from typing import Any

from ..context import CudaContext
from ..job import Job, kernel
from ..layout import BITS, Encoding, View, broadcast_axes, merged, size_of, widen
from ..routine import THREADS, Routine, blocks_for
from .compact import Compaction

_UNITS_PER_BLOCK = 4 * THREADS  # TakeRows::kUnits


def _plan(x: View, axis: int, mask_rank: int) -> tuple[Routine, Encoding, int]:
    """Also gives the units that the output gains with each true element."""
    unit, leading, row = widen(x, broadcast_axes(x), len(x.shape) - axis - mask_rank)
    layouts = merged(leading[:axis]), merged(leading[axis:]), row
    encoding = Encoding(*layouts, extent=math.prod(map(size_of, layouts)))
    per_row = encoding.axis(size_of(row))
    instance = f"TakeRows<{BITS[unit]}, {encoding.name}>"
    head, tail = f"4q{len(per_row)}s", per_row + encoding.layouts(*layouts)
    return Routine("gather.cu", instance, head, tail), encoding, size_of(layouts[0]) * size_of(row)


@kernel("boolean_mask")
def boolean_mask(x: View, mask: View, *, axis: int) -> Job:
    if len(x.shape) == len(mask.shape):
        return Compaction(x, mask).exact
    positions = Compaction(None, mask, flat=True).positions
    before, after = x.shape[:axis], x.shape[axis + len(mask.shape) :]
    take_rows = _plan(x, axis, len(mask.shape)) if x.size else None

    def job(ctx: CudaContext, x_at: int, mask_at: int) -> Any:
        _held, positions_at, count = positions(ctx, mask_at)
        out, out_at = ctx.result((*before, count, *after), x.dtype)
        if take_rows and count:
            routine, encoding, units_per_true = take_rows
            units = count * units_per_true
            blocks = blocks_for(units, _UNITS_PER_BLOCK)
            routine(ctx, x_at, out_at, positions_at, units, encoding.axis(count), blocks=blocks)
        return out

    return job
