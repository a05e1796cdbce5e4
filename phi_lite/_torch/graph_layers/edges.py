"""The edges of one call, and the ops along them."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._ops.edges import gather_dot, gather_reduce, segment_softmax
from ..._ops.entry import Mode
from ..._ops.take import take
from ..aten.operators import left_to_pytorch
from ..aten.translations import DeclinedError

NARROW = "PyTorch sums in 16 bits"
UNUSUAL = "unusual arguments"
BAD_INDEX = "an index is out of range"
WIDE_FLOATS = torch.float32, torch.float64


class Rows(NamedTuple):
    """Stands for `weight * table.index_select(node_dim, index)`, in code that we have read."""

    table: Tensor
    index: Tensor
    weight: Tensor | None = None


def is_plain(value: object) -> bool:
    return type(value) in (Tensor, torch.nn.Parameter) and value.layout is torch.strided  # type: ignore[attr-defined]


def plain_index(index: Tensor) -> Tensor:
    """Return a row of an `edge_index` as a tensor. That of an `EdgeIndex` is an `Index`."""
    return index if is_plain(index) else index.as_tensor()


def checked(index: Tensor, size: int) -> Tensor:
    """Refuse what the layer would: an index that is negative, or not below `size`."""
    index = plain_index(index)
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


def _kept(table: Tensor, other: Tensor | None) -> Tensor:
    """Return a copy of `table` if the gradient of `other` will need it.

    The layer would keep the gathered rows, so the program is free to change `table` in place.
    """
    is_needed = other is not None and other.requires_grad and torch.is_grad_enabled()
    return table.clone(memory_format=torch.contiguous_format) if is_needed else table


def reduced(rows: Rows, targets: Tensor, size: int, reduce: Any) -> Tensor:
    """Reduce rows into their targets, along axis 0. Both indices have been checked."""
    x, sources, weight = _kept(rows.table, rows.weight), rows.index, rows.weight
    return gather_reduce(x, sources, targets, weight, size=size, reduce=reduce, mode=_mode(targets))


def dot(a: Rows, b: Rows, are_ours: bool = False) -> Tensor:
    """Return the dot products. `are_ours` says that the program cannot change the tables."""
    if not are_ours:
        a, b = Rows(_kept(a.table, b.table), a.index), Rows(_kept(b.table, a.table), b.index)
    return gather_dot(a.table, a.index, b.table, b.index, mode=_mode(a.index))


def gathered(rows: Rows) -> Tensor:
    return take(rows.table, rows.index, mode=_mode(rows.index))


def softmax(scores: Tensor, targets: Tensor, size: int) -> Tensor:
    return segment_softmax(scores, targets, size=size, mode=_mode(targets))
