"""NumPy arrays as a backend."""

from __future__ import annotations

import math
import os
from typing import Any

import numpy as np

import phi_lite as phi

from .extension import missing_reason

Array = np.ndarray[Any, np.dtype[Any]]

_GIB = 1 << 30
_SWAP_ALLOWANCE = 4


def allocate(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """`np.empty`, but refusing what the machine could never hold.

    A system that always overcommits would grant that, and kill the process as it fills it.
    """
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes > _GIB and hasattr(os, "sysconf"):
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if nbytes > _SWAP_ALLOWANCE * memory:
            raise phi.OutOfMemoryError(
                f"cpu cannot allocate {nbytes} bytes, for shape {shape} of {dtype}: the machine "
                f"has {memory}. Work on smaller pieces."
            )
    return np.empty(shape, dtype)


def stored_part(array: Array) -> Array:
    """A view with one element of each broadcast axis."""
    return array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)]


class CpuBackend(phi.Backend):
    name = "cpu"
    interface_version = 1

    def owns(self, value: object) -> bool:
        return isinstance(value, np.ndarray)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any], device: int) -> Array:
        return allocate(shape, dtype)

    def from_host(self, array: Array, device: int) -> Array:
        return array

    def to_host(self, array: Array) -> Array:
        return array

    def needs_copy(self, array: Array) -> bool:
        return not (array.flags.aligned and array.dtype.isnative)

    def cast(self, array: Array, dtype: np.dtype[Any]) -> Array:
        # Convert only what is stored: a broadcast input may be far larger than memory.
        stored = stored_part(array)
        values: Array = super().cast(stored, dtype)
        return values if values.shape == array.shape else np.broadcast_to(values, array.shape)

    def may_share_memory(self, result: Array, other: Array) -> bool:
        if result.base is None:  # as for most results, and much quicker to ask
            return result is other or result is other.base
        return np.may_share_memory(result, other)

    def _copy_result(self, ctx: phi.Context, array: Array) -> Array:
        copy = allocate(array.shape, array.dtype)
        copy[...] = array
        return copy

    def _duplicate(self, array: Array) -> Array:
        if not array.size:
            return array.copy()
        reaches = [(size - 1) * step for size, step in zip(array.shape, array.strides, strict=True)]
        memory = allocate((sum(map(abs, reaches)) + array.itemsize,), np.dtype("uint8"))
        start = -sum(reach for reach in reaches if reach < 0)
        copy: Array = np.ndarray(array.shape, array.dtype, memory, start, array.strides)
        stored_part(copy)[...] = stored_part(array)
        copy.flags.writeable = array.flags.writeable
        return copy

    def details(self) -> dict[str, str]:
        if reason := missing_reason():
            return {"native kernels": f"missing: {reason}"}
        from . import native_kernels

        return native_kernels.details()
