"""Moves the float8 arrays of PyTorch, JAX and CuPy as bytes.

Nothing here reads an array or a size, so a tracer can follow the views as it does any other op.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...model.dtypes import FLOAT8, DType, raw_kind
from ...model.errors import InvalidArgumentError
from ...model.raw_values import fill_as, read_literal
from ...model.schema import Schema, input_name
from ...plugin.adapter import Adapter
from .operands import owner_of
from .raw_dtypes import data_positions, restore_results
from .writes import OUT

_BYTE: DType = np.dtype("uint8")


def float8_call(
    schema: Schema | None, inputs: Sequence[Any], attrs: dict[str, Any]
) -> Float8Call | None:
    """Return the call, if it moves a float8 array that can be viewed as bytes."""
    positions = data_positions(schema, len(inputs), attrs)
    dtypes = [_float8_dtype(inputs[position]) for position in positions]
    if schema is None or all(dtype is None for dtype in dtypes):
        return None
    return Float8Call(schema, inputs, attrs, positions, dtypes)


class Float8Call:
    def __init__(
        self,
        schema: Schema,
        inputs: Sequence[Any],
        attrs: dict[str, Any],
        positions: Sequence[int],
        dtypes: list[DType | None],
    ) -> None:
        assert schema.traits.movement is not None
        self._schema, self._inputs, self._attrs = schema, list(inputs), dict(attrs)
        first = next(dtype for dtype in dtypes if dtype is not None)
        self._dtypes = dtypes if schema.traits.is_variadic else [first] * len(dtypes)
        for position, dtype in zip(positions, self._dtypes, strict=True):
            if dtype is not None:
                name = input_name(schema.name, position)
                self._inputs[position] = self._bytes(name, inputs[position], dtype)
        if (fill := schema.traits.movement.fill) is not None and fill in attrs:
            self._attrs[fill] = int(fill_as(schema.name, fill, attrs[fill], first).view(_BYTE))
        self._out = attrs.get(OUT)
        if not isinstance(owner_of(self._out), str):
            self._attrs[OUT] = self._bytes(OUT, self._out, first)

    def first_call(self) -> tuple[list[Any], dict[str, Any]]:
        """Return the inputs and attributes of the call on bytes."""
        return self._inputs, self._attrs

    def run(self, run: Callable[..., Any]) -> Any:
        result = run(self._schema.name, *self._inputs, **self._attrs)
        if self._out is not None:
            return self._out
        return restore_results(self._schema, result, self._dtypes, self._restored)

    def _bytes(self, name: str, value: Any, dtype: DType) -> Any:
        op, owner = self._schema.name, owner_of(value)
        if isinstance(owner, str):
            values = read_literal(op, name, value, dtype).view(_BYTE)
            return list(values) if values.ndim else values[()]  # these can join a call on a device
        if isinstance(owner, Adapter) and owner.needs_gradient(value):
            raise InvalidArgumentError(
                f"{op}: {name} needs a gradient, and phi-lite records none in {dtype}. "
                f"Pass {name}.detach(), or cast the arrays to bfloat16."
            )
        if (found := _dtype_of(value)) is None or found != dtype:
            shown = getattr(value, "dtype", type(value).__name__) if found is None else found
            raise InvalidArgumentError(
                f"{op}: {name} is {shown}, in a call on {dtype}, which mixes with no other dtype. "
                "Cast the arrays to one dtype."
            )
        return _view(value, _BYTE)

    def _restored(self, output: Any, dtype: DType) -> Any:
        if _dtype_of(output) != _BYTE:
            raise InvalidArgumentError(
                f"{self._schema.name}: a number or a list cannot stand for an array of {dtype} "
                "here. Pass an array of that dtype."
            )
        return _view(output, dtype)


def _dtype_of(value: Any) -> DType | None:
    """Return the dtype of an array that `_view` can take."""
    if isinstance(owner := owner_of(value), Adapter):
        return owner._viewable_dtype(value)
    has_view = type(value) is np.ndarray or hasattr(type(value), "__cuda_array_interface__")
    return value.dtype if has_view and not isinstance(owner, str) else None


def _float8_dtype(value: Any) -> DType | None:
    dtype = _dtype_of(value)
    return dtype if dtype is not None and raw_kind(dtype) == FLOAT8 else None


def _view(array: Any, dtype: DType) -> Any:
    owner = owner_of(array)
    return owner._view(array, dtype) if isinstance(owner, Adapter) else array.view(dtype)
