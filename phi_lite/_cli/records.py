"""How the commands describe kernels and backends, in text and in JSON."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

import phi_lite as phi
from phi_lite_registry import table
from phi_lite_registry.dtypes import ALL_DTYPES


def kernel_json(kernel: phi.Kernel | None) -> dict[str, Any] | None:
    if kernel is None:
        return None
    keys = "op", "backend", "dtypes", "variant", "priority", "source"
    return {key: getattr(kernel, key) for key in keys}


def kernel_label(kernel: phi.Kernel) -> str:
    """Such as `cpu/native`."""
    return kernel.backend if kernel.variant is None else f"{kernel.backend}/{kernel.variant}"


def dtype_list(dtypes: Collection[str]) -> str:
    """The dtypes in as few words as name them: `all`, `all but bool` or `int32 int64`."""
    has = [name for name in ALL_DTYPES if name in dtypes]
    lacks = [name for name in ALL_DTYPES if name not in dtypes]
    if not lacks:
        return "all"
    return " ".join(["all but", *lacks] if len(lacks) + 2 < len(has) else has)


def short_source(source: str, room: int) -> str:
    """`file:line` as it can be opened from here if that fits, else from its package down."""
    path = Path(source)
    if path.is_absolute() and path.is_relative_to(Path.cwd()):
        source = str(path.relative_to(Path.cwd()))
    if len(source) <= room:
        return source
    roots = itertools.takewhile(bool, sorted(sys.path, key=len, reverse=True))
    return next(
        (str(path.relative_to(root)) for root in roots if path.is_relative_to(root)), source
    )


def why_unavailable(name: str) -> str | None:
    """Why kernels for the backend `name` cannot run here, even if asking it raises."""
    if name not in table.backends:
        return "no such backend is registered. Install its plugin, or correct the kernel's backend."
    try:
        return table.backends[name].unavailable_reason()
    except Exception as error:
        return probe_failure("unavailable_reason", error)


def probe_failure(method: str, error: Exception) -> str:
    return (
        f"its {method}() raised {type(error).__name__}: {str(error).rstrip('.')}. "
        "Check its driver, or upgrade or uninstall the plugin."
    )
