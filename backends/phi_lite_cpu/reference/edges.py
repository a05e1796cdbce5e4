from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

import phi_lite as phi

from ..backend import Array
from .arrays import REDUCERS, filled, flat, reference_kernel, widened
from .take import checked_index

#: The elements of messages that exist at once.
_CHUNK = 1 << 18


def _rows(
    op: str, ctx: phi.Context, index: Array, which: int, size: int, lowest: int, mode: str
) -> Array:
    """Return the row that each element of `index` names, or `size` if it is out of range."""
    is_valid, valid = checked_index(op, ctx, index, which, size, lowest, mode)
    rows = np.full(index.size, size)
    rows[is_valid] = valid
    return rows


def _table(ctx: phi.Context, x: Array, rank: int) -> Array:
    """Return `x` in float64 with three axes, the last for those from `rank` on, and a zero row."""
    heads, width = math.prod(x.shape[1:rank]), math.prod(x.shape[rank:])
    table = filled(ctx, (len(x) + 1, heads, width), 0.0)
    table[:-1] = flat(ctx, x, x.shape).reshape(len(x), heads, width)
    return table


def _chunks(edges: int, table: Array) -> Iterator[slice]:
    step = max(_CHUNK // max(table[0].size, 1), 1)
    return (slice(start, start + step) for start in range(0, edges, step))


@reference_kernel
def gather_reduce(
    ctx: phi.Context,
    x: Array,
    sources: Array,
    targets: Array,
    weight: Array | None,
    *,
    size: int,
    reduce: str,
    mode: str,
) -> Array:
    out: Array = ctx.empty((size, *x.shape[1:]), x.dtype)
    rows = _rows("gather_reduce", ctx, sources, 0, len(x), -len(x), mode)
    slots = _rows("gather_reduce", ctx, targets, 1, size, 0, mode)
    if not out.size:
        return out
    table = _table(ctx, x, 1 if weight is None else weight.ndim)
    start = {"min": np.inf, "max": -np.inf}.get(reduce, 0.0)
    totals = filled(ctx, (size + 1, *table.shape[1:]), start)
    for chunk in _chunks(len(rows), table):
        messages = table[rows[chunk]]
        if weight is not None:
            messages *= widened(weight[chunk]).reshape(len(messages), -1, 1)
        REDUCERS["add" if reduce == "mean" else reduce].at(totals, slots[chunk], messages)
    counts = np.bincount(slots, minlength=size + 1)
    if reduce == "mean":
        totals /= counts[:, None, None]
    totals[counts == 0] = 0
    out[...] = totals[:-1].reshape(out.shape)
    return out


@reference_kernel
def gather_dot(
    ctx: phi.Context, a: Array, a_index: Array, b: Array, b_index: Array, *, mode: str
) -> Array:
    out: Array = ctx.empty((len(a_index), *a.shape[1:-1]), a.dtype)
    a_rows = _rows("gather_dot", ctx, a_index, 0, len(a), -len(a), mode)
    b_rows = _rows("gather_dot", ctx, b_index, 1, len(b), -len(b), mode)
    left, right = _table(ctx, a, a.ndim - 1), _table(ctx, b, b.ndim - 1)
    for chunk in _chunks(len(out), left):
        products = left[a_rows[chunk]] * right[b_rows[chunk]]
        out[chunk] = products.sum(-1).reshape(out[chunk].shape)
    return out


@reference_kernel
def segment_softmax(ctx: phi.Context, values: Array, ids: Array, *, size: int, mode: str) -> Array:
    out = filled(ctx, values.shape, np.zeros((), values.dtype))
    is_valid, slots = checked_index("segment_softmax", ctx, ids, 0, size, 0, mode)
    if not (out.size and slots.size):
        return out
    rows = widened(flat(ctx, values, values.shape).reshape(len(values), -1)[is_valid])
    _, first, places = np.unique(slots, return_index=True, return_inverse=True)
    peaks, sums = rows[first], np.zeros_like(rows[first])
    np.maximum.at(peaks, places, rows)
    powers = np.exp(rows - peaks[places])
    np.add.at(sums, places, powers)
    out.reshape(len(values), -1)[is_valid] = powers / sums[places]
    return out
