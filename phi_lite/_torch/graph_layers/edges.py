"""Checks indices and calls the ops on edges, with the errors and aliasing of the unfused layer."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._ops.edges import gather_dot, gather_reduce, segment_softmax
from ..._ops.entry import Mode
from ..._ops.take import take
from ..aten.operators import left_to_pytorch
from ..aten.translations import DeclinedError

HOOKS = "it has hooks"
NARROW = "PyTorch sums in 16 bits"
UNUSUAL = "unusual arguments"
BAD_INDEX = "an index is out of range"
WIDE_FLOATS = torch.float32, torch.float64
_MODULE_HOOKS = "_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"


class Rows(NamedTuple):
    """Describes `weight * table.index_select(node_dim, index)`, which is not computed."""

    table: Tensor
    index: Tensor
    weight: Tensor | None = None


def is_plain(value: object) -> bool:
    return type(value) in (Tensor, torch.nn.Parameter) and value.layout is torch.strided  # type: ignore[attr-defined]


def refuse_hooks(module: torch.nn.Module) -> None:
    """Decline the call if a module that fusing skips, or may run twice, has hooks."""
    hooks = [getattr(module, name) for name in _MODULE_HOOKS]
    if any(hooks) or torch.nn.modules.module._has_any_global_hook():
        raise DeclinedError(HOOKS)


def checked(index: Tensor, size: int) -> Tensor:
    """Return `index` as a plain tensor. Like the layer, refuse a value outside `range(size)`."""
    index = index if is_plain(index) else index.as_tensor()  # a row of an `EdgeIndex`
    if size <= 0:
        raise DeclinedError(BAD_INDEX)
    if index.is_cuda:
        # One launch, no wait, and the device-side assert that the layer's own gather would give.
        flags = index.new_empty((), dtype=torch.uint8).expand(size)
        left_to_pytorch(lambda: flags.gather(0, index))
    else:
        least, most = index.aminmax()
        if least.item() < 0 or most.item() >= size:
            raise DeclinedError(BAD_INDEX)
    return index


def _mode(index: Tensor) -> Mode:
    """On a GPU "raise" would wait. On a CPU it spares the backward pass a look at the index."""
    return "fill" if index.is_cuda else "raise"


def _copy_if_recorded(tensor: Tensor, other: Tensor) -> Tensor:
    """Return a copy of `tensor` if autograd is recording `other`, and else `tensor` itself.

    The ops save tensors for the backward pass that the layer does not, such as the table in place
    of its gathered rows. The program must stay free to change those in place.
    """
    is_recorded = other.requires_grad and torch.is_grad_enabled()
    return tensor.clone(memory_format=torch.contiguous_format) if is_recorded else tensor


def reduced(rows: Rows, targets: Tensor, size: int, reduce: Any) -> Tensor:
    """Reduce rows into their targets, along axis 0. Both indices have been checked."""
    x, sources, weight = rows
    if weight is not None:
        x = _copy_if_recorded(x, weight)
        if not x.requires_grad:  # else the layer saves the weight too
            weight = _copy_if_recorded(weight, weight)
    return gather_reduce(x, sources, targets, weight, size=size, reduce=reduce, mode=_mode(targets))


def dot(a: Rows, b: Rows, copy: bool = True) -> Tensor:
    """Return the dot products. Pass `copy=False` if the program cannot change the tables."""
    left = _copy_if_recorded(a.table, b.table) if copy else a.table
    right = _copy_if_recorded(b.table, a.table) if copy else b.table
    return gather_dot(left, a.index, right, b.index, mode=_mode(a.index))


def gathered(rows: Rows) -> Tensor:
    return take(rows.table, rows.index, mode=_mode(rows.index))


def softmax(scores: Tensor, targets: Tensor, size: int) -> Tensor:
    weights = segment_softmax(scores, targets, size=size, mode=_mode(targets))
    return _copy_if_recorded(weights, weights)  # which the layer may return
