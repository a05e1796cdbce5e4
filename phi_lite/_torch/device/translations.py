"""Serves a call with the phi-lite ops that the backend has kernels for."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from phi_lite_registry.catalog.options import overriding
from phi_lite_registry.dispatch import selection
from phi_lite_registry.model.errors import (
    InvalidArgumentError,
    KernelNotFoundError,
    OutOfRangeError,
)
from phi_lite_registry.model.kernel import Kernel

from ..aten.operators import PREFIX, dtype_name
from ..aten.selection import Choice
from ..aten.translations import DeclinedError, Translation, run
from . import host
from .ops import DECLINED, DeviceCall
from .results import expected_of, with_strides


class Lowering(NamedTuple):
    """How one phi-lite op computes an ATen op."""

    #: The phi-lite op that does the work.
    op: str
    #: Takes the ATen op's arguments. `None` for a translation that `accelerate` uses too.
    compute: Callable[..., Any] | None = None
    #: The position of the argument whose dtype picks the phi-lite kernel.
    keyed: int = 0


def require(condition: object, reason: str) -> None:
    if not condition:
        raise DeclinedError(reason)


def _where(condition: Any, x: Any, y: Any) -> Any:
    require(condition.dtype is torch.bool and x.dtype is y.dtype, "mixed dtypes")
    require(not (condition.is_cpu or x.is_cpu or y.is_cpu), "a number on the CPU")
    return run("where", condition, x, y)


def _masked_fill(x: Any, mask: Any, value: Any) -> Any:
    filling = x.new_empty(()).fill_(value)
    return _where(mask, filling, x)


def _nonzero(x: Any) -> Any:
    require(x.dim(), "a 0-d tensor")
    return run("where_index", x).t().contiguous().t()  # column-major, as PyTorch's is


def _count_nonzero(x: Any, dim: Sequence[int]) -> Any:
    require(x.dim(), "a 0-d tensor")
    return run("count_nonzero", x, axis=tuple(dim) or None)


def _gather_slices(x: Any, axis: int, index: Any) -> Any:
    is_usual = index.dtype in (torch.int64, torch.int32) and index.numel() and x.numel()
    require(is_usual and not index.is_cpu and 0 <= axis < x.dim(), "an unusual index")
    points = index.unsqueeze(-1).expand(*x.shape[:axis], *index.shape, 1)
    return run("gather_nd", x, points, batch_dims=axis)


def _index_select(x: Any, dim: int, index: Any) -> Any:
    require(x.dim() and index.dim() == 1 and index.numel(), "a 0-d or empty tensor")
    if index.cpu().min() < 0:
        raise OutOfRangeError("PyTorch raises the error for a negative index.")
    return _gather_slices(x, dim % x.dim(), index)


def _index(x: Any, indices: Sequence[Any]) -> Any:
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    require(len(axes) == 1 and indices[axes[0]].dim(), "several indices")
    return _gather_slices(x, axes[0], indices[axes[0]])


def _index_by_mask(x: Any, indices: Sequence[Any]) -> Any:
    mask = indices[0]
    is_whole = len(indices) == 1 and mask.dtype is torch.bool and mask.shape == x.shape
    require(is_whole and x.numel() and x.dim() and not mask.is_cpu, "no mask of every element")
    return run("masked_select", x, mask)


_SCATTER = (Lowering("scatter_nd"),)
#: By ATen op, in the order in which they are tried. In-place and `out` forms follow from these.
_LOWERINGS: dict[str, Sequence[Lowering]] = {
    "where.self": [Lowering("where", _where, keyed=1)],
    "masked_fill.Scalar": [Lowering("where", _masked_fill)],
    "masked_fill.Tensor": [Lowering("where", _masked_fill)],
    "nonzero": [Lowering("where_index", _nonzero), Lowering("nonzero")],
    "count_nonzero.dim_IntList": [Lowering("count_nonzero", _count_nonzero)],
    "masked_select": [Lowering("masked_select")],
    "index_select": [Lowering("gather_nd", _index_select), Lowering("take")],
    "gather": [Lowering("take")],
    "index.Tensor": [
        *(Lowering("gather_nd", _index), Lowering("masked_select", _index_by_mask)),
        *(Lowering("take"), Lowering("boolean_mask")),
    ],
    "_index_put_impl_": [Lowering("boolean_scatter"), *_SCATTER],
    "masked_scatter_": [Lowering("masked_scatter")],
    "index_add": _SCATTER,
    "scatter_add": _SCATTER,
    "scatter_reduce.two": _SCATTER,
}
LOWERINGS = {PREFIX + name: lowerings for name, lowerings in _LOWERINGS.items()}


def kernels_for(lowering: Lowering, call: DeviceCall) -> list[Kernel]:
    dtype = dtype_name(getattr(call.args[lowering.keyed], "dtype", None))
    return [
        k for k in selection.kernels_on(lowering.op, call.device.place.backend) if dtype in k.dtypes
    ]


def translation_choices(call: DeviceCall) -> Iterator[Choice]:
    offered = set()
    for lowering in LOWERINGS.get(call.op.name, ()):
        if lowering.compute not in offered and (kernels := kernels_for(lowering, call)):
            offered.add(lowering.compute)
            note = f"phi-lite translates it to {lowering.op}, unless the call is an unusual one."
            yield Choice(kernels[0], partial(_translate, call, lowering.compute), note)


def _translate(call: DeviceCall, compute: Callable[..., Any] | None) -> Any:
    expected = expected_of(call)
    try:
        with overriding({"fallback": "error", "kernel": None}):
            if compute is not None:
                return with_strides(compute(*call.args, **call.kwargs), expected)
            return Translation(call.op)(None, *call.args, **call.kwargs)
    except (DeclinedError, KernelNotFoundError):
        pass  # phi-lite's ops write nothing before they raise
    except (InvalidArgumentError, OutOfRangeError):
        host.try_on_host(call)  # for PyTorch's own error, if it has one
    return DECLINED
