"""Shapes and strides, simplified and packed as the structs of `kernels/layout.cuh`."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np

from .runtime import Array

Shape: TypeAlias = tuple[int, ...]
#: (size, stride) of each axis, outermost first.
Axes: TypeAlias = list[tuple[int, int]]
#: A C++ type, and the bytes of a value of it.
Part: TypeAlias = tuple[str, bytes]

PACK_BYTES = 16
BITS = {1: "u8", 2: "u16", 4: "u32", 8: "u64", 16: "u128"}
#: Sizes and strides up to this use 32-bit arithmetic.
NARROW_LIMIT = 2**31 - 1
#: Ranks up to this share one compiled routine.
COMMON_RANK = 6

_Planner = TypeVar("_Planner", bound=Callable[..., Any])
_caches: list[Any] = []


def plan(planner: _Planner) -> _Planner:
    """Remember a function's recent results: working out a launch costs more than making it."""
    _caches.append(lru_cache(maxsize=512)(planner))
    return cast(_Planner, _caches[-1])


def forget_plans() -> None:
    for cache in _caches:
        cache.cache_clear()


class View(NamedTuple):
    """All that a plan may know of an array."""

    shape: Shape
    #: In bytes.
    strides: Shape
    dtype: np.dtype[Any]
    #: The address modulo 16.
    misalignment: int = 0

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def view_of(array: Array) -> View:
    return View(array.shape, array.strides, array.dtype, array.data.ptr % PACK_BYTES)


def dense_view(shape: Shape, dtype: np.dtype[Any]) -> View:
    """That of a new array."""
    return View(shape, tuple(step * dtype.itemsize for _, step in dense_axes(shape)), dtype)


@plan
def broadcast_shape(*shapes: Shape) -> Shape:
    """For shapes that are known to broadcast. NumPy's own stops at rank 32."""
    rank = max(map(len, shapes))
    padded = ((1,) * (rank - len(shape)) + shape for shape in shapes)
    return tuple(max(sizes) if all(sizes) else 0 for sizes in zip(*padded, strict=True))


def dense_axes(shape: Sequence[int]) -> Axes:
    return [(size, math.prod(shape[axis + 1 :])) for axis, size in enumerate(shape)]


def broadcast_axes(view: View, shape: Shape | None = None) -> Axes:
    """The axes of `view` as it broadcasts to `shape`, with strides in elements."""
    sizes, strides, itemsize = view.shape, view.strides, view.itemsize
    steps = [
        0 if size == 1 else stride // itemsize for size, stride in zip(sizes, strides, strict=True)
    ]
    shape = sizes if shape is None else shape
    return list(zip(shape, [0] * (len(shape) - len(sizes)) + steps, strict=True))


def merged(axes: Iterable[tuple[int, int]]) -> Axes:
    """The same elements in the same order, on as few axes as possible but at least one."""
    result: Axes = []
    for size, stride in axes:
        if size == 0:
            return [(0, 1)]
        if size == 1:
            continue
        if result and result[-1][1] == size * stride:
            size *= result.pop()[0]
        result.append((size, stride))
    return result or [(1, 0)]


def size_of(axes: Axes) -> int:
    return math.prod(size for size, _ in axes)


def is_packed(axes: Axes, lanes: int) -> bool:
    """Whether each run of `lanes` elements of merged `axes` lies side by side, or is one value."""
    size, stride = axes[-1]
    return stride in (0, 1) and (len(axes) == 1 or size % lanes == 0)


def lanes_for(itemsize: int, *layouts: Axes) -> int:
    """How many elements in a row a thread should take."""
    lanes = PACK_BYTES // itemsize
    return lanes if all(is_packed(axes, lanes) for axes in layouts) else min(lanes, 4)


def widen(view: View, axes: Axes, slice_rank: int) -> tuple[int, Axes, Axes]:
    """Split off the last `slice_rank` of the view's `axes`, to be moved in the widest units.

    Returns the bytes in a unit, the leading axes and the merged slice, with strides in units.
    """
    itemsize, misalignment = view.itemsize, view.misalignment
    cut = len(axes) - slice_rank
    leading, (*outer, (size, stride)) = axes[:cut], merged(axes[cut:])
    factor = 1
    if stride == 1:
        steps = (step for _, step in leading + outer)
        factor = math.gcd(PACK_BYTES // itemsize, misalignment // itemsize, size, *steps)
    leading, outer = ([(n, step // factor) for n, step in part] for part in (leading, outer))
    return itemsize * factor, leading, merged([*outer, (size // factor, stride)])


class Encoding:
    """The cheapest layout type that suits all of a routine's merged `layouts`.

    `extent` is the largest count that the routine divides, if more than their sizes. `dense` allows
    the type `Dense`; `general` prefers fewer compilations to speed.
    """

    def __init__(
        self, *layouts: Axes, extent: int = 0, dense: bool = False, general: bool = False
    ) -> None:
        rank = max(map(len, layouts), default=1)
        strides = [abs(stride) for axes in layouts for _, stride in axes]
        self.is_wide = max([extent, *strides, *map(size_of, layouts)]) > NARROW_LIMIT
        self.index = "u64" if self.is_wide else "u32"
        self._rank = 1 if rank == 1 and not general else max(rank, COMMON_RANK)
        self._is_dense = (
            dense and rank == 1 and all(size == 1 or step == 1 for ((size, step),) in layouts)
        )
        self.name = "Dense" if self._is_dense else f"Strided<{self.index}, {self._rank}>"

    def axis(self, size: int, stride: int = 0) -> bytes:
        size = max(size, 1)
        shift = (size - 1).bit_length()
        magic = (((1 << shift) - size) << (64 if self.is_wide else 32)) // size + 1
        return struct.pack("3Qq" if self.is_wide else "3Ii", size, magic, shift, stride)

    def layouts(self, *layouts: Axes) -> bytes:
        return b"".join(map(self._layout, layouts))

    def _layout(self, axes: Axes) -> bytes:
        if self._is_dense:
            return struct.pack("q", size_of(axes))
        inner, outer_stride = (axes[:0:-1], axes[0][1]) if len(axes) > 1 else (axes, 0)
        head = struct.pack("3q" if self.is_wide else "q2i", size_of(axes), len(inner), outer_stride)
        body = b"".join(self.axis(*axis) for axis in inner)
        return head + body.ljust(len(body) // len(inner) * max(self._rank - 1, 1), b"\0")
