"""Copies and casts on the device. CuPy's own would flush subnormals to zero."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .context import BYTE, CudaContext
from .layout import BITS, PACK_BYTES, Shape, View, broadcast_axes, dense_view, plan, view_of
from .routine import Routine
from .runtime import Array, cuda
from .walk import elementwise, turned_axis

Allocate = Callable[[Shape, np.dtype[Any]], Array]

#: The structs of `kernels/dtypes.cuh`.
DTYPES = {
    "bool": "Bool",
    **{f"int{bits}": f"Integer<i{bits}>" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"Integer<u{bits}>" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"Float{bits}" for bits in (16, 32, 64)},
    "bfloat16": "BFloat16",
    "complex64": "Complex<Float32>",
    "complex128": "Complex<Float64>",
}


def needs_copy(array: Array) -> bool:
    """Whether some element is misaligned, or not in the device's byte order."""
    itemsize = array.itemsize
    return (
        array.data.ptr % itemsize != 0
        or (not array._c_contiguous and math.gcd(itemsize, *array.strides) != itemsize)
        or not array.dtype.isnative
    )


@plan
def copier(view: View, dtype: np.dtype[Any]) -> Routine:
    """The routine that writes an aligned array, which is not empty, in C order as `dtype`."""
    if view.dtype == dtype:
        name, types = "Copy", [BITS[dtype.itemsize]]
    else:
        name, types = "Cast", [DTYPES[view.dtype.name], DTYPES[dtype.name]]
    itemsize = max(view.itemsize, dtype.itemsize)
    return elementwise("copy.cu", name, types, inputs=[view], shape=view.shape, itemsize=itemsize)


def _copy_into(ctx: CudaContext, out: Array, array: Array) -> None:
    if out.size:
        copier(view_of(array), out.dtype)(ctx, array.data.ptr, out.data.ptr)


def _copy_bytewise(ctx: CudaContext, out: Array, array: Array) -> None:
    if not out.size:
        return
    part = array.itemsize // (2 if array.dtype.kind == "c" else 1)
    step, start = (1, 0) if array.dtype.isnative else (-1, part - 1)
    address = array.data.ptr + start
    shape, strides = (*array.shape, array.itemsize // part, part), (*array.strides, part, step)
    copier(View(shape, strides, BYTE, address % PACK_BYTES), BYTE)(ctx, address, out.data.ptr)


def copied(ctx: CudaContext, array: Array, dtype: np.dtype[Any], allocate: Allocate) -> Array:
    """A C-order copy of any `array` as `dtype`."""
    out = allocate(array.shape, dtype)
    native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    if not needs_copy(array):
        _copy_into(ctx, out, array)
    elif native == dtype:
        _copy_bytewise(ctx, out, array)
    else:
        _copy_into(ctx, out, copied(ctx, array, native, ctx.temporary))
    ctx.record("copy", "d2d", nbytes=out.nbytes)
    return out


def cast_stored(ctx: CudaContext, array: Array, dtype: np.dtype[Any]) -> Array:
    """A temporary copy as `dtype`, in which broadcast axes stay broadcast."""
    shape = _stored_shape(view_of(array))
    if shape == array.shape:
        return copied(ctx, array, dtype, ctx.temporary)
    stored = cuda.cupy.ndarray(shape, array.dtype, array.data, array.strides)
    copy = copied(ctx, stored, dtype, ctx.temporary)
    strides = broadcast(view_of(copy), array.shape).strides
    return cuda.cupy.ndarray(array.shape, dtype, copy.data, strides)


class Straightened:
    """`cast_stored`, planned for an aligned array that is not empty. `view` is the copy's."""

    def __init__(self, view: View, dtype: np.dtype[Any]) -> None:
        self._shape = _stored_shape(view)
        self._routine = copier(view._replace(shape=self._shape), dtype)
        self.view = broadcast(dense_view(self._shape, dtype), view.shape)

    def copy(self, ctx: CudaContext, address: int) -> Any:
        """The copy's memory, at `.ptr`."""
        copy = ctx.temporary(self._shape, self.view.dtype)
        self._routine(ctx, address, copy.data.ptr)
        ctx.record("copy", "d2d", nbytes=copy.nbytes)
        return copy.data


def _stored_shape(view: View) -> Shape:
    sizes = zip(view.shape, view.strides, strict=True)
    return tuple(size if stride else min(size, 1) for size, stride in sizes)


def broadcast(view: View, shape: Shape) -> View:
    """`view` with the sizes in `shape` for its axes of size 1."""
    sizes = zip(view.shape, view.strides, strict=True)
    strides = tuple(0 if size == 1 else stride for size, stride in sizes)
    return view._replace(shape=shape, strides=strides)


def is_turned(view: View) -> bool:
    """Whether the array is transposed, so that it pays to copy it before reading it in order."""
    return turned_axis([broadcast_axes(view)]) is not None
