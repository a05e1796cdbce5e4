"""What `gather_nd` and `scatter_nd` share: reading an index, and naming a bad one."""

from __future__ import annotations

import struct

import numpy as np

import phi_lite as phi

from ..context import CudaContext
from ..layout import (
    COMMON_RANK,
    Axes,
    Encoding,
    Part,
    Shape,
    View,
    broadcast_axes,
    merged,
    size_of,
)
from ..routine import Routine, blocks_for, words

_MAX_SEARCH_BLOCKS = 1024


class Indexer:
    """The struct of that name in `kernels/index.cuh`. `target` has the batch and indexed axes."""

    def __init__(self, index: View, target: Axes, batch_dims: int, mode: str) -> None:
        *rows, (depth, step) = broadcast_axes(index)
        batches = target[:batch_dims] + [(size, 0) for size, _ in rows[batch_dims:]]
        self.layouts = merged(rows), merged(batches)
        self.rows = size_of(rows)
        self.room = max(depth, COMMON_RANK)
        self._head = struct.pack("2i2q", depth, index.itemsize == 8, mode == "clip", step)
        self._axes = b"".join(words(*axis) for axis in target[batch_dims:]).ljust(16 * self.room)

    def encoded(self, encoding: Encoding) -> Part:
        data = self._head + encoding.layouts(*self.layouts) + self._axes
        return f"Indexer<{encoding.name}, {self.room}>", data


def _search(index: View, sizes: Shape, mode: str) -> tuple[Routine, int, Shape]:
    """The routine, its blocks, and the shape that it walks, which leaves out repeated rows."""
    *rows, last = broadcast_axes(index)
    axes = [*((size if stride else 1, stride) for size, stride in rows), last]
    encoding, room = Encoding(merged(axes), general=True), max(len(sizes), COMMON_RANK)
    tail = struct.pack("2iq", len(sizes), index.itemsize == 8, mode == "clip")
    tail += encoding.layouts(merged(axes)) + words(*sizes).ljust(8 * room)
    routine = Routine("bad_index.cu", f"FindBadIndex<{encoding.name}, {room}>", "2q", tail)
    blocks = min(blocks_for(size_of(axes)), _MAX_SEARCH_BLOCKS)
    return routine, blocks, tuple(size for size, _ in axes)


def check_index(
    ctx: CudaContext,
    op: str,
    x_shape: Shape,
    index: View,
    index_at: int,
    batch_dims: int,
    mode: str,
) -> None:
    """Raise for the first bad element of `index`, if `mode` has any. This waits."""
    depth = index.shape[-1]
    sizes = x_shape[batch_dims : batch_dims + depth]
    if not index.size or mode == "fill" or (mode == "clip" and all(sizes)):
        return
    routine, blocks, shape = _search(index, sizes, mode)
    ctx.refuse_capture()
    with ctx.activate():
        on_device = ctx.output((blocks, 2), np.dtype("int64"))
        routine(ctx, index_at, on_device.data.ptr, blocks=blocks)
        findings = ctx.copy_to_host(on_device)
    flat, value = map(int, findings[findings[:, 0].view("uint64").argmin()])
    if flat < 0:
        return
    position: list[int] = []
    for size in reversed(shape):
        flat, coordinate = divmod(flat, size)
        position.insert(0, coordinate)
    raise phi.OutOfRangeError.at(
        op, position, value, batch_dims + position[-1], sizes[position[-1]]
    )
