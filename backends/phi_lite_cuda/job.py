"""The built-in kernels work in two steps: plan from the inputs' views, then run on addresses."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import update_wrapper
from typing import Any, TypeAlias

import numpy as np

import phi_lite as phi

from .context import CudaContext
from .layout import View, plan, view_of
from .runtime import Array

#: `job(ctx, *addresses)` gives the op's outputs, which it makes with `ctx.result`.
Job: TypeAlias = Callable[..., Any]
#: `planner(*views, **attrs)`, where an attribute that is a NumPy scalar comes as its bytes.
Planner: TypeAlias = Callable[..., Job]


class PlannedKernel:
    __qualname__: str

    def __init__(self, planner: Planner) -> None:
        update_wrapper(self, planner)
        self._planner = plan(planner)

    def job(self, views: Iterable[View], attrs: Mapping[str, Any]) -> Job:
        # As a key, a scalar would not tell 0.0 from -0.0.
        keys = {
            name: np.asarray(value).tobytes() if isinstance(value, np.generic) else value
            for name, value in attrs.items()
        }
        return self._planner(*views, **keys)

    def __call__(self, ctx: CudaContext, *arrays: Array, **attrs: Any) -> Any:
        return self.job(map(view_of, arrays), attrs)(ctx, *[array.data.ptr for array in arrays])

    def __reduce__(self) -> str:
        return self.__qualname__  # pickled by name, as a function is


def kernel(op: str) -> Callable[[Planner], PlannedKernel]:
    """Register a planner as the built-in kernel of `op`."""
    register = phi.register_kernel(op, "cuda", "all", variant="native", priority=-10)
    return lambda planner: register(PlannedKernel(planner))
