"""`gather_nd`."""

from __future__ import annotations

import numpy as np

from ..context import CudaContext
from ..layout import BITS, Encoding, Shape, View, broadcast_axes, plan, size_of, view_of, widen
from ..mailbox import Mailbox
from ..routine import THREADS, Routine, blocks_for, words
from ..runtime import Array
from .index import Indexer, check_index
from .registration import kernel


def _units_per_thread(unit: int, row_size: int) -> int:
    """Scattered reads only get in each other's way, but narrow ones in a row need company."""
    return 1 if row_size == 1 else 2 if unit == 16 else 4


@plan
def _plan(
    x: View, index: View, batch_dims: int, mode: str, fill: bytes
) -> tuple[Shape, Routine | None]:
    """There is no routine when there is nothing to read."""
    cut = batch_dims + index[0][-1]
    shape = index[0][:-1] + x[0][cut:]
    if not all(shape) or (mode != "fill" and not all(x[0])):
        return shape, None
    unit, target, row = widen(x, broadcast_axes(x), len(x[0]) - cut)
    indexer = Indexer(index, target, batch_dims, mode)
    units = indexer.rows * size_of(row)
    encoding = Encoding(row, *indexer.layouts, extent=units)
    tail = fill * (16 // len(fill)) + words(units) + encoding.axis(size_of(row))
    tail += encoding.layouts(row) + indexer.encoded(encoding)[1]
    per_thread = _units_per_thread(unit, size_of(row))
    instance = f"Gather<{BITS[unit]}, {per_thread}, {encoding.name}, {indexer.room}>"
    blocks = blocks_for(units, THREADS * per_thread)
    return shape, Routine("gather.cu", instance, "4q", tail, blocks=blocks)


@kernel("gather_nd")
def gather_nd(
    ctx: CudaContext, x: Array, index: Array, *, batch_dims: int, mode: str, fill_value: np.generic
) -> Array:
    fill = np.asarray(fill_value).tobytes() if mode == "fill" else b"\0"
    shape, routine = _plan(view_of(x), view_of(index), batch_dims, mode, fill)
    out = ctx.output(shape, x.dtype)
    if routine is not None:
        if mode == "raise":
            ctx.refuse_capture()
        box = Mailbox.take() if mode == "raise" else None
        routine(ctx, x.data.ptr, out.data.ptr, index.data.ptr, box.address if box else 0)
        if not (box and ctx.receive_flag(box)):
            return out
    check_index(ctx, "gather_nd", x.shape, index, batch_dims, mode)
    return out
