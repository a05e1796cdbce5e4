"""Ops that pass messages along the edges of a graph, without making a row for each edge."""

from __future__ import annotations

from typing import Any

from phi_lite_registry.model.dtypes import DType, kind_of
from phi_lite_registry.model.errors import InvalidArgumentError, out_of_range_messages
from phi_lite_registry.model.schema import ArraySpec

from .attributes import MODES, choice, waits_to_raise
from .definition import define_built_in
from .edge_gradients import gather_dot_gradient, gather_reduce_gradient, softmax_gradient
from .entry import Array, ArrayT, Literals, Mode, runner
from .promotion import index_dtype, promote
from .reductions import Reduce, reduction_named, reduction_tolerance
from .shapes import may_be_equal, may_match, require_countable
from .slots import bad_id, size_from, size_or_none


def _float_dtype(op: str, **inputs: ArraySpec) -> DType:
    """Return the dtype to which the inputs promote. A list takes that of an array beside it."""
    arrays = {name: spec for name, spec in inputs.items() if spec.origin == "array"} or inputs
    for name, spec in arrays.items():
        if kind_of(spec.dtype) != "f":
            raise InvalidArgumentError(
                f"{op}: {name} must have a real floating-point dtype, not {spec.dtype}. "
                "Cast it to float32."
            )
    dtypes = [spec.dtype for spec in arrays.values()]
    found = promote(dtypes[0], dtypes[-1])
    assert found is not None
    return found


def _edge_dtypes(op: str, **indices: ArraySpec) -> dict[str, DType]:
    dtypes = {name: index_dtype(op, index, name) for name, index in indices.items()}
    first, second = (index.shape for index in indices.values())
    if len(first) != 1 or not may_match(first, second):
        shapes = " and ".join(f"{name} has shape {one.shape}" for name, one in indices.items())
        raise InvalidArgumentError(
            f"{op}: {shapes}. Pass two 1-d arrays of one length, with an element for each edge."
        )
    return dtypes


def _bad_row(name: str, table: str, position: tuple[int, ...], value: int, size: int) -> str:
    advice = f'Use {-size} to {size - 1}, or mode="clip" or' if size else "It has no row, so use"
    return (
        f"{name}{list(position)} is {value}, out of range for axis 0 of {table} with size {size}. "
        f'{advice} mode="fill".'
    )


def gather_reduce(
    x: ArrayT | Literals,
    sources: Array | Literals,
    targets: Array | Literals,
    weight: ArrayT | Literals | None = None,
    *,
    size: int | None = None,
    reduce: Reduce = "add",
    mode: Mode = "raise",
) -> ArrayT:
    """Reduce `weight[e] * x[sources[e]]` into slot `targets[e]`, for each edge `e`.

    It equals `segment_reduce(weight * take(x, sources), targets)`, and makes no row for each edge.
    The shape of `weight` is a prefix of `(edges, *x.shape[1:])`: it holds one weight for each
    edge, each head or each element.
    """
    inputs = (x, sources, targets) if weight is None else (x, sources, targets, weight)
    result: ArrayT = runner()("gather_reduce", *inputs, size=size, reduce=reduce, mode=mode)
    return result


def _infer_reduce(x: ArraySpec, *_inputs: Any, size: int | None, **_: Any) -> ArraySpec:
    return ArraySpec(require_countable("gather_reduce", (size, *x.shape[1:])), x.dtype)


def _check_reduce(
    x: ArraySpec,
    sources: ArraySpec,
    targets: ArraySpec,
    weight: ArraySpec | None,
    *,
    size: Any,
    reduce: Any,
    mode: Any,
) -> dict[str, Any]:
    op = "gather_reduce"
    indices = _edge_dtypes(op, sources=sources, targets=targets)
    choice(op, "mode", mode, MODES)
    size, reduce = size_or_none(op, size), reduction_named(op, reduce)
    if not x.shape:
        raise InvalidArgumentError(f"{op}: x is 0-d, so it has no rows. Reshape it to (1,).")
    messages = (*sources.shape, *x.shape[1:])
    if weight and not (weight.shape and may_match(weight.shape, messages[: len(weight.shape)])):
        raise InvalidArgumentError(
            f"{op}: weight has shape {weight.shape}, which is not the start of {messages}. Pass "
            f"one weight for each edge, of shape {messages[:1]}, or for each head or element."
        )
    dtype = _float_dtype(op, x=x, weight=weight) if weight else _float_dtype(op, x=x)
    _infer_reduce(x, size=size)
    return {**indices, "x": dtype, "weight": dtype, "size": size, "reduce": reduce}


