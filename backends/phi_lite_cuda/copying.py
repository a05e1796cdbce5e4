"""Copies on the device, and transfers to and from the host."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from .context import CudaContext
from .extension import Extension, native
from .runtime import Array, DType, cuda, is_capturing

if TYPE_CHECKING:
    from numpy.typing import NDArray

Allocate = Callable[[tuple[int, ...], DType], Array]

#: An upload of up to this many bytes is made from a private copy, so that it need not wait.
_MAX_STAGED_BYTES = 1 << 20
#: The private copies, oldest first, each with the event that marks the end of its upload.
_staged: deque[tuple[Any, NDArray[Any]]] = deque()


def needs_copy(array: Array) -> bool:
    """Return whether some element is misaligned, or not in the device's byte order."""
    itemsize = array.itemsize
    return (
        array.data.ptr % itemsize != 0
        or (not array._c_contiguous and math.gcd(itemsize, *array.strides) != itemsize)
        or not array.dtype.isnative
    )


def contiguous_copy(
    extension: Extension, ctx: CudaContext, array: Array, dtype: DType, allocate: Allocate
) -> Array:
    """Return a C-order copy of any `array` as `dtype`. CuPy's own would flush subnormals."""
    out = allocate(array.shape, dtype)
    is_bytewise = needs_copy(array)
    if is_bytewise and (own := _in_native_order(array.dtype)) != dtype:
        array, is_bytewise = contiguous_copy(extension, ctx, array, own, ctx.temporary), False
    if out.size:
        extension.copy(ctx, array, out, is_bytewise, ctx.backend.tracing)
    ctx.record("copy", "d2d", nbytes=out.nbytes)
    return out


def cast_keeping_broadcast(
    extension: Extension, ctx: CudaContext, array: Array, dtype: DType
) -> Array:
    """Return a temporary copy as `dtype`, in which broadcast axes stay broadcast."""
    axes = zip(array.shape, array.strides, strict=True)
    shape = tuple(size if stride else min(size, 1) for size, stride in axes)
    if shape == array.shape:
        return contiguous_copy(extension, ctx, array, dtype, ctx.temporary)
    stored = cuda.cupy.ndarray(shape, array.dtype, array.data, array.strides)
    copy = contiguous_copy(extension, ctx, stored, dtype, ctx.temporary)
    strides = tuple(
        0 if size == 1 else step for size, step in zip(shape, copy.strides, strict=True)
    )
    return cuda.cupy.ndarray(array.shape, dtype, copy.data, strides)


def upload(ctx: CudaContext, array: NDArray[Any]) -> Array:
    """Copy a C-order array to the device. The caller may change or free it afterwards."""
    if not array.size:
        return ctx.output(array.shape, array.dtype)
    ctx.refuse_capture()
    out = ctx.output(array.shape, array.dtype)
    # CUDA does not promise to have read even pageable memory when an asynchronous copy returns.
    if array.nbytes > _MAX_STAGED_BYTES:
        try:
            ctx.transfer("h2d", out.data.ptr, array.ctypes.data, array.nbytes)
        finally:
            ctx.stream.synchronize()
        return out
    _drop_finished_uploads()
    staged = array.copy()
    try:
        ctx.transfer("h2d", out.data.ptr, staged.ctypes.data, staged.nbytes)
    finally:
        _staged.append((ctx.stream.record(), staged))
    return out


def download(ctx: CudaContext, array: Array) -> NDArray[Any]:
    """Return the values of any array, after waiting for the current stream."""
    out = np.empty(array.shape, _in_native_order(array.dtype))
    if not out.size:
        return out
    if native is not None and is_capturing(stream := ctx.stream.ptr):
        # The graph may write to this array, which the error below can drop, as with `size=None`.
        native.keep_with_graph(ctx, ctx.device, stream, array)
    ctx.refuse_capture()
    if array.flags.c_contiguous and array.dtype.isnative:
        _read(ctx, out, array.data.ptr)
    elif native is not None:
        copy = contiguous_copy(native, ctx, array, out.dtype, ctx.temporary)
        _read(ctx, out, copy.data.ptr)
    else:  # fetch every byte that the array spans, and let NumPy follow the strides
        before, nbytes = _extent(array)
        span = np.empty(nbytes, "uint8")
        _read(ctx, span, array.data.ptr - before)
        out[...] = np.ndarray(array.shape, array.dtype, span, before, array.strides)
    return out


def duplicate(ctx: CudaContext, array: Array) -> Array:
    """Return a copy with the same strides."""
    if not array.size:
        return ctx.output(array.shape, array.dtype)
    before, nbytes = _extent(array)
    span = ctx.output((nbytes,), np.dtype("uint8"))
    ctx.transfer("d2d", span.data.ptr, array.data.ptr - before, nbytes)
    return cuda.cupy.ndarray(array.shape, array.dtype, span.data + before, array.strides)


def _extent(array: Array) -> tuple[int, int]:
    """Return how many bytes lie before the first element, and how many the array spans."""
    reaches = [(size - 1) * step for size, step in zip(array.shape, array.strides, strict=True)]
    return -sum(reach for reach in reaches if reach < 0), sum(map(abs, reaches)) + array.itemsize


def _read(ctx: CudaContext, out: NDArray[Any], address: int) -> None:
    ctx.wait(ctx.stream.ptr)
    try:
        ctx.transfer("d2h", out.ctypes.data, address, out.nbytes)
    finally:
        ctx.stream.synchronize()  # CUDA does not promise that a copy to pageable memory blocks


def _drop_finished_uploads() -> None:
    # An entry is taken out before it is tested, because other threads do this too.
    with suppress(IndexError):
        while (oldest := _staged.popleft())[0].done:
            pass
        _staged.appendleft(oldest)


def _in_native_order(dtype: DType) -> DType:
    return dtype if dtype.isnative else dtype.newbyteorder("=")
