"""Finds the first difference between two results."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .dtypes import kind_of
from .schema import Tolerance

if TYPE_CHECKING:
    from numpy.typing import NDArray


def first_difference(
    actual: NDArray[Any] | None, expected: NDArray[Any] | None, tolerance: Tolerance | None = None
) -> str | None:
    """How `actual` first departs from `expected`, bit for bit unless there is a tolerance."""
    if actual is None or expected is None:
        if actual is expected:
            return None
        return "is None, not an array" if actual is None else "is an array, not None"
    if actual.dtype != expected.dtype:
        return f"has dtype {actual.dtype}, not {expected.dtype}"
    if actual.shape != expected.shape:
        return f"has shape {actual.shape}, not {expected.shape}"
    got, wanted = (np.asarray(array, order="C").reshape(-1) for array in (actual, expected))
    got_bytes, wanted_bytes = (
        array.view(np.uint8).reshape(array.size, array.itemsize) for array in (got, wanted)
    )
    if np.array_equal(got_bytes, wanted_bytes):
        return None
    differs = (got_bytes != wanted_bytes).any(axis=1)
    if tolerance is not None and kind_of(got.dtype) in "fc":
        with np.errstate(all="ignore"):
            wide = got.astype(np.complex128), wanted.astype(np.complex128)
            differs &= ~np.isclose(*wide, *tolerance, equal_nan=True)
    if not differs.any():
        return None
    flat = int(differs.argmax())
    shown = [str(got[flat]), str(wanted[flat])]
    if shown[0] == shown[1]:
        rows = got_bytes[flat], wanted_bytes[flat]
        shown = [f"{shown[0]} (bytes {row.tobytes().hex()})" for row in rows]
    return f"has {shown[0]} at {_coordinates(flat, actual.shape)}, not {shown[1]}"


def _coordinates(flat: int, shape: tuple[int, ...]) -> list[int]:
    coordinates: list[int] = []
    for size in reversed(shape):
        flat, coordinate = divmod(flat, size)
        coordinates.insert(0, coordinate)
    return coordinates
