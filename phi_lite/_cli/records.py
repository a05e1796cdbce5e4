"""How the commands describe kernels, backends and values, in text and in JSON."""

from __future__ import annotations

import math
import sys
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

import phi_lite as phi
from phi_lite_registry.catalog import table
from phi_lite_registry.dispatch.inputs.placement import probe_failure
from phi_lite_registry.model.dtypes import ALL_DTYPES, kind_named

from . import output


def kernel_json(kernel: phi.Kernel | None) -> dict[str, Any] | None:
    if kernel is None:
        return None
    keys = "op", "backend", "dtypes", "variant", "priority", "source"
    return {**{key: getattr(kernel, key) for key in keys}, "condition": condition_of(kernel)}


def condition_of(kernel: phi.Kernel) -> str | None:
    """Describe the kernel's `arg_dtypes` and `when`, or return None if it has neither."""
    parts = [f"{name} is {' or '.join(dtypes)}" for name, dtypes in kernel._arg_dtypes.items()]
    if kernel._when is not None:
        parts.append(f"{getattr(kernel._when, '__name__', 'when')}(...) is true")
    return " and ".join(parts) or None


def dtype_list(dtypes: Collection[str]) -> str:
    """Name the dtypes in as few words as possible: `all`, `all but bool` or `int32 int64`."""
    has, lacks = (_names(set(ALL_DTYPES) & set(dtypes)), _names(set(ALL_DTYPES) - set(dtypes)))
    if not lacks:
        return "all"
    return " ".join(["all but", *lacks] if len(lacks) + 2 < len(has) else has)


def _names(dtypes: set[str]) -> list[str]:
    """Return the names in order, with one word for a kind of which none is missing."""
    words = {"f": "floats", "c": "complex"}
    for kind in {kind_named(name) for name in ALL_DTYPES if name not in dtypes}:
        words.pop(kind, None)
    found = [words.get(kind_named(name), name) for name in ALL_DTYPES if name in dtypes]
    return list(dict.fromkeys(found))


def short_source(source: str, indent: int) -> str:
    """Return `file:line` relative to here if that fits a line, else relative to its package."""
    path = Path(source)
    with suppress(OSError, ValueError):
        source = str(path.relative_to(Path.cwd()))
    if indent + len(source) <= output.width(sys.stdout):
        return source
    below = [str(path.relative_to(root)) for root in sys.path if path.is_relative_to(root)]
    return min([source, *below], key=len)


def why_unavailable(name: str) -> str | None:
    """Return why kernels for the backend `name` cannot run here, even if asking it raises."""
    if name not in table.backends:
        return "no such backend is registered. Install its plugin, or correct the kernel's backend."
    try:
        reason = table.backends[name].unavailable_reason()
        return str(reason) if reason else None
    except Exception as error:
        return probe_failure("unavailable_reason", error)


def json_values(array: np.ndarray[Any, Any]) -> Any:
    """Return the values as nested lists. JSON has no complex numbers, NaN, times or bytes."""
    if (fields := array.dtype.names) is not None:
        if array.ndim:
            return [json_values(array[row, ...]) for row in range(len(array))]
        return {field: json_values(array[field]) for field in fields}
    if array.dtype.kind in "Mm":
        return np.array([*map(str, array.reshape(-1))], object).reshape(array.shape).tolist()
    return _json_value(array.tolist())


def _json_value(value: Any) -> Any:
    if isinstance(value, list):
        return [*map(_json_value, value)]
    if isinstance(value, complex):
        return _json_value([value.real, value.imag])
    if isinstance(value, bytes):
        return value.decode("latin1")
    is_foreign = isinstance(value, np.generic)  # a long double in a record
    return (
        str(value) if is_foreign or (type(value) is float and not math.isfinite(value)) else value
    )
