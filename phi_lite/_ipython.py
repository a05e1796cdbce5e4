"""`%load_ext phi_lite`, which turns `accelerate` on in IPython and in notebooks."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from phi_lite_startup import when_torch_is_ready

from ._torch.aten.acceleration import Acceleration, accelerate
from ._torch.version import require_torch

#: Functions that cancel a start that is still waiting for PyTorch's import.
_withdrawals: list[Callable[[], object]] = []


def load_ipython_extension(shell: Any) -> None:
    """Start once PyTorch is imported, since a later cell may first set CUDA_VISIBLE_DEVICES."""
    require_torch("%load_ext phi_lite")
    _withdrawals.append(when_torch_is_ready(accelerate))
    shell.register_magic_function(_print_report, magic_name="phi_lite")


def unload_ipython_extension(shell: Any) -> None:
    """Stop every `accelerate`, even one whose handle was lost when its cell ran again."""
    while _withdrawals:
        _withdrawals.pop()()
    for one in Acceleration.running():
        one.stop()


def _print_report(line: str) -> None:
    """Print the report of accelerate."""
    if running := Acceleration.running():
        print(running[0])
    elif _withdrawals and "torch" not in sys.modules:
        print("phi-lite: accelerate starts when PyTorch is imported.")
    else:
        print("phi-lite: accelerate is off.")
