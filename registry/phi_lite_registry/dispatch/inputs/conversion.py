"""Turns a call's inputs into the arrays that a kernel gets: casts, numbers, lists and uploads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...model.dtypes import DType, name_of
from ...model.errors import OutOfRangeError
from ...model.literals import list_as, scalar_as
from ...model.place import HOST
from ...model.schema import input_name
from ...plugin import transfer
from ...plugin.backend import Context
from .call import Call


class Step(NamedTuple):
    position: int
    convert: Callable[[Any], Any]


def steps_for(call: Call, ctx: Context) -> list[Step]:
    """Return a step for each input that a kernel cannot take as it is."""
    converters = [_converter(call, ctx, position) for position in range(len(call.inputs))]
    return [Step(position, convert) for position, convert in enumerate(converters) if convert]


def apply(steps: Sequence[Step], inputs: Sequence[Any]) -> list[Any]:
    arrays = list(inputs)
    for position, convert in steps:
        arrays[position] = convert(arrays[position])
    return arrays


def literal_rule(call: Call, position: int) -> Callable[[Any], Any]:
    """Return the function that makes a NumPy array of the number or the list at `position`."""
    rule = scalar_as if call.inputs[position].is_number else list_as
    return partial(rule, call.op, input_name(call.op, position), dtype=call.dtypes[position])


def raise_with_unsaturated_value(
    error: OutOfRangeError, call: Call, ctx: Context, inputs: Sequence[Any]
) -> None:
    """Report a huge uint64 index as the caller wrote it, not as its cast to int64 left it."""
    if error.value != np.iinfo(np.int64).max or error.op != call.op:
        return
    assert error.position is not None and error.axis is not None and error.size is not None
    for value, kind, wanted in zip(inputs, call.inputs, call.dtypes, strict=True):
        if _saturates(kind.dtype, wanted):
            index = ctx.copy_to_host(value) if kind.owner is call.backend else value
            if (given := np.asarray(index)[error.position]) > error.value:
                facts = error.position, given, error.axis, error.size
                raise OutOfRangeError.at(call.op, *facts) from None


def _saturates(given: DType, wanted: DType) -> bool:
    return (name_of(given), name_of(wanted)) == ("uint64", "int64")


def _converter(call: Call, ctx: Context, position: int) -> Callable[[Any], Any] | None:
    kind, wanted = call.inputs[position], call.dtypes[position]
    if kind.owner is call.backend:
        is_ready = kind.dtype == wanted and not kind.needs_copy
        return None if is_ready else partial(transfer.cast, call.backend, call.place, dtype=wanted)
    convert: Callable[[Any], Any]
    if isinstance(kind.owner, str):
        convert = literal_rule(call, position)
    elif _saturates(kind.dtype, wanted):  # a lazy backend needs the true values, for its errors
        upload = partial(_host_array_as, dtype=kind.dtype.newbyteorder("="))
        cast = partial(transfer.cast, call.backend, call.place, dtype=wanted)
        return lambda value: cast(ctx.copy_from_host(upload(value)))
    else:
        convert = partial(_host_array_as, dtype=wanted)
    if call.backend.name == HOST:
        return convert
    return lambda value: ctx.copy_from_host(convert(value))


def _host_array_as(array: Any, dtype: DType) -> Any:
    return array if array.dtype == dtype else transfer.cast_on_host(array, dtype)
