"""`scatter_nd`, by one of three routes; see `kernels/scatter.cu`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..context import CudaContext
from ..copying import DTYPES, copy_into
from ..layout import (
    BITS,
    PACK_BYTES,
    Encoding,
    Part,
    View,
    broadcast_axes,
    dense_axes,
    merged,
    plan,
    view_of,
)
from ..mailbox import Mailbox
from ..routine import THREADS, Routine, blocks_for, words
from ..runtime import Array
from .index import Indexer, check_index
from .registration import kernel
from .sort import Sort

_SMALL = 8192  # elements of x, and of the updates, that one block takes on
_LEVEL_BITS = 5  # kLevelBits


class _Problem:
    """The sizes and layouts of one call."""

    def __init__(
        self, x: View, index: View, updates: View, reduction: str, batch_dims: int, mode: str
    ) -> None:
        shape, cut = x[0], batch_dims + index[0][-1]
        self.reduction, self.itemsize = reduction, x[2]
        self.cells, self.row_size = math.prod(shape[:cut]), math.prod(shape[cut:])
        # Under "raise" a bad row only spoils a result that is thrown away, so it may go anywhere.
        self.skipped = self.cells if mode == "fill" else 0
        indexer = Indexer(index, dense_axes(shape[:cut]), batch_dims, mode)
        self.rows = indexer.rows
        self.x = merged(broadcast_axes(x))
        self.updates = merged(broadcast_axes(updates, index[0][:-1] + shape[cut:]))
        self.encoding = Encoding(self.x, self.updates, *indexer.layouts, general=True)
        self.indexer = indexer.encoded(self.encoding)

    def runs(self, key: str, lanes: int, levels: int) -> Part:
        data = words(self.rows, levels, self.cells) + self.encoding.axis(self.row_size // lanes)
        name = f"Runs<{self.reduction}, {lanes}, {key}, {self.encoding.name}>"
        return name, data + self.encoding.layouts(self.updates)


class _InOneBlock:
    def __init__(self, problem: _Problem) -> None:
        runs, encoding, indexer = problem.runs("u32", 1, 0), problem.encoding, problem.indexer
        instance = f"ScatterSmall<{runs[0]}, {encoding.name}, {indexer[0]}>"
        tail = encoding.layouts(problem.x) + runs[1] + indexer[1]
        self._routine = Routine("scatter.cu", instance, "5q", tail, blocks=1)

    def __call__(
        self, ctx: CudaContext, out: Array, x: Array, index: int, updates: int, checks: bool
    ) -> Mailbox | None:
        box = ctx.mailbox() if checks else None
        self._routine(ctx, out.data.ptr, updates, x.data.ptr, index, box.address if box else 0)
        return box


class _Atomically:
    def __init__(self, problem: _Problem) -> None:
        encoding, indexer = problem.encoding, problem.indexer
        instance = f"ScatterAtomically<{problem.reduction}, {encoding.name}, {indexer[0]}>"
        tail = encoding.axis(problem.row_size) + encoding.layouts(problem.updates) + indexer[1]
        blocks = blocks_for(problem.rows * problem.row_size)
        self._routine = Routine("scatter.cu", instance, "4q", tail, blocks=blocks)

    def __call__(
        self, ctx: CudaContext, out: Array, x: Array, index: int, updates: int, checks: bool
    ) -> Mailbox | None:
        box = ctx.mailbox() if checks else None
        copy_into(ctx, out, x)
        self._routine(ctx, out.data.ptr, updates, index, box.address if box else 0)
        return box


class _BySorting:
    def __init__(self, problem: _Problem, sums: bool) -> None:
        rows, key_bytes = problem.rows, 8 if problem.encoding.is_wide else 4
        key, (indexer, indexer_data) = BITS[key_bytes], problem.indexer
        tail = words(problem.skipped) + indexer_data
        instance = f"ListCells<{key}, {indexer}>"
        self._list = Routine("scatter.cu", instance, "3q", tail, blocks=blocks_for(rows))
        self._sort = Sort(rows, max(problem.cells, problem.skipped + 1), key_bytes)

        lanes = PACK_BYTES // problem.itemsize
        lanes = 1 if problem.row_size % lanes else lanes
        packs = problem.row_size // lanes
        # Levels go up until the top one has few enough groups for a thread to add them up.
        levels = max(rows.bit_length() - 3, 0) // _LEVEL_BITS if sums else 0
        groups = [rows >> _LEVEL_BITS * level for level in range(1, levels + 1)]
        self._level_blocks = [blocks_for(count * packs) for count in groups]
        self._partial_bytes = sum(groups) * problem.row_size * max(problem.itemsize, 4)
        runs, tail = problem.runs(key, lanes, levels)
        self._sum = Routine("scatter.cu", f"SumGroups<{runs}>", "6q", tail)
        blocks = blocks_for(rows * packs)
        self._apply = Routine("scatter.cu", f"ApplyRuns<{runs}>", "5q", tail, blocks=blocks)

    def __call__(
        self, ctx: CudaContext, out: Array, x: Array, index: int, updates: int, checks: bool
    ) -> Mailbox | None:
        memory = ctx.workspace(self._sort.nbytes + self._partial_bytes)
        box = ctx.mailbox() if checks else None
        copy_into(ctx, out, x)
        self._list(ctx, index, box.address if box else 0, memory.ptr)
        keys, rows = self._sort(ctx, memory.ptr)
        arrays = out.data.ptr, updates, keys, rows, memory.ptr + self._sort.nbytes
        for level, blocks in enumerate(self._level_blocks, 1):
            self._sum(ctx, *arrays, level, blocks=blocks)
        self._apply(ctx, *arrays)
        return box


def _as_parts(view: View) -> View:
    """A complex array as a real one with one more axis."""
    shape, strides, itemsize, misalignment = view
    return (*shape, 2), (*strides, itemsize // 2), itemsize // 2, misalignment


@plan
def _plan(
    x: View,
    index: View,
    updates: View,
    dtype: np.dtype[Any],
    reduce: str,
    batch_dims: int,
    mode: str,
) -> _InOneBlock | _Atomically | _BySorting:
    if reduce == "add" and dtype.kind == "c":
        x, updates, dtype = _as_parts(x), _as_parts(updates), np.dtype(f"f{dtype.itemsize // 2}")
    elif reduce == "add" and dtype.kind == "i":
        dtype = np.dtype(f"u{dtype.itemsize}")  # the same bits, without overflow
    if reduce == "set":
        reduction = f"Last<{BITS[dtype.itemsize]}>"
    else:
        reduction = f"{reduce.title()}<{DTYPES[dtype.name]}>"
    problem = _Problem(x, index, updates, reduction, batch_dims, mode)
    if problem.rows <= THREADS and max(problem.rows, problem.cells) * problem.row_size <= _SMALL:
        return _InOneBlock(problem)
    # Narrower integers would have to retry a swap for each collision.
    if reduce in ("min", "max") or (reduce == "add" and dtype.name in ("uint32", "uint64")):
        return _Atomically(problem)
    return _BySorting(problem, sums=reduce == "add")


@kernel("scatter_nd")
def scatter_nd(
    ctx: CudaContext,
    x: Array,
    index: Array,
    updates: Array,
    *,
    reduce: str,
    batch_dims: int,
    mode: str,
) -> Array:
    out = ctx.output(x.shape, x.dtype)
    if out.size and all(index.shape[:-1]):
        views = view_of(x), view_of(index), view_of(updates)
        route = _plan(*views, x.dtype, reduce, batch_dims, mode)
        box = route(ctx, out, x, index.data.ptr, updates.data.ptr, mode == "raise")
        if not (box and ctx.receive_flag(box)):
            return out
    else:
        copy_into(ctx, out, x)
    check_index(ctx, "scatter_nd", x.shape, index, batch_dims, mode)
    return out
