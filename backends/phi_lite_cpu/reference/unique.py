from __future__ import annotations

import math

import numpy as np

import phi_lite as phi

from ..backend import Array
from .arrays import bits, filled, flat, reference_kernel, widened


@reference_kernel
def unique(
    ctx: phi.Context,
    x: Array,
    *,
    axis: int | None,
    return_index: bool,
    return_inverse: bool,
    return_counts: bool,
) -> Array | tuple[Array, ...]:
    outer, inner = (x.shape, ()) if axis is None else (x.shape[:1], x.shape[1:])
    count = math.prod(outer)
    rows = flat(ctx, x, x.shape).reshape(count, math.prod(inner))
    keys = widened(rows)
    # The sort is stable, and takes both zeros as equal, and all NaNs as equal and largest.
    order = np.lexsort(keys.T[::-1]) if keys.size else np.arange(count)
    ordered = keys[order]
    before, after = ordered[:-1], ordered[1:]
    is_first = np.ones(count, bool)
    is_first[1:] = ((before != after) & ((before == before) | (after == after))).any(axis=1)
    starts = np.flatnonzero(is_first)

    values = bits(rows)[order[starts]].view(x.dtype).reshape(len(starts), *inner)
    results = [filled(ctx, values.shape, values)]
    if return_index:
        results.append(order[starts])
    if return_inverse:
        results.append(inverse := ctx.empty(outer, "int64"))
        inverse.reshape(-1)[order] = np.cumsum(is_first) - 1
    if return_counts:
        results.append(np.diff(starts, append=count))
    return tuple(results) if len(results) > 1 else results[0]
