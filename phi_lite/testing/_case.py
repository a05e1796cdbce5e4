"""One call to try a kernel on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np

from phi_lite_registry.dispatch.inputs.containers import flatten
from phi_lite_registry.model.errors import InvalidArgumentError, did_you_mean
from phi_lite_registry.model.schema import schema_named

from ._layouts import LAYOUTS


@dataclass(frozen=True, eq=False)
class Case:
    """The arguments of one call, on the host. The kit moves them to the device."""

    #: What the case tests, such as `"block edges"`. Failures are grouped by it.
    kind: str
    #: NumPy arrays, Python numbers, and `None` or a list where the op takes one. Axes made by
    #: `np.broadcast_to` stay broadcast.
    inputs: Sequence[Any]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    #: An array, a tuple of them or an error to be raised. By default, what the reference does.
    #: Each input that the op writes follows the outputs, as the call is to leave it.
    expected: Any = None
    #: How each input is to lie in memory, such as `"transposed"`. A list input takes one layout for
    #: all its items, or a list of them. The layouts are `"contiguous"`; `"transposed"` (Fortran
    #: order); `"rotated"` (first axis innermost); `"reversed"`; `"strided"` and `"strided rows"`
    #: (every second element of the last axis, or of the first); `"cropped"` and `"offset"` (cut
    #: from a longer last axis, or first); and on the CPU only, `"big-endian"`, `"unaligned"`,
    #: `"record field"` and `"read-only"`. A plugin's case that names none runs in each of the first
    #: eight, and on the CPU also in the last.
    layouts: Sequence[str | Sequence[str]] = ()
    #: If false, the call's trace may show no wait for the device.
    may_wait: bool = True
    #: If given, the call may not allocate an array of so many bytes.
    memory_limit: int | None = None
    #: Thread counts under which the call is repeated, and must give the same bits.
    threads: Sequence[int] = ()
    #: If true, the call is repeated with `out=`: new arrays, and each input that fits.
    out: bool = False
    #: Make it false where the gradient is not meant to be the derivative, as for rounding.
    checks_gradient: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.inputs, list | tuple):
            raise InvalidArgumentError(
                f"Case: inputs must be a list of arrays, not {type(self.inputs).__name__}. "
                "Write Case(kind, [x])."
            )
        if self.layouts and len(self.layouts) != len(self.inputs):
            raise InvalidArgumentError(
                f"Case: layouts is {self.layouts!r}. Name one for each of the "
                f"{len(self.inputs)} inputs."
            )
        for layout in _spread(self.layouts):
            if layout not in LAYOUTS:
                raise InvalidArgumentError(
                    f"Case: there is no layout {layout!r}.{did_you_mean(layout, LAYOUTS)} "
                    f"The layouts are: {', '.join(LAYOUTS)}."
                )


def is_huge(case: Case) -> bool:
    """Return whether the case is too large to shrink, and may not fit on a device."""
    return any(array.size > 1 << 23 for array in arrays_of(case))


def arrays_of(case: Case) -> list[Any]:
    return [value for value in _spread(case.inputs) if isinstance(value, np.ndarray)]


def with_input(case: Case, position: int, value: Any) -> Case:
    return replace(case, inputs=[*case.inputs[:position], value, *case.inputs[position + 1 :]])


def flat_case(op: str, case: Case) -> tuple[str, Case]:
    """Return the op and the case with each `None` left out and each list spread."""
    schema = schema_named(op)
    flat, inputs = flatten(schema, op, tuple(case.inputs))
    if schema is None or flat is op:
        return op, case
    layouts: list[str] = []
    for name, value, layout in zip(schema.inputs, case.inputs, case.layouts, strict=False):
        count = 0 if value is None else len(value) if name in schema.lists else 1
        layouts += [layout] * count if isinstance(layout, str) else layout
    return flat, replace(case, inputs=inputs, layouts=layouts)


def _spread(values: Sequence[Any]) -> list[Any]:
    return [item for one in values for item in (one if isinstance(one, list | tuple) else [one])]