def _bad_edge(position: tuple[int, ...], value: int, which: int, size: int) -> str:
    if which:
        return bad_id(position, value, 0, size, "targets")
    return _bad_row("sources", "x", position, value, size)


define_built_in(
    gather_reduce,
    optional=["weight"],
    kinds="f",
    symbolic=["size"],
    default_size=size_from(2),
    check=_check_reduce,
    infer=_infer_reduce,
    tolerance=reduction_tolerance,
    gradient=gather_reduce_gradient,
    waits=waits_to_raise,
)
out_of_range_messages["gather_reduce"] = _bad_edge


def gather_dot(
    a: ArrayT | Literals,
    a_index: Array | Literals,
    b: ArrayT | Literals,
    b_index: Array | Literals,
    *,
    mode: Mode = "raise",
) -> ArrayT:
    """Return the dot product of `a[a_index[e]]` and `b[b_index[e]]`, for each edge `e`.

    It equals `(take(a, a_index) * take(b, b_index)).sum(-1)`, and makes no row for each edge.
    `a` and `b` have the same shape after axis 0, and any axes before the last one are heads.
    """
    result: ArrayT = runner()("gather_dot", a, a_index, b, b_index, mode=mode)
    return result


def _infer_dot(a: ArraySpec, a_index: ArraySpec, *_inputs: Any, **_: Any) -> ArraySpec:
    return ArraySpec(require_countable("gather_dot", (*a_index.shape, *a.shape[1:-1])), a.dtype)


def _check_dot(
    a: ArraySpec, a_index: ArraySpec, b: ArraySpec, b_index: ArraySpec, *, mode: Any
) -> dict[str, Any]:
    op = "gather_dot"
    indices = _edge_dtypes(op, a_index=a_index, b_index=b_index)
    choice(op, "mode", mode, MODES)
    if len(a.shape) < 2 or not may_match(a.shape[1:], b.shape[1:]):
        raise InvalidArgumentError(
            f"{op}: a has shape {a.shape} and b has shape {b.shape}. Pass arrays of rank 2 or "
            "more that have the same shape after axis 0."
        )
    dtype = _float_dtype(op, a=a, b=b)
    _infer_dot(a, a_index)
    return {**indices, "a": dtype, "b": dtype}


def _bad_pair(position: tuple[int, ...], value: int, which: int, size: int) -> str:
    return _bad_row(f"{'ab'[which]}_index", "ab"[which], position, value, size)


define_built_in(
    gather_dot,
    kinds="f",
    check=_check_dot,
    infer=_infer_dot,
    tolerance="rounding",
    gradient=gather_dot_gradient,
    waits=waits_to_raise,
)
out_of_range_messages["gather_dot"] = _bad_pair


def segment_softmax(
    values: ArrayT | Literals,
    ids: Array | Literals,
    *,
    size: int | None = None,
    mode: Mode = "raise",
) -> ArrayT:
    """Return the softmax of `values` along axis 0, within each group of slices that share an id.

    Each segment is shifted by its maximum. `ids`, `size` and `mode` are those of `segment_reduce`,
    and a slice that `mode="fill"` skips gives zeros.
    """
    result: ArrayT = runner()("segment_softmax", values, ids, size=size, mode=mode)
    return result


def _check_softmax(values: ArraySpec, ids: ArraySpec, *, size: Any, mode: Any) -> dict[str, Any]:
    op = "segment_softmax"
    dtype = index_dtype(op, ids, "ids")
    choice(op, "mode", mode, MODES)
    size = size_or_none(op, size)
    if len(ids.shape) != 1 or not values.shape or not may_be_equal(*ids.shape, values.shape[0]):
        raise InvalidArgumentError(
            f"{op}: ids has shape {ids.shape} and values has shape {values.shape}. "
            "Pass 1-d ids, with one for each slice of values along axis 0."
        )
    require_countable(op, (size, *values.shape[1:]))
    return {"values": _float_dtype(op, values=values), "ids": dtype, "size": size}


define_built_in(
    segment_softmax,
    kinds="f",
    symbolic=["size"],
    default_size=size_from(1),
    check=_check_softmax,
    infer=lambda values, ids, **_: ArraySpec(values.shape, values.dtype),
    tolerance="rounding",
    gradient=softmax_gradient,
    waits=waits_to_raise,
)
out_of_range_messages["segment_softmax"] = bad_id
