"""`boolean_mask`."""

from __future__ import annotations

import math

from ..context import CudaContext
from ..layout import BITS, Encoding, View, broadcast_axes, merged, plan, size_of, view_of, widen
from ..routine import THREADS, Routine, blocks_for
from ..runtime import Array
from .compact import compaction, masked_select
from .registration import kernel

_UNITS_PER_BLOCK = 4 * THREADS  # TakeRows::kUnits


@plan
def _plan(x: View, axis: int, mask_rank: int) -> tuple[Routine, Encoding, int]:
    """Also gives the units that the output gains with each true element."""
    unit, leading, row = widen(x, broadcast_axes(x), len(x[0]) - axis - mask_rank)
    layouts = merged(leading[:axis]), merged(leading[axis:]), row
    encoding = Encoding(*layouts, extent=math.prod(map(size_of, layouts)))
    per_row = encoding.axis(size_of(row))
    instance = f"TakeRows<{BITS[unit]}, {encoding.name}>"
    head, tail = f"4q{len(per_row)}s", per_row + encoding.layouts(*layouts)
    return Routine("gather.cu", instance, head, tail), encoding, size_of(layouts[0]) * size_of(row)


@kernel("boolean_mask")
def boolean_mask(ctx: CudaContext, x: Array, mask: Array, *, axis: int) -> Array:
    if x.ndim == mask.ndim:
        return masked_select(ctx, x, mask)
    positions, count = compaction(None, view_of(mask), mask.dtype, None, True).positions(ctx, mask)
    out = ctx.output((*x.shape[:axis], count, *x.shape[axis + mask.ndim :]), x.dtype)
    if out.size:
        routine, encoding, units_per_true = _plan(view_of(x), axis, mask.ndim)
        units = count * units_per_true
        arrays = x.data.ptr, out.data.ptr, positions.ptr
        routine(
            ctx, *arrays, units, encoding.axis(count), blocks=blocks_for(units, _UNITS_PER_BLOCK)
        )
    return out
