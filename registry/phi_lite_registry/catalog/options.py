"""Settings for the calls of one thread or task."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, lru_cache
from types import MappingProxyType
from typing import Any, Literal

import numpy as np

from ..model.errors import InvalidArgumentError
from ..model.kernel import Kernel
from ..trace.tracing import open_scopes
from . import pins

Overrides = tuple[tuple[str, Any], ...]
#: What the enclosing `options` blocks set. Equal values are one object, so caches can key on it.
overrides: ContextVar[Overrides] = ContextVar("phi_lite_options", default=())

VARIABLES = {
    "PHI_LITE_FALLBACK": "fallback",
    "PHI_LITE_NUM_THREADS": "threads",
    "PHI_LITE_VERIFY": "verify",
    pins.VARIABLE: "variant",
}
_FALLBACKS = ("warn", "allow", "error")
_SWITCHES = {"1": True, "true": True, "on": True, "0": False, "false": False, "off": False}


@contextmanager
def options(
    *,
    fallback: Literal["warn", "allow", "error"] | None = None,
    variant: str | Mapping[str, str] | None = None,
    kernel: Kernel | None = None,
    threads: int | None = None,
    verify: bool | None = None,
    inherit: bool = True,
) -> Iterator[None]:
    """Change how this thread or task dispatches inside the block. `None` keeps a setting.

    Args:
        fallback: what a call does when its device has no kernel for it: go through the CPU
            with one warning (the default), go silently, or raise.
        variant: prefer kernels with this label, such as `"reference"`. A dict gives a label for
            each op that it names. Either beats tuning.
        kernel: run exactly this record of `kernels()`, or raise.
        threads: the most threads that a CPU kernel may use.
        verify: also run the reference kernel, and raise `VerificationError` on a difference.
        inherit: `False` ignores the enclosing blocks, so that `None` means the default. Work
            that runs later takes up its caller's settings with this and `**ctx.options`.
    """
    if fallback is not None:
        _check_fallback("options: fallback", fallback)
    if threads is not None:
        threads = _check_threads("options: threads", threads)
    for name, value, kind, expected in (
        ("variant", variant, (str, Mapping, pins.Pins), "a label, or a dict of labels by op"),
        ("kernel", kernel, Kernel, "a record from kernels()"),
        ("verify", verify, bool, "True or False"),
        ("inherit", inherit, bool, "True or False"),
    ):
        if value is not None and not isinstance(value, kind):
            raise InvalidArgumentError(f"options: {name} must be {expected}, not {value!r}.")
    given = dict(fallback=fallback, variant=variant, kernel=kernel, threads=threads, verify=verify)
    changes: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if variant is not None:
        outer = current_options() if inherit else _defaults()
        changes["variant"] = pins.nested(outer["variant"], variant)
    with overriding({**_defaults(), **changes} if inherit is False else changes):
        yield


@contextmanager
def overriding(changes: Mapping[str, Any]) -> Iterator[None]:
    """Set options without checking them. Unlike in `options`, `None` clears a setting."""
    token = overrides.set(_intern(tuple(sorted({**dict(overrides.get()), **changes}.items()))))
    open_scopes.append(None)
    try:
        yield
    finally:
        overrides.reset(token)
        open_scopes.pop()


def default_options() -> Mapping[str, Any]:
    return _with_defaults(())


def current_options() -> Mapping[str, Any]:
    return _with_defaults(overrides.get())


@lru_cache(maxsize=256)
def _intern(settings: Overrides) -> Overrides:
    return settings


@lru_cache(maxsize=256)
def _with_defaults(settings: Overrides) -> Mapping[str, Any]:
    return MappingProxyType({**_defaults(), **dict(settings)})


@cache
def _defaults() -> dict[str, Any]:
    return {"kernel": None} | dict(map(read_variable, VARIABLES))


def read_variable(name: str) -> tuple[str, Any]:
    """Return the option that an environment variable sets, and its checked value."""
    option, text = VARIABLES[name], os.environ.get(name, "").strip().lower()
    if option == "variant":
        return option, pins.parse(os.environ.get(name, ""))
    if option == "fallback":
        return option, _check_fallback(name, text or "warn")
    if option == "threads":
        return option, _check_threads(
            name, int(text) if text.isdecimal() else text
        ) if text else None
    if text and text not in _SWITCHES:
        raise InvalidArgumentError(f"{name} must be 0 or 1, not {text!r}.")
    return option, _SWITCHES.get(text, False)


def _check_fallback(name: str, value: object) -> str:
    if not isinstance(value, str) or value not in _FALLBACKS:
        raise InvalidArgumentError(f"{name} must be 'warn', 'allow' or 'error', not {value!r}.")
    return value


def _check_threads(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < 1:
        raise InvalidArgumentError(f"{name} must be an integer of 1 or more, not {value!r}.")
    return min(int(value), 2**31 - 1)  # kernels may hand it to C as an int
