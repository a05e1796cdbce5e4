"""`where` and `where_grad`."""

from __future__ import annotations

from typing import Any

from ..context import CudaContext
from ..job import Job, kernel
from ..layout import BITS, Shape, View, broadcast_shape
from ..routine import Routine
from ..walk import elementwise


def _routine(name: str, outputs: int, shape: Shape, *inputs: View) -> Routine:
    itemsize = inputs[1].itemsize
    return elementwise(
        "where.cu",
        name,
        [BITS[itemsize]],
        inputs=inputs,
        shape=shape,
        itemsize=itemsize,
        outputs=outputs,
    )


@kernel("where")
def where(condition: View, x: View, y: View) -> Job:
    shape, dtype = broadcast_shape(condition.shape, x.shape, y.shape), x.dtype
    routine, has_work = _routine("Where", 1, shape, condition, x, y), all(shape)

    def job(ctx: CudaContext, condition_at: int, x_at: int, y_at: int) -> Any:
        out, out_at = ctx.result(shape, dtype)
        if has_work:
            routine(ctx, condition_at, x_at, y_at, out_at)
        return out

    return job


@kernel("where_grad")
def where_grad(condition: View, dout: View, *, needs: tuple[bool, bool]) -> Job:
    shape, dtype = dout.shape, dout.dtype
    routine, has_work = _routine("WhereGrad", 2, shape, condition, dout), all(shape) and any(needs)

    def job(ctx: CudaContext, condition_at: int, dout_at: int) -> Any:
        dx, dx_at = ctx.result(shape, dtype) if needs[0] else (None, 0)
        dy, dy_at = ctx.result(shape, dtype) if needs[1] else (None, 0)
        if has_work:
            routine(ctx, condition_at, dout_at, dx_at, dy_at)
        return dx, dy

    return job
