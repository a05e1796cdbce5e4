"""`gather_nd`."""

from __future__ import annotations

from typing import Any

from ..context import CudaContext
from ..job import Job, kernel
from ..layout import BITS, Encoding, Shape, View, broadcast_axes, size_of, widen
from ..mailbox import Mailbox
from ..routine import THREADS, Routine, blocks_for, words
from .index import Indexer, check_index


def _units_per_thread(unit: int, row_size: int) -> int:
    """Scattered reads only get in each other's way, but narrow ones in a row need company."""
    return 1 if row_size == 1 else 2 if unit == 16 else 4


def _plan(
    x: View, index: View, batch_dims: int, mode: str, fill: bytes
) -> tuple[Shape, Routine | None]:
    """There is no routine when there is nothing to read."""
    cut = batch_dims + index.shape[-1]
    shape = index.shape[:-1] + x.shape[cut:]
    if not all(shape) or (mode != "fill" and not all(x.shape)):
        return shape, None
    unit, target, row = widen(x, broadcast_axes(x), len(x.shape) - cut)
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
def gather_nd(x: View, index: View, *, batch_dims: int, mode: str, fill_value: bytes) -> Job:
    shape, routine = _plan(x, index, batch_dims, mode, fill_value)

    def job(ctx: CudaContext, x_at: int, index_at: int) -> Any:
        out, out_at = ctx.result(shape, x.dtype)
        if routine is not None:
            if mode == "raise":
                ctx.refuse_capture()
            box = Mailbox.take() if mode == "raise" else None
            routine(ctx, x_at, out_at, index_at, box.address if box else 0)
            if not (box and ctx.receive_flag(box)):
                return out
        check_index(ctx, "gather_nd", x.shape, index, index_at, batch_dims, mode)
        return out

    return job
