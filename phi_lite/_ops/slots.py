"""What the ops that take ids and a `size` share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from phi_lite_registry.catalog.options import overriding
from phi_lite_registry.dispatch.inputs.placement import to_numpy
from phi_lite_registry.dispatch.run import run
from phi_lite_registry.model.errors import InvalidArgumentError

from .attributes import static_size
from .gradients import ForwardCall, as_int64, device_of, with_last_axes


def size_or_none(op: str, size: Any) -> int | None:
    """Check `size`. A call has its default by now, so only `explain` and its like leave `None`."""
    return None if size is None else static_size(op, size)


def size_from(position: int) -> Callable[[str, Sequence[Any]], int]:
    """Return the `default_size` of an op whose ids are the input at `position`."""

    def default_size(op: str, inputs: Sequence[Any]) -> int:
        try:
            ids = inputs[position]
            # Not every array has `max`. Clipped to one slot, the ids can be their own ids.
            with overriding({"kernel": None}):
                largest = run("segment_reduce", ids, ids, size=1, reduce="max", mode="clip")
        except (IndexError, InvalidArgumentError):
            return 0  # the op's own check says what is wrong with the ids
        try:
            found = int(to_numpy(largest)[0])
        except InvalidArgumentError as error:
            raise InvalidArgumentError(
                f"{op}: size is None, and the largest id cannot be read here, as while a "
                "function is traced. Pass size."
            ) from error
        return 0 if 0 in np.shape(ids) else max(found + 1, 0)

    return default_size


def bad_id(position: tuple[int, ...], value: int, axis: int, size: int, name: str = "ids") -> str:
    advice = f'Use 0 to {size - 1}, a larger size, or mode="clip" or' if size else "Use a size, or"
    return f'{name}{list(position)} is {value}, out of range for size {size}. {advice} mode="fill".'


def backward_mode(call: ForwardCall) -> str:
    """Under "raise" the forward call has checked the index, so nothing need wait for that again."""
    return "clip" if call.attrs["mode"] == "clip" else "fill"


def as_index(call: ForwardCall, ids: Any) -> Any:
    """Return the ids as an index of `take`, for which a negative one would count from the end."""
    if call.attrs["mode"] == "raise":
        return ids
    ids = as_int64(call, ids)
    return run("where", ids < 0, 0 if call.attrs["mode"] == "clip" else call.attrs["size"], ids)


def as_ids(call: ForwardCall, index: Any, size: int) -> Any:
    """Return the rows that `take` reads for `index`, with -1 where it fills."""
    rows = call.xp.arange(size, device=device_of(index))
    return run("take", rows, index, mode=backward_mode(call), fill_value=-1)


def slot_counts(call: ForwardCall, ids: Any, trailing_axes: int) -> Any:
    """Return how many ids name each slot, with axes of size 1 after that."""
    ones = call.xp.broadcast_to(as_int64(call, call.xp.ones((), device=device_of(ids))), ids.shape)
    counts = run("segment_reduce", ones, ids, size=call.attrs["size"], mode=backward_mode(call))
    return with_last_axes(counts, trailing_axes)
