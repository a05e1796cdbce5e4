"""One row of the kernel table."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Kernel:
    """A registered kernel, as `kernels()`, `explain` and traces report it."""

    op: str
    backend: str
    dtypes: tuple[str, ...]
    variant: str | None
    priority: int
    #: `file:line` of the function.
    source: str
    _function: Callable[..., Any] = field(repr=False, hash=False)
    _arg_dtypes: Mapping[str, tuple[str, ...]] = field(repr=False, hash=False)
    _when: Callable[..., object] | None = field(repr=False, hash=False)
    _contiguous: bool = field(repr=False)
    #: `None` for a function that does not tell, as native ones do not.
    _signature: inspect.Signature | None = field(repr=False, compare=False)

    def __str__(self) -> str:
        label = self.backend if self.variant is None else f"{self.backend}/{self.variant}"
        return f"{label} (priority {self.priority}, {self.source})"


def is_conditional(kernel: Kernel) -> bool:
    return bool(kernel._arg_dtypes) or kernel._when is not None


def input_names(kernel: Kernel) -> tuple[str, ...]:
    """The function's positional parameters after `ctx`."""
    parameters = kernel._signature.parameters.values() if kernel._signature else ()
    return tuple(p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD)[1:]


def call_problem(kernel: Kernel, input_count: int, attr_names: Iterable[str]) -> str | None:
    """Why the function cannot be called with such arguments, if it cannot."""
    try:
        if kernel._signature is not None:
            kernel._signature.bind(*[None] * (1 + input_count), **dict.fromkeys(attr_names))
    except TypeError as error:
        return f"the kernel at {kernel.source} takes {kernel._signature}: {error}"
    return None


def same_definition(first: Kernel, second: Kernel) -> bool:
    """Whether one is the other defined anew, by a reload or a notebook cell."""
    names = [
        (getattr(function, "__module__", None), getattr(function, "__qualname__", "<lambda>"))
        for function in (first._function, second._function)
    ]
    return names[0] == names[1] and not names[0][1].endswith("<lambda>")
