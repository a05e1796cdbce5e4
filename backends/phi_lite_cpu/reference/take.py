from __future__ import annotations

import math

import numpy as np

import phi_lite as phi

from ..backend import Array
from .arrays import REDUCERS, bits, coordinates_of, filled, flat, reference_kernel, rows_of, widened


def checked_index(
    op: str, ctx: phi.Context, index: Array, axis: int, size: int, lowest: int, mode: str
) -> tuple[Array, Array]:
    """Return whether each element of `index` is in range, and the values of those that are."""
    values = flat(ctx, index, index.shape).astype(np.int64)
    if mode == "clip" and size:
        values = np.clip(values, lowest, size - 1)
    is_bad = (values < lowest) | (values >= size)
    if mode != "fill" and is_bad.any():
        first = np.asarray(is_bad.argmax())
        position = map(int, coordinates_of(first, index.shape))
        raise phi.OutOfRangeError.at(op, position, values.item(int(first)), axis, size)
    return ~is_bad, values[~is_bad] % max(1, size)


@reference_kernel
def take(
    ctx: phi.Context, x: Array, index: Array, *, axis: int, mode: str, fill_value: np.generic
) -> Array:
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    out = filled(ctx, (*before, *index.shape, *after), fill_value)
    is_valid, rows = checked_index("take", ctx, index, axis, size, -size, mode)
    if out.size and rows.size:
        source, key = rows_of(bits(x), rows, axis, axis + 1)
        slices = bits(out).reshape(math.prod(before), index.size, math.prod(after))
        slices[:, is_valid] = source[key].reshape(len(slices), len(rows), -1)
    return out


@reference_kernel
def segment_reduce(
    ctx: phi.Context, values: Array, ids: Array, *, size: int, reduce: str, axis: int, mode: str
) -> Array:
    before, after = values.shape[:axis], values.shape[axis + 1 :]
    out = filled(ctx, (*before, size, *after), np.zeros((), values.dtype))
    is_valid, slots = checked_index("segment_reduce", ctx, ids, axis, size, 0, mode)
    if not (out.size and slots.size):
        return out
    outer, inner = math.prod(before), math.prod(after)
    slices = flat(ctx, values, values.shape).reshape(outer, ids.size, inner)
    rows = widened(slices.swapaxes(0, 1)[is_valid])
    hit, first, places, counts = np.unique(slots, True, True, True)
    # A sum starts from zero. A minimum or maximum starts from a value of its own.
    totals = rows[first] if reduce in ("min", "max") else np.zeros_like(rows[first])
    REDUCERS["add" if reduce == "mean" else reduce].at(totals, places, rows)
    if reduce == "mean":
        totals /= counts.astype(totals.dtype)[:, None, None]
    out.reshape(outer, size, inner)[:, hit] = totals.astype(values.dtype).swapaxes(0, 1)
    return out
