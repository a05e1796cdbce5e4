"""The cases of each op: ours, those that a plugin's op brings, or a guess."""

from __future__ import annotations

import dataclasses
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from phi_lite_registry.catalog import table
from phi_lite_registry.dispatch.explanation import kernels
from phi_lite_registry.model.dtypes import as_dtype
from phi_lite_registry.model.errors import InvalidArgumentError
from phi_lite_registry.model.kernel import input_names

from .._case import Case
from .._judge import Trial
from .._layouts import VIEWS
from . import edges, gather, mask, nonzero, rows, take, unique, where  # noqa: F401 - they declare their cases
from .built_in import BUILT_IN, LENGTHS, Large
from .draw import SHAPES, Draw

__all__ = ["BUILT_IN", "cases_for", "has_only_guessed_cases", "large_cases_for"]


def cases_for(
    trial: Trial, dtype: str, seed: int, *, in_each_layout: bool = True
) -> Iterator[Case]:
    """Yield the op's cases for a key dtype. One seed gives the same ones on every backend."""
    rng = np.random.default_rng([seed, zlib.crc32(f"{trial.op} {dtype}".encode())])
    if built_in := BUILT_IN.get(trial.op):
        yield from built_in.generate(Draw(as_dtype(dtype), rng))
        return
    schema = table.schemas.get(trial.op)
    own = schema.cases if schema else None
    written = [*map(schema.inputs.index, schema.mutates)] if schema else []
    read_only = []
    for case in own(as_dtype(dtype), rng) if own else _guessed(trial, dtype, rng):
        if not isinstance(case, Case):
            raise InvalidArgumentError(
                f"{trial.op}: cases gave a {type(case).__name__}. Yield phi_lite.testing.Case."
            )
        yield case
        if not in_each_layout or case.layouts:
            continue
        for layout in VIEWS:
            yield dataclasses.replace(case, layouts=[layout] * len(case.inputs))
        if trial.device.is_host:  # as tensors arrive, and as some bindings refuse
            positions = range(len(case.inputs))
            layouts = ["contiguous" if at in written else "read-only" for at in positions]
            read_only.append(dataclasses.replace(case, layouts=layouts))
    yield from read_only  # last, since the others say more about a kernel that writes to an input


def has_only_guessed_cases(op: str) -> bool:
    schema = table.schemas.get(op)
    return schema is not None and not (schema.cases or schema.traits.is_built_in)


def large_cases_for(op: str, dtype: str) -> Iterator[Case]:
    """Yield cases just under and just over 2**31 elements, which only built-in ops have."""
    if (built_in := BUILT_IN.get(op)) is None:
        return
    for length in LENGTHS:
        yield built_in.large(Large(length, as_dtype(dtype)))
    if broadcast_case := built_in.large_once_broadcast:
        yield broadcast_case(as_dtype(dtype))


def _guessed(trial: Trial, dtype: str, rng: np.random.Generator) -> Iterator[Case]:
    """Yield inputs of one shape with small values, which suit an element-wise op or a sum."""
    kernel = trial.kernel or kernels(trial.op)[0]
    schema = table.schemas.get(trial.op)
    names = schema.inputs if schema else input_names(kernel)
    dtypes = [kernel._arg_dtypes.get(name, [dtype])[0] for name in names]
    optional, lists = (schema.optional, schema.lists) if schema else ((), ())

    def drawn(name: str, dtype: str, shape: tuple[int, ...]) -> Any:
        arrays = [
            rng.integers(0, 4, shape).astype(as_dtype(dtype)) for _ in range(1 + (name in lists))
        ]
        return arrays if name in lists else arrays[0]

    for shape in *SHAPES, (257,), (4097,):
        inputs = {name: drawn(name, one, shape) for name, one in zip(names, dtypes, strict=True)}
        yield Case("guessed", [*inputs.values()])
        if optional:
            yield Case("guessed", [None if name in optional else inputs[name] for name in names])
