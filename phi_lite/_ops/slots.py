"""What the ops that take ids and a `size` share."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from phi_lite_registry.catalog.options import overriding
from phi_lite_registry.dispatch.inputs.placement import to_numpy
from phi_lite_registry.dispatch.run import run
from phi_lite_registry.model.errors import InvalidArgumentError

from .attributes import static_size
from .gradients import ForwardCall, as_int64, device_of, with_last_axes


def size_or_none(op: str, size: Any) -> int | None:
    """Check `size`. `run` replaces `None` before this, but `explain` reads no ids and keeps it."""
    return None if size is None else static_size(op, size)


def size_from(position: int) -> Callable[[str, Sequence[Any]], int]:
    """Return the `default_size` of an op whose ids are the input at `position`."""

    def default_size(op: str, inputs: Sequence[Any]) -> int:
        try:
            ids = inputs[position]
            if not (hasattr(ids, "max") and hasattr(ids, "dtype")):
                with suppress(InvalidArgumentError):  # a list, or an array of a simple backend
                    ids = to_numpy(ids)
            if tuple(getattr(ids, "shape", ())) == (0,):
                return 0
            largest = _largest(ids)
        except (IndexError, InvalidArgumentError):
            return 0  # the op's own check says what is wrong with the ids
        found = _read(op, largest)
        # A selection on Dask has an unknown length, and may be empty.
        if found == 0 and math.isnan(np.shape(ids)[0]) and not (ids == 0).any():
            return 0
        return max(found + 1, 0)

    return default_size


def _largest(ids: Any) -> Any:
    """Return an array that holds the largest id, or 0 if there is none."""
    has_max = hasattr(ids, "max") and _has_max(getattr(ids, "dtype", None))
    if has_max and len(ids.shape) == 1 and ids.shape[0] > 0:
        return ids.max()
    # This takes any ids, but is many times slower. Clipped to one slot, they are their own ids.
    with overriding({"kernel": None}):
        return run("segment_reduce", ids, ids, size=1, reduce="max", mode="clip")


def _has_max(dtype: Any) -> bool:
    if isinstance(dtype, np.dtype):
        return dtype.kind in "iu"
    return str(dtype).endswith((".int32", ".int64"))  # PyTorch and Paddle lack it for some others


def _read(op: str, largest: Any) -> int:
    # `to_numpy` refuses the tensors of torch.func, but unlike `int` it leaves a CUDA capture valid.
    is_on_host = isinstance(largest, np.integer) or getattr(largest, "is_cpu", False)
    refusal = RuntimeError if is_on_host else InvalidArgumentError
    try:
        return int(largest if is_on_host else to_numpy(largest).item())
    except refusal as error:
        raise InvalidArgumentError(
            f"{op}: size is None, and the largest id cannot be read here, as while a function is "
            "traced. Pass size."
        ) from error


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
