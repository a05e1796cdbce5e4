"""The C++ kernels, registered as the variant "native"."""

from __future__ import annotations

import os

import phi_lite as phi
from phi_lite_registry.dispatch.native import NativeKernel, pool

from . import _native

_native.use_pool(pool())
_native.request_isa(os.fsencode(os.environ.get("PHI_LITE_CPU_ISA", "").strip().lower()))


def details() -> dict[str, str]:
    """The instruction set and the default thread count, for `phi-lite doctor`."""
    try:
        isa = _native.current_isa()
    except phi.PhiError as error:
        isa = f"none: {str(error).removeprefix('cpu: ')}"
    threads = os.environ.get("PHI_LITE_NUM_THREADS") or str(_native.default_threads())
    return {"instruction set": isa, "threads": threads}


for _op in sorted(_native.KERNELS):
    phi.register_kernel(_op, "cpu", "all", variant="native", priority=-10)(
        NativeKernel(_native.__name__, _op)
    )
