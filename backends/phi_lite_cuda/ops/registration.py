"""How the built-in CUDA kernels register."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import phi_lite as phi

_Kernel = TypeVar("_Kernel", bound=Callable[..., Any])


def kernel(op: str) -> Callable[[_Kernel], _Kernel]:
    return phi.register_kernel(op, "cuda", "all", variant="native", priority=-10)
