"""What the typed functions share: their types, and the way into the dispatcher."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol, TypeAlias

from typing_extensions import TypeVar

from phi_lite_registry.dispatch import run


class Array(Protocol):
    """An array of any library."""

    @property
    def shape(self) -> Any: ...


ArrayT = TypeVar("ArrayT", bound=Array, default=Any)
#: Numbers and lists of them, which fit any place.
Literals: TypeAlias = complex | Sequence[Any]
Mode: TypeAlias = Literal["raise", "clip", "fill"]


def runner() -> Callable[..., Any]:
    """The `run` for the typed functions to call."""
    return run
