"""The `PHI_LITE_*` environment variables that are set, and what is wrong with them."""

from __future__ import annotations

import difflib
import os
from collections.abc import Iterator

import phi_lite as phi
import phi_lite_startup
from phi_lite_registry.catalog import pins, table
from phi_lite_registry.catalog.discovery import Plugin
from phi_lite_registry.catalog.options import VARIABLES, read_variable
from phi_lite_registry.model.errors import did_you_mean
from phi_lite_registry.trace import process
from phi_lite_registry.tuning import store

_PREFIX = "PHI_LITE_"
_SUFFIXES = (
    *(name.removeprefix(_PREFIX) for name in (*VARIABLES, store.VARIABLE, process.VARIABLE)),
    *("ACCELERATE", "PLUGINS", "CPU_ISA", "POOL_MB", "CACHE_DIR", "REQUIRE_NATIVE"),
)


def in_use() -> dict[str, str]:
    return {name: value for name, value in sorted(os.environ.items()) if name.startswith(_PREFIX)}


def problems(plugins: list[Plugin]) -> Iterator[tuple[str, str]]:
    """Yield each bad variable's name, with what is wrong and how to fix it."""
    for name, value in in_use().items():
        problem = None
        if name in VARIABLES:
            problem = _option_problem(name)
        elif name == process.VARIABLE:
            problem = process.setting_problem()
        elif name == phi_lite_startup.VARIABLE:
            problem = phi_lite_startup.setting_problem()
        elif name == store.VARIABLE:
            problem = store.setting_problem()
        elif name == "PHI_LITE_PLUGINS":
            problem = _unknown_plugin(value, [plugin.name for plugin in plugins])
        elif name == "PHI_LITE_POOL_MB":
            if value.strip("0123456789"):
                problem = f"{value!r} is not a whole number, so it is ignored. Give MiB, or 0."
        elif (suffix := name.removeprefix(_PREFIX)) not in _SUFFIXES:
            # A name that resembles none of ours may be a plugin's own.
            near = difflib.get_close_matches(suffix.upper(), _SUFFIXES, n=1, cutoff=0.7)
            problem = (
                f"phi-lite does not read it. Did you mean {_PREFIX}{near[0]}?" if near else None
            )
        if problem:
            yield name, problem


def _option_problem(name: str) -> str | None:
    try:
        _, value = read_variable(name)
        for op, label in value.unchecked if isinstance(value, pins.Pins) else ():
            if op in table.op_names():  # a program may define the others itself
                pins.require_known(name, op, label)
    except phi.InvalidArgumentError as error:
        return f"{error} Correct or unset it: until then, every call raises."
    return None


def _unknown_plugin(setting: str, installed: list[str]) -> str | None:
    for name in setting.replace(",", " ").split():
        if setting.strip() not in ("0", "1") and name not in installed:
            return (
                f"no plugin named {name!r} is installed.{did_you_mean(name, installed)} "
                "List plugins' names, or set it to 0 to load none."
            )
    return None
