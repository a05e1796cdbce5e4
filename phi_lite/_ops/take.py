"""Ops that read or reduce along one axis. Each is the other's gradient."""

from __future__ import annotations

import math
from typing import Any

from phi_lite_registry.dispatch.run import run
from phi_lite_registry.model.dtypes import DEFAULT_DTYPES, kind_of
from phi_lite_registry.model.errors import InvalidArgumentError, out_of_range_messages
from phi_lite_registry.model.schema import ArraySpec, Movement

from .attributes import MODES, axis_of, choice, waits_to_raise
from .definition import define_built_in
from .entry import Array, ArrayT, Literals, Mode, runner
from .gradients import Backward, ForwardCall, as_int64, share_of
from .promotion import fill_value_as, index_dtype
from .reductions import Reduce, reduction_named, reduction_tolerance, require_reducible
from .shapes import may_be_equal, require_countable
from .slots import as_index, backward_mode, bad_id, size_from, size_or_none, slot_counts


def take(
    x: ArrayT | Literals,
    index: Array | Literals,
    *,
    axis: int = 0,
    mode: Mode = "raise",
    fill_value: complex = 0,
    out: ArrayT | None = None,
) -> ArrayT:
    """Return the slices of `x` along `axis` that `index` names; with `axis=0` it is `x[index]`.

    `index` has any rank, and its axes replace `axis`. Negative values count from the end. One
    outside the axis raises `OutOfRangeError`, takes the nearest slice (`"clip"`) or gives
    `fill_value` (`"fill"`).
    """
    result: ArrayT = runner()(
        "take", x, index, axis=axis, mode=mode, fill_value=fill_value, out=out
    )
    return result


def _infer_take(x: ArraySpec, index: ArraySpec, *, axis: int, **_: Any) -> ArraySpec:
    shape = (*x.shape[:axis], *index.shape, *x.shape[axis + 1 :])
    return ArraySpec(require_countable("take", shape), x.dtype)


def _check_take(
    x: ArraySpec, index: ArraySpec, *, axis: Any, mode: Any, fill_value: Any
) -> dict[str, Any]:
    op = "take"
    dtype = index_dtype(op, index)
    choice(op, "mode", mode, MODES)
    axis = _sliced_axis(op, "x", x, axis)
    _infer_take(x, index, axis=axis)
    return {"index": dtype, "axis": axis, "fill_value": fill_value_as(op, fill_value, x.dtype)}


def _sliced_axis(op: str, name: str, array: ArraySpec, axis: Any) -> int:
    if not array.shape:
        raise InvalidArgumentError(f"{op}: {name} is 0-d, so it has no axis. Reshape it to (1,).")
    return axis_of(op, axis, len(array.shape), name)


def _take_gradient(call: ForwardCall) -> Backward:
    def backward(dout: Any, *, index: Any) -> Any:
        shape, axis = call.shapes[0], call.attrs["axis"]
        count = math.prod(call.shapes[1])
        slices = call.xp.reshape(dout, (*shape[:axis], count, *shape[axis + 1 :]))
        ids = call.xp.reshape(as_int64(call, index), (count,))
        ids = ids + (ids < 0) * shape[axis]
        mode = backward_mode(call)
        return run("segment_reduce", slices, ids, size=shape[axis], axis=axis, mode=mode), None

    return backward


define_built_in(
    take,
    check=_check_take,
    infer=_infer_take,
    gradient=_take_gradient,
    waits=waits_to_raise,
    movement=Movement(("x",), fill="fill_value"),
    tuple_advice=(("index", "For the elements x[rows, cols], call gather_nd(x, index)"),),
)


def segment_reduce(
    values: ArrayT | Literals,
    ids: Array | Literals,
    *,
    size: int | None = None,
    reduce: Reduce = "add",
    axis: int = 0,
    mode: Mode = "raise",
    out: ArrayT | None = None,
) -> ArrayT:
    """Reduce the slices of `values` along `axis` into `size` slots, each into that of its id.

    `ids` is 1-d, in any order, and an empty slot is 0. A negative id is out of range, so
    `mode="fill"` skips padding of -1. With no `size`, it is `ids.max() + 1`, which waits for the
    device. One backend gives the same bits on every run.
    """
    result: ArrayT = runner()(
        "segment_reduce", values, ids, size=size, reduce=reduce, axis=axis, mode=mode, out=out
    )
    return result


def _infer_segments(
    values: ArraySpec, ids: ArraySpec, *, size: int | None, axis: int, **_: Any
) -> ArraySpec:
    shape = (*values.shape[:axis], size, *values.shape[axis + 1 :])
    return ArraySpec(require_countable("segment_reduce", shape), values.dtype)


def _check_segments(
    values: ArraySpec, ids: ArraySpec, *, size: Any, reduce: Any, axis: Any, mode: Any
) -> dict[str, Any]:
    op = "segment_reduce"
    dtype = index_dtype(op, ids, "ids")
    choice(op, "mode", mode, MODES)
    reduce = reduction_named(op, reduce)
    require_reducible(op, reduce, "values", values.dtype)
    size, axis = size_or_none(op, size), _sliced_axis(op, "values", values, axis)
    if len(ids.shape) != 1 or not may_be_equal(ids.shape[0], values.shape[axis]):
        raise InvalidArgumentError(
            f"{op}: ids has shape {ids.shape}, but values, of shape {values.shape}, needs one id "
            f"for each of the {values.shape[axis]} slices along axis {axis}. "
            "Pass 1-d ids of that length, or choose another axis."
        )
    _infer_segments(values, ids, size=size, axis=axis)
    is_mean_of_integers = reduce == "mean" and kind_of(values.dtype) in "biu"
    casts = {"ids": dtype, "values": DEFAULT_DTYPES["f"] if is_mean_of_integers else values.dtype}
    return {**casts, "size": size, "reduce": reduce, "axis": axis}


def _segments_gradient(call: ForwardCall) -> Backward:
    size, axis, reduce = (call.attrs[name] for name in ("size", "axis", "reduce"))
    mode = backward_mode(call)

    def spread(slots: Any, ids: Any) -> Any:
        """Give each slice its slot's value."""
        return run("take", slots, as_index(call, ids), axis=axis, mode=mode)

    def of_sum(dout: Any, *, ids: Any) -> Any:
        return spread(dout, ids), None

    def of_mean(dout: Any, *, ids: Any) -> Any:
        counts = slot_counts(call, ids, dout.ndim - axis - 1)
        return spread(share_of(call, dout, counts), ids), None

    def of_extreme(dout: Any, *, values: Any, ids: Any, out: Any) -> Any:
        is_tied = (values == spread(out, ids)) | (values != values)  # a NaN is its slot's result
        ties = run("segment_reduce", as_int64(call, is_tied), ids, size=size, axis=axis, mode=mode)
        shares = spread(share_of(call, dout, ties), ids)
        return run("where", is_tied, shares, 0), None

    return {"add": of_sum, "mean": of_mean}.get(reduce, of_extreme)


define_built_in(
    segment_reduce,
    symbolic=["size"],
    default_size=size_from(1),
    check=_check_segments,
    infer=_infer_segments,
    tolerance=reduction_tolerance,
    gradient=_segments_gradient,
    waits=waits_to_raise,
)
out_of_range_messages["segment_reduce"] = bad_id
