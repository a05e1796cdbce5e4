"""`where` and `where_grad`."""

from __future__ import annotations

from ..context import CudaContext
from ..layout import BITS, Shape, View, broadcast_shape, plan, view_of
from ..routine import Routine
from ..runtime import Array
from ..walk import elementwise
from .registration import kernel


@plan
def _plan(name: str, outputs: int, *inputs: View) -> tuple[Shape, Routine]:
    shape, itemsize = broadcast_shape(*(view[0] for view in inputs)), inputs[1][2]
    return shape, elementwise(
        "where.cu",
        name,
        [BITS[itemsize]],
        inputs=inputs,
        shape=shape,
        itemsize=itemsize,
        outputs=outputs,
    )


@kernel("where")
def where(ctx: CudaContext, condition: Array, x: Array, y: Array) -> Array:
    shape, routine = _plan("Where", 1, view_of(condition), view_of(x), view_of(y))
    out = ctx.output(shape, x.dtype)
    if out.size:
        routine(ctx, condition.data.ptr, x.data.ptr, y.data.ptr, out.data.ptr)
    return out


@kernel("where_grad")
def where_grad(
    ctx: CudaContext, condition: Array, dout: Array, *, needs: tuple[bool, bool]
) -> tuple[Array | None, Array | None]:
    shape, routine = _plan("WhereGrad", 2, view_of(condition), view_of(dout))
    dx = ctx.output(shape, dout.dtype) if needs[0] else None
    dy = ctx.output(shape, dout.dtype) if needs[1] else None
    if dout.size and any(needs):
        addresses = 0 if dx is None else dx.data.ptr, 0 if dy is None else dy.data.ptr
        routine(ctx, condition.data.ptr, dout.data.ptr, *addresses)
    return dx, dy
