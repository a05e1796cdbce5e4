"""The gradients of the ops in edges.py. They are made of ops, so they have gradients too."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from phi_lite_registry.dispatch.run import run

from .gradients import Backward, ForwardCall, as_int64, share_of, with_last_axes
from .slots import as_ids, as_index, backward_mode, slot_counts

#: The gradient of a minimum or maximum may always hold this many elements of messages at once.
_CHUNK = 1 << 22


def gather_reduce_gradient(call: ForwardCall) -> Backward:
    shape, _, _, weight_shape = call.shapes
    reduce, mode = call.attrs["reduce"], backward_mode(call)

    def by_head(array: Any) -> Any:
        """Flatten the axes that share one weight, which `gather_dot` then sums over."""
        rank = len(weight_shape)
        return call.xp.reshape(array, (*array.shape[:rank], math.prod(shape[rank:])))

    def of_sum(dout: Any, *, x: Any, sources: Any, targets: Any, weight: Any) -> Any:
        if reduce == "mean":
            dout = share_of(call, dout, slot_counts(call, targets, len(shape) - 1))
        slots, dx, dweight = as_index(call, targets), None, None
        if call.needs[0]:
            rows = as_ids(call, sources, shape[0])
            inputs = (dout, slots, rows) if weight is None else (dout, slots, rows, weight)
            dx = run("gather_reduce", *inputs, size=shape[0], mode=mode)
        if call.needs[3]:
            dweight = run("gather_dot", by_head(dout), slots, by_head(x), sources, mode=mode)
        return dx, None, None, dweight

    def without_x(dout: Any, *, sources: Any, targets: Any, weight: Any) -> Any:
        return of_sum(dout, x=None, sources=sources, targets=targets, weight=weight)

    def of_extreme(dout: Any, *, x: Any, sources: Any, targets: Any, weight: Any, out: Any) -> Any:
        return _extreme_gradients(call, dout, x, sources, targets, weight, out)

    if reduce in ("min", "max"):
        return of_extreme
    return of_sum if call.needs[3] else without_x


def _extreme_gradients(
    call: ForwardCall, dout: Any, x: Any, sources: Any, targets: Any, weight: Any, out: Any
) -> Any:
    """Share `dout` among the edges that tie for each result, a chunk of the edges at a time."""
    shape, (edges,), _, weight_shape = call.shapes
    size, mode = call.attrs["size"], backward_mode(call)
    take, add = partial(run, "take", mode=mode), partial(run, "segment_reduce", mode=mode)
    slots, ids = as_index(call, targets), as_ids(call, sources, shape[0])
    chunks = [slice(None)]
    if edges and all(type(one) is int for one in (edges, size, *shape)):  # else they are symbols
        # Each chunk makes a whole gradient, so with fewer edges the time would not be linear.
        step = max(size, shape[0], _CHUNK // max(math.prod(shape[1:]), 1), 1)
        chunks = [slice(start, start + step) for start in range(0, edges, step)]

    def weighted(rows: Any, chunk: slice) -> Any:
        if weight is None:
            return rows
        return rows * with_last_axes(weight[chunk], len(shape) - len(weight_shape))

    def is_tied(rows: Any, chunk: slice) -> Any:
        messages = weighted(rows, chunk)
        return (messages == take(out, slots[chunk])) | (messages != messages)  # a NaN always wins

    ties = sum(
        add(as_int64(call, is_tied(take(x, sources[chunk]), chunk)), targets[chunk], size=size)
        for chunk in chunks
    )
    shares, dx, dweights = share_of(call, dout, ties), 0, []
    for chunk in chunks:
        rows = take(x, sources[chunk])
        dmessages = run("where", is_tied(rows, chunk), take(shares, slots[chunk]), 0)
        if call.needs[0]:
            dx = dx + add(weighted(dmessages, chunk), ids[chunk], size=shape[0])
        if call.needs[3]:
            rank = len(weight_shape)
            by_head = (*rows.shape[:rank], math.prod(shape[rank:]))
            dweights.append(call.xp.reshape(dmessages * rows, by_head).sum(-1))
    return dx if call.needs[0] else None, None, None, call.xp.concat(dweights) if dweights else None


def gather_dot_gradient(call: ForwardCall) -> Backward:
    def backward(dout: Any, *, a: Any, a_index: Any, b: Any, b_index: Any) -> Any:
        def of_side(position: int, index: Any, other: Any, other_index: Any) -> Any:
            if not call.needs[position]:
                return None
            size, mode = call.shapes[position][0], backward_mode(call)
            rows = as_ids(call, index, size)
            return run("gather_reduce", other, other_index, rows, dout, size=size, mode=mode)

        return of_side(0, a_index, b, b_index), None, of_side(2, b_index, a, a_index), None

    return backward


def softmax_gradient(call: ForwardCall) -> Backward:
    def backward(dout: Any, *, ids: Any, out: Any) -> Any:
        size, mode = call.attrs["size"], backward_mode(call)
        sums = run("segment_reduce", out * dout, ids, size=size, mode=mode)
        return out * (dout - run("take", sums, as_index(call, ids), mode=mode)), None

    return backward
