"""What the ops that take `reduce=` share: which dtypes each reduction suits, and its tolerance."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

from phi_lite_registry.model.dtypes import DType, kind_of
from phi_lite_registry.model.errors import InvalidArgumentError
from phi_lite_registry.model.schema import Tolerance

from .attributes import choice

Reduce: TypeAlias = Literal["add", "sum", "mean", "min", "max"]
#: By reduction, the kinds of dtype that it refuses, and what to do instead.
_REFUSALS = {
    "add": ("b", 'Use reduce="max", or cast {}'),
    "mean": ("c", "Cast {} to a real dtype"),
    "min": ("c", "Cast {} to a real dtype"),
    "max": ("c", "Cast {} to a real dtype"),
}


def reduction_named(op: str, reduce: Any) -> str:
    """Return the `reduce` of an op that takes ids, as a kernel is to get it."""
    choice(op, "reduce", reduce, ("add", "sum", "mean", "min", "max"))
    return "add" if reduce == "sum" else str(reduce)


def require_reducible(op: str, reduce: str, name: str, dtype: DType) -> None:
    kinds, advice = _REFUSALS.get(reduce, ("", ""))
    if kind_of(dtype) in kinds:
        raise InvalidArgumentError(
            f"{op}: reduce={reduce!r} has no meaning for {name} of dtype {dtype}. "
            f"{advice.format(name)}."
        )


def reduction_tolerance(dtype: DType, *, reduce: str, **_: Any) -> Tolerance | None:
    if reduce == "set" or kind_of(dtype) not in "fc":
        return None
    # A minimum or maximum is exact, but may be either zero or any of several NaNs.
    return (0.0, 0.0) if reduce in ("min", "max") else "rounding"
