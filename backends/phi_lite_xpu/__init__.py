"""A simulated accelerator, on which a kernel that would be wrong on a real one fails too."""

import phi_lite as phi

from . import kernels, xdnn  # noqa: F401 - `kernels` registers them
from .array import Array
from .backend import BACKEND as _BACKEND
from .backend import Context
from .launch import Pointer
from .routines import inject_fault, routine
from .simulation import memory_stats, simulate
from .status import check

__all__ = [
    "Array",
    "Context",
    "Pointer",
    "check",
    "inject_fault",
    "memory_stats",
    "routine",
    "simulate",
    "xdnn",
]

for _class in Array, Context, Pointer:
    _class.__module__ = __name__

phi.register_backend(_BACKEND)
