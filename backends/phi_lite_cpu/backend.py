"""NumPy arrays as a backend."""

from __future__ import annotations

from typing import Any

import numpy as np

import phi_lite as phi

from .extension import missing_reason

Array = np.ndarray[Any, np.dtype[Any]]


class CpuBackend(phi.Backend):
    name = "cpu"
    interface_version = 1

    def owns(self, value: object) -> bool:
        return isinstance(value, np.ndarray)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any], device: int) -> Array:
        return np.empty(shape, dtype)

    def from_host(self, array: Array, device: int) -> Array:
        return array

    def to_host(self, array: Array) -> Array:
        return array

    def needs_copy(self, array: Array) -> bool:
        return not (array.flags.aligned and array.dtype.isnative)

    def cast(self, array: Array, dtype: np.dtype[Any]) -> Array:
        # Convert only what is stored: a broadcast input may be far larger than memory.
        stored = array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)]
        values: Array = super().cast(stored, dtype)
        return values if values.shape == array.shape else np.broadcast_to(values, array.shape)

    def details(self) -> dict[str, str]:
        if reason := missing_reason():
            return {"native kernels": f"missing: {reason}"}
        from . import native_kernels

        return native_kernels.details()
