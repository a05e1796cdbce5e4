"""What the typed functions share: their types, and the way into the dispatcher."""

from __future__ import annotations

import sys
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
    """The `run` for the typed functions to call. torch.compile cannot read the native one."""
    compiler = sys.modules.get("torch.compiler")
    # The attribute is missing while another thread is still importing torch.
    if hasattr(compiler, "is_dynamo_compiling") and compiler.is_dynamo_compiling():  # type: ignore[union-attr]
        from phi_lite._adapters.pytorch.compiling import traceable_run

        return traceable_run
    return run
