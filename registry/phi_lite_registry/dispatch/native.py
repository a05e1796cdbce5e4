"""Kernels written in C++. Only the built-in backends have any, as their interface is private.

Importing this module raises `ImportError` if phi-lite was installed without a compiler.
"""

from __future__ import annotations

import importlib
from collections.abc import Mapping, Sequence
from typing import Any

from .. import _dispatch
from ..model.dtypes import DType
from ..model.errors import InvalidArgumentError
from ..model.schema import Schema, schemas
from ..plugin.backend import Context
from .launch import Launch, Launchable

#: Returns a capsule with the `MemoryPool` of host_memory.hpp.
pool = _dispatch.pool


class NativeKernel(Launchable):
    """The kernel `KERNELS[op]` of an extension module, in the form that `register_kernel` takes."""

    def __init__(self, module: str, op: str) -> None:
        # A registration tells a reloaded kernel from a new one by these two.
        self.__module__, self.__qualname__ = module, op
        self._op = op
        self._capsule = importlib.import_module(module).KERNELS[op]

    def __reduce__(self) -> tuple[type[NativeKernel], tuple[str, str]]:
        return NativeKernel, (self.__module__, self._op)

    def __call__(self, ctx: Context, /, *arrays: Any, **attrs: Any) -> Any:
        return self.run(ctx, None, [one for one in arrays if one is not None], attrs, None)

    def _schema(self) -> Schema:
        return schemas[self._op]

    def prepare(self, ctx: Context, library: object | None, dtypes: Sequence[DType]) -> Launch:
        threads, outputs = ctx.options["threads"] or 0, self._schema().outputs
        return Launch(self._capsule, self._op, ctx, library, threads, len(outputs), tuple(dtypes))

    launch = staticmethod(_dispatch.launch)

    def run(
        self,
        ctx: Context,
        library: object | None,
        arrays: Sequence[Any],
        attrs: Mapping[str, Any],
        out: Any,
    ) -> Any:
        launch = self.prepare(ctx, library, [array.dtype for array in arrays])
        ordered = {name: attrs[name] for name in self._schema().attrs}
        result = _dispatch.launch(launch, tuple(arrays), ordered, out)
        if result is NotImplemented:
            kinds = ", ".join(f"{type(array).__name__} of {array.dtype}" for array in arrays)
            raise InvalidArgumentError(
                f"{self._op}: the native {ctx.place} kernel cannot read its inputs ({kinds}). "
                "Pass a plain, aligned copy of each."
            )
        return result
