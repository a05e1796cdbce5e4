"""Chooses how an elementwise routine visits its inputs; see `kernels/walk.cuh`."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .layout import (
    PACK_BYTES,
    Axes,
    Encoding,
    Shape,
    View,
    broadcast_axes,
    dense_axes,
    lanes_for,
    merged,
)
from .routine import THREADS, Routine, blocks_for, words

_SQUARES = 16  # along each side of a block's tile
_MIN_SIDE = 24  # thinner matrices would leave most of a tile idle
_MIN_TILED = 1 << 14
_MAX_TILED = 1 << 38  # keeps the tile numbers in 32 bits


def elementwise(
    file: str,
    name: str,
    types: Sequence[str],
    *,
    inputs: Sequence[View],
    shape: Shape,
    itemsize: int,
    outputs: int = 1,
) -> Routine:
    """The routine `name<types..., Walk>`, to be called with the inputs' and outputs' addresses.

    `itemsize` is that of the widest array.
    """
    operands = [broadcast_axes(view, shape) for view in inputs]
    if (row_axis := turned_axis(operands)) is not None:
        walk, tail, blocks = _tile_walk([*operands, dense_axes(shape)], row_axis, itemsize)
    else:
        layouts = [merged(axes) for axes in operands]
        encoding = Encoding(*layouts, dense=not any(view.misalignment for view in inputs))
        lanes = lanes_for(itemsize, *layouts)
        walk = f"RowWalk<{encoding.name}, {len(inputs)}, {lanes}>"
        tail, blocks = encoding.layouts(*layouts), blocks_for(math.prod(shape), THREADS * lanes)
    instance = f"{name}<{', '.join([*types, walk])}>"
    return Routine(file, instance, f"{len(inputs) + outputs}q", tail, blocks=blocks)


def turned_axis(operands: Sequence[Axes]) -> int | None:
    """An axis along which some operand is packed more tightly than along its last, if it pays."""
    shape = [size for size, _ in operands[0]]
    if not _MIN_TILED <= math.prod(shape) < _MAX_TILED:
        return None
    last = _last_axis(operands[0])
    for axes in operands:
        candidates = [
            (abs(stride), axis)
            for axis, (size, stride) in enumerate(axes[:last])
            if stride and size >= _MIN_SIDE
        ]
        if candidates and shape[last] >= _MIN_SIDE and min(candidates)[0] < abs(axes[last][1]):
            return min(candidates)[1]
    return None


def _last_axis(axes: Axes) -> int:
    return max(axis for axis, (size, _) in enumerate(axes) if size > 1)


def _tile_walk(operands: list[Axes], row_axis: int, itemsize: int) -> tuple[str, bytes, int]:
    column_axis = _last_axis(operands[0])
    side = min(PACK_BYTES // itemsize, 4)
    rows, columns = operands[0][row_axis][0], operands[0][column_axis][0]
    down, across = (blocks_for(size, _SQUARES * side) for size in (rows, columns))
    planes = [merged(axes[:row_axis] + axes[row_axis + 1 : column_axis]) for axes in operands]
    encoding = Encoding(*planes, general=True)
    tail = words(rows, columns) + Encoding().axis(across) + Encoding().axis(down)
    for axes, plane in zip(operands, planes, strict=True):
        row_stride, column_stride = axes[row_axis][1], axes[column_axis][1]
        column_major = 0 < abs(row_stride) < abs(column_stride) or column_stride == 0
        tail += words(row_stride, column_stride, column_major) + encoding.layouts(plane)
    blocks = down * across * math.prod(size for size, _ in planes[0])
    return f"TileWalk<{encoding.name}, {len(operands) - 1}, {side}>", tail, blocks
