from __future__ import annotations

import numpy as np

import phi_lite as phi

from ..backend import Array
from .arrays import bits, broadcast_shape, filled, reference_kernel


def _select(ctx: phi.Context, condition: Array, x: Array, y: Array) -> Array:
    out = filled(ctx, broadcast_shape(condition, x, y), y)
    np.copyto(bits(out), bits(x), where=np.not_equal(bits(condition), 0))
    return out


@reference_kernel
def where(ctx: phi.Context, condition: Array, x: Array, y: Array) -> Array:
    return _select(ctx, condition, x, y)


@reference_kernel
def where_grad(
    ctx: phi.Context, condition: Array, dout: Array, *, needs: tuple[bool, bool]
) -> tuple[Array | None, Array | None]:
    zero = np.zeros((), dout.dtype)
    dx = _select(ctx, condition, dout, zero) if needs[0] else None
    dy = _select(ctx, condition, zero, dout) if needs[1] else None
    return dx, dy
