"""`where` and `where_grad`: one task for each chunk."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from dask.array import Array

from ..alignment import broadcast
from ..graph import Graph
from ..runner import Chunk, Runner


def where(options: Mapping[str, Any], condition: Array, x: Array, y: Array) -> Array:
    run = Runner.for_call("where", options, condition=condition, x=x, y=y)
    arrays, axes, chunks, check = broadcast("where", condition=condition, x=x, y=y)
    task = partial(check, partial(run, "where"))
    meta = run.meta(len(chunks), x.dtype)
    return Graph("where", arrays, run).mapped_result(task, axes, chunks, meta)


def where_grad(
    options: Mapping[str, Any], condition: Array, dout: Array, needs: tuple[bool, bool]
) -> tuple[Array | None, Array | None]:
    run = Runner.for_call("where_grad", options, condition=condition, dout=dout)
    arrays, axes, chunks, check = broadcast("where_grad", condition=condition, dout=dout)

    # Each side has its own tasks, so that one that is never computed costs nothing.
    def gradient(side: int) -> Array:
        task = partial(check, partial(_one_side, run, side))
        meta = run.meta(len(chunks), dout.dtype)
        return Graph("where_grad", arrays, run, side).mapped_result(task, axes, chunks, meta)

    return gradient(0) if needs[0] else None, gradient(1) if needs[1] else None


def _one_side(run: Runner, side: int, condition: Chunk, dout: Chunk) -> Chunk:
    return run("where_grad", condition, dout, needs=(side == 0, side == 1))[side]
