"""What the reference kernels share: their registration, truth, raw bits and broadcasting."""

from __future__ import annotations

import functools
import inspect
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import phi_lite as phi

from ..backend import Array, allocate
from ..extension import warn_if_missing

REDUCERS = {"add": np.add, "min": np.minimum, "max": np.maximum}


def reference_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Register `function` for the op of its name, with NumPy's memory errors made ours."""

    @phi.register_kernel(function.__name__, "cpu", "all", variant="reference", priority=-20)
    @functools.wraps(function)
    def kernel(ctx: phi.Context, *inputs: Array, **attrs: Any) -> Any:
        warn_if_missing()
        try:
            with np.errstate(all="ignore"):
                return function(ctx, *inputs, **attrs)
        except phi.OutOfMemoryError:
            raise
        except MemoryError as error:
            shape, dtype = getattr(error, "shape", None), getattr(error, "dtype", None)
            amount = f"{math.prod(shape) * np.dtype(dtype).itemsize} bytes" if shape else "memory"
            raise phi.OutOfMemoryError(
                f"{function.__name__}: cpu cannot allocate {amount}. "
                "Free some arrays, or work on smaller pieces."
            ) from error

    # For `out=x`, the dispatcher passes `in_place=True` to a kernel that takes it.
    kernel._takes_in_place = "in_place" in inspect.signature(function).parameters  # type: ignore[attr-defined]
    return kernel


def truth(x: Array) -> Array:
    """`x != 0`, flat in row-major order."""
    out = allocate(x.shape, np.dtype(bool))
    np.not_equal(bits(x) if x.dtype == bool else x, 0, out=out)
    return out.reshape(-1)


def bits(x: Array) -> Array:
    """A view that NumPy moves untouched, whatever NaN or bool byte it holds."""
    return x.view("V16" if x.itemsize == 16 else f"u{x.itemsize}")


def widened(values: Array) -> Array:
    """Floats are reduced in double precision, and any true byte counts as 1."""
    if values.dtype == bool:
        return np.asarray(bits(values) != 0)
    if values.dtype.kind in "iu":
        return values
    return values.astype(complex if values.dtype.kind == "c" else float, copy=False)


def broadcast_shape(*arrays: Array) -> tuple[int, ...]:
    """Like `np.broadcast_shapes`, which stops at rank 32."""
    axes = itertools.zip_longest(*(reversed(array.shape) for array in arrays), fillvalue=1)
    return tuple(0 if 0 in sizes else max(sizes) for sizes in axes)[::-1]


def coordinates_of(positions: Array, shape: Sequence[int]) -> list[Array]:
    """Like `np.unravel_index`, which refuses rank 0 and an empty shape."""
    columns = []
    for size in reversed(shape):
        positions, column = np.divmod(positions, size)
        columns.append(column)
    return columns[::-1]


def rows_of(x: Array, rows: Array, first: int, last: int) -> tuple[Array, Any]:
    """A view of `x`, and the key in it of some row-major positions in the axes `first` to `last`.

    The view has no axes of size 1, so NumPy can index it at any rank and with any strides.
    """
    before, within, after = (
        [size for size in sizes if size != 1]
        for sizes in (x.shape[:first], x.shape[first:last], x.shape[last:])
    )
    view = x.squeeze().reshape(*before, *(within or [1]), *after)
    return view, (*[slice(None)] * len(before), *coordinates_of(rows, within or [1]))


def put_rows(x: Array, rows: Array, first: int, last: int, values: Array) -> None:
    """Write C-order `values` to those rows of `x`, and to no other element."""
    if values.size:
        view, key = rows_of(bits(x), rows, first, last)
        before = [size for size in x.shape[:first] if size != 1]
        if np.may_share_memory(values, x):  # NumPy 2.0.0 would read what it has just written
            values = values.copy()
        view[key] = bits(values).reshape(*before, len(rows), *view.shape[len(key) :])


def flat(ctx: phi.Context, x: Array, shape: tuple[int, ...]) -> Array:
    """`x` broadcast to `shape`, in row-major order. It may be a view."""
    if x.shape != shape or not x.flags.c_contiguous:
        x = filled(ctx, shape, x)
    return x.reshape(-1)


def filled(ctx: phi.Context, shape: tuple[int, ...], values: Any) -> Array:
    """A new array of `values`, broadcast."""
    values = np.asarray(values)
    out: Array = ctx.empty(shape, values.dtype)
    bits(out)[...] = bits(values)
    return out
