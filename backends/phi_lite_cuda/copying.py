"""Copies and casts on the device. CuPy's own would flush subnormals to zero."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .context import CudaContext
from .layout import BITS, Shape, View, broadcast_axes, plan, view_of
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
def _copy(view: View) -> Routine:
    shape, _, itemsize, _ = view
    return elementwise(
        "copy.cu", "Copy", [BITS[itemsize]], inputs=[view], shape=shape, itemsize=itemsize
    )


@plan
def _cast(view: View, source: np.dtype[Any], target: np.dtype[Any]) -> Routine:
    types, itemsize = [DTYPES[source.name], DTYPES[target.name]], max(view[2], target.itemsize)
    return elementwise("copy.cu", "Cast", types, inputs=[view], shape=view[0], itemsize=itemsize)


def copy_into(ctx: CudaContext, out: Array, array: Array) -> None:
    """Write an aligned `array` to the C-order `out` of the same shape."""
    if not out.size:
        return
    if out.dtype == array.dtype:
        routine = _copy(view_of(array))
    else:
        routine = _cast(view_of(array), array.dtype, out.dtype)
    routine(ctx, array.data.ptr, out.data.ptr)


def _copy_bytewise(ctx: CudaContext, out: Array, array: Array) -> None:
    if not out.size:
        return
    part = array.itemsize // (2 if array.dtype.kind == "c" else 1)
    step, start = (1, 0) if array.dtype.isnative else (-1, part - 1)
    address = array.data.ptr + start
    shape, strides = (*array.shape, array.itemsize // part, part), (*array.strides, part, step)
    _copy((shape, strides, 1, address % 16))(ctx, address, out.data.ptr)


def copied(ctx: CudaContext, array: Array, dtype: np.dtype[Any], allocate: Allocate) -> Array:
    """A C-order copy of any `array` as `dtype`."""
    out = allocate(array.shape, dtype)
    native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    if not needs_copy(array):
        copy_into(ctx, out, array)
    elif native == dtype:
        _copy_bytewise(ctx, out, array)
    else:
        copy_into(ctx, out, copied(ctx, array, native, ctx.temporary))
    ctx.record("copy", "d2d", nbytes=out.nbytes)
    return out


def cast_stored(ctx: CudaContext, array: Array, dtype: np.dtype[Any]) -> Array:
    """A temporary copy as `dtype`, in which broadcast axes stay broadcast."""
    sizes = zip(array.shape, array.strides, strict=True)
    shape = tuple(size if stride else min(size, 1) for size, stride in sizes)
    if shape == array.shape:
        return copied(ctx, array, dtype, ctx.temporary)
    stored = cuda.cupy.ndarray(shape, array.dtype, array.data, array.strides)
    return broadcast(copied(ctx, stored, dtype, ctx.temporary), array.shape)


def broadcast(array: Array, shape: Shape) -> Array:
    """A view of `array` whose axes of size 1 have the sizes in `shape`."""
    sizes = zip(array.shape, array.strides, strict=True)
    strides = tuple(0 if size == 1 else stride for size, stride in sizes)
    return cuda.cupy.ndarray(shape, array.dtype, array.data, strides)


def is_turned(view: View) -> bool:
    """Whether the array is transposed, so that it pays to copy it before reading it in order."""
    return turned_axis([broadcast_axes(view)]) is not None
