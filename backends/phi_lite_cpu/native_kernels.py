"""The C++ kernels, registered as the variant "native"."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import phi_lite as phi

from . import _native

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[Any]

_Kernel = TypeVar("_Kernel", bound=Callable[..., Any])

_native.request_isa(os.fsencode(os.environ.get("PHI_LITE_CPU_ISA", "").strip().lower()))


def details() -> dict[str, str]:
    """The instruction set and the default thread count, for `phi-lite doctor`."""
    try:
        isa = _native.current_isa()
    except phi.PhiError as error:
        isa = f"none: {str(error).removeprefix('cpu: ')}"
    threads = os.environ.get("PHI_LITE_NUM_THREADS") or str(_native.usable_cpus())
    return {"instruction set": isa, "threads": threads}


def _register(kernel: _Kernel) -> _Kernel:
    phi.register_kernel(kernel.__name__, "cpu", "all", variant="native", priority=-10)(kernel)
    return kernel


@_register
def where_index(ctx: phi.Context, condition: Array) -> Array:
    return _native.where_index(ctx.options["threads"] or 0, condition)


@_register
def where_index_static(
    ctx: phi.Context, condition: Array, *, size: int, fill_value: tuple[int, ...]
) -> tuple[Array, Array]:
    return _native.where_index_static(ctx.options["threads"] or 0, condition, size, fill_value)


@_register
def count_nonzero(ctx: phi.Context, x: Array, *, axis: tuple[int, ...]) -> Array:
    return _native.count_nonzero(ctx.options["threads"] or 0, x, axis)


@_register
def masked_select(ctx: phi.Context, x: Array, mask: Array) -> Array:
    return _native.masked_select(ctx.options["threads"] or 0, x, mask)


@_register
def masked_select_static(
    ctx: phi.Context, x: Array, mask: Array, *, size: int, fill_value: object
) -> tuple[Array, Array]:
    return _native.masked_select_static(ctx.options["threads"] or 0, x, mask, size, fill_value)


@_register
def boolean_mask(ctx: phi.Context, x: Array, mask: Array, *, axis: int) -> Array:
    return _native.boolean_mask(ctx.options["threads"] or 0, x, mask, axis)


@_register
def masked_scatter(ctx: phi.Context, x: Array, mask: Array, source: Array, *, exact: bool) -> Array:
    return _native.masked_scatter(ctx.options["threads"] or 0, x, mask, source, exact)


@_register
def where(ctx: phi.Context, condition: Array, x: Array, y: Array) -> Array:
    return _native.where(ctx.options["threads"] or 0, condition, x, y)


@_register
def where_grad(
    ctx: phi.Context, condition: Array, dout: Array, *, needs: tuple[bool, bool]
) -> tuple[Array | None, Array | None]:
    return _native.where_grad(ctx.options["threads"] or 0, condition, dout, needs[0], needs[1])


@_register
def gather_nd(
    ctx: phi.Context, x: Array, index: Array, *, batch_dims: int, mode: str, fill_value: object
) -> Array:
    return _native.gather_nd(ctx.options["threads"] or 0, x, index, batch_dims, mode, fill_value)


@_register
def scatter_nd(
    ctx: phi.Context,
    x: Array,
    index: Array,
    updates: Array,
    *,
    reduce: str,
    batch_dims: int,
    mode: str,
) -> Array:
    threads = ctx.options["threads"] or 0
    return _native.scatter_nd(threads, x, index, updates, reduce, batch_dims, mode)
