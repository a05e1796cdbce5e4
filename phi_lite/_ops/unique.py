"""The op that finds the distinct values or rows of an array."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from phi_lite_registry.dispatch.inputs.operands import check_list
from phi_lite_registry.model.dtypes import kind_of
from phi_lite_registry.model.errors import InvalidArgumentError
from phi_lite_registry.model.raw_values import literal_dtype, read_literal
from phi_lite_registry.model.schema import ArraySpec, schemas

from .attributes import axis_of, flag
from .definition import define_built_in
from .entry import Array, Literals, runner
from .promotion import INT64

if TYPE_CHECKING:
    from numpy.typing import NDArray


def unique(
    x: Array | Literals,
    *,
    axis: int | None = None,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
) -> Any:
    """Return the distinct values of `x` in order, or with `axis=0` its distinct rows.

    Both zeros are one value, and all NaNs are one that comes last. With any flag the result is a
    tuple: the values, then as asked the first place of each, the place in the values of each
    element or row, and the number of times that each occurs. Those three are int64.
    """
    return runner()(
        "unique",
        x,
        axis=axis,
        return_index=return_index,
        return_inverse=return_inverse,
        return_counts=return_counts,
    )


def _check(x: ArraySpec, *, axis: Any, **flags: Any) -> dict[str, Any]:
    op = "unique"
    if kind_of(x.dtype) == "c":
        raise InvalidArgumentError(
            f"{op}: x has dtype {x.dtype}, and complex numbers have no order. "
            "Stack the real and imaginary parts as two columns, and pass axis=0."
        )
    if axis is not None and axis_of(op, axis, len(x.shape)):
        raise InvalidArgumentError(
            f"{op}: axis is {axis}. Use None for distinct values, or move that axis to the front "
            "and use 0."
        )
    checked = {name: flag(op, name, value) for name, value in flags.items()}
    return {"axis": None if axis is None else 0, **checked}


def _output_names(**attrs: Any) -> tuple[str, ...]:
    asked = [name for name in ("index", "inverse", "counts") if attrs.get(f"return_{name}")]
    return "values", *asked


def _infer(x: ArraySpec, *, axis: int | None, **flags: bool) -> Any:
    specs = {
        "values": ArraySpec((None,) if axis is None else (None, *x.shape[1:]), x.dtype),
        "index": ArraySpec((None,), INT64),
        "inverse": ArraySpec(x.shape if axis is None else x.shape[:1], INT64),
        "counts": ArraySpec((None,), INT64),
    }
    results = tuple(specs[name] for name in _output_names(**flags))
    return results if len(results) > 1 else results[0]


def _largest_integer(x: tuple[int, ...], *, axis: int | None, **flags: bool) -> int:
    return (math.prod(x) if axis is None else x[0]) if any(flags.values()) else 0


class _TimesOrStrings:
    """A call on NumPy's times or strings, as one on rows of integers that have their order."""

    def __init__(self, x: NDArray[Any], attrs: dict[str, Any]) -> None:
        self._dtype = np.empty(0, x.dtype).dtype.newbyteorder("=")  # a width of 0 becomes 1
        _, attrs = schemas["unique"].normalise([ArraySpec(x.shape, self._dtype)], attrs)
        self._attrs = {**attrs, "axis": 0}
        self._places, self._row = (
            (x.shape, ()) if attrs["axis"] is None else (x.shape[:1], x.shape[1:])
        )
        word = np.dtype({"S": "uint8", "U": "uint32"}.get(x.dtype.kind, "int64"))
        words = np.ascontiguousarray(x, self._dtype).reshape(-1).view(word)
        width = math.prod(self._row) * self._dtype.itemsize // word.itemsize
        self._keys = words.reshape(math.prod(self._places), width)
        self._is_time = x.dtype.kind in "Mm"
        if self._is_time:
            self._keys = self._keys - 1  # NaT is the least int64, and so wraps around to come last

    def first_call(self) -> tuple[list[Any], dict[str, Any]]:
        return [self._keys], self._attrs

    def run(self, run: Callable[..., Any]) -> Any:
        names, result = _output_names(**self._attrs), run("unique", self._keys, **self._attrs)
        found = dict(zip(names, result if len(names) > 1 else [result], strict=True))
        keys = found["values"]
        if self._is_time:
            keys += 1
        found["values"] = keys.reshape(-1).view(self._dtype).reshape(len(keys), *self._row)
        if "inverse" in found:
            found["inverse"] = found["inverse"].reshape(self._places)
        return tuple(found.values()) if len(names) > 1 else found["values"]


def _raw_call(inputs: Sequence[Any], attrs: dict[str, Any]) -> _TimesOrStrings | None:
    dtype = literal_dtype(inputs[0]) if len(inputs) == 1 else None
    if dtype is None or dtype.kind not in "MmSU":
        return None
    (x,) = inputs
    if isinstance(x, list | tuple):
        check_list("unique", "x", x)
    is_array = isinstance(x, np.ndarray)
    return _TimesOrStrings(x if is_array else read_literal("unique", "x", x, dtype), attrs)


define_built_in(
    unique,
    kinds="biuf",
    check=_check,
    infer=_infer,
    has_variable_outputs=True,
    output_names=_output_names,
    raw_call=_raw_call,
    largest_integer=_largest_integer,
)
