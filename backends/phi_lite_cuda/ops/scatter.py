"""`scatter_nd`, by one of four routes; see `kernels/scatter.cu`."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from functools import cache, partial
from typing import Any

import numpy as np

from ..context import CudaContext
from ..copying import DTYPES, copier, is_turned
from ..job import Job, kernel
from ..layout import (
    BITS,
    PACK_BYTES,
    Encoding,
    Part,
    Shape,
    View,
    broadcast_axes,
    dense_axes,
    merged,
)
from ..mailbox import Mailbox
from ..routine import THREADS, Routine, blocks_for, words
from .index import Indexer, check_index
from .sort import Sort

_SMALL = 8192  # elements of x, and of the updates, that one block takes on
_WIDE_ROW = 64  # bytes
_CACHED_CELLS = 1 << 22
_LEVEL_BITS = 5  # kLevelBits


class _Problem:
    """The sizes and layouts of one call, and the routines that several routes share."""

    def __init__(
        self, x: View, index: View, updates: View, reduction: str, batch_dims: int, mode: str
    ) -> None:
        shape, cut = x.shape, batch_dims + index.shape[-1]
        self.reduction, self.itemsize = reduction, x.itemsize
        self.cells, self.row_size = math.prod(shape[:cut]), math.prod(shape[cut:])
        # Under "raise" a bad row only spoils a result that is thrown away, so it may go anywhere.
        self.skipped = self.cells if mode == "fill" else 0
        indexer = Indexer(index, dense_axes(shape[:cut]), batch_dims, mode)
        self.rows = indexer.rows
        self.x = merged(broadcast_axes(x))
        self.updates = merged(broadcast_axes(updates, index.shape[:-1] + shape[cut:]))
        self.encoding = Encoding(self.x, self.updates, *indexer.layouts, general=True)
        self.indexer = indexer.encoded(self.encoding)
        self.key_bytes = 8 if self.encoding.is_wide else 4
        self.key = BITS[self.key_bytes]
        lanes = PACK_BYTES // self.itemsize
        self.lanes = 1 if self.row_size % lanes else lanes
        self.packs = self.row_size // self.lanes
        # A table with an entry per cell saves copying `x` first. It must be small beside `x`, or
        # beside the index and in the cache.
        self.tabulates_rows = self.row_size * self.itemsize >= _WIDE_ROW and not is_turned(x)
        self.is_crowded = self.cells <= min(4 * self.rows, _CACHED_CELLS) and not is_turned(x)

    def runs(self, key: str, lanes: int, levels: int) -> Part:
        data = words(self.rows, levels, self.cells) + self.encoding.axis(self.row_size // lanes)
        name = f"Runs<{self.reduction}, {lanes}, {key}, {self.encoding.name}>"
        return name, data + self.encoding.layouts(self.updates)

    def merge_cells(self, levels: int) -> Routine:
        runs, runs_data = self.runs(self.key, self.lanes, levels)
        instance = f"MergeCells<{runs}, {self.encoding.name}>"
        tail = self.encoding.layouts(self.x) + runs_data
        blocks = blocks_for(self.cells * self.packs)
        return Routine("scatter.cu", instance, "7q", tail, blocks=blocks)


class _Route(ABC):
    """One way to fill `out`. `index` is the struct `IndexArray`; other ints are addresses."""

    #: The working memory that `run` needs.
    nbytes = 0

    @abstractmethod
    def run(
        self, ctx: CudaContext, out: int, x: int, index: Shape, updates: int, memory: int
    ) -> None: ...


class _InOneBlock(_Route):
    def __init__(self, problem: _Problem) -> None:
        runs, encoding, indexer = problem.runs("u32", 1, 0), problem.encoding, problem.indexer
        instance = f"ScatterSmall<{runs[0]}, {encoding.name}, {indexer[0]}>"
        tail = encoding.layouts(problem.x) + runs[1] + indexer[1]
        self._routine = Routine("scatter.cu", instance, "5q", tail, blocks=1)

    def run(
        self, ctx: CudaContext, out: int, x: int, index: Shape, updates: int, memory: int
    ) -> None:
        self._routine(ctx, out, updates, x, *index)


class _Atomically(_Route):
    def __init__(self, problem: _Problem, x: View) -> None:
        self._copy = copier(x, x.dtype)
        encoding, indexer = problem.encoding, problem.indexer
        instance = f"ScatterAtomically<{problem.reduction}, {encoding.name}, {indexer[0]}>"
        tail = encoding.axis(problem.row_size) + encoding.layouts(problem.updates) + indexer[1]
        blocks = blocks_for(problem.rows * problem.row_size)
        self._routine = Routine("scatter.cu", instance, "4q", tail, blocks=blocks)

    def run(
        self, ctx: CudaContext, out: int, x: int, index: Shape, updates: int, memory: int
    ) -> None:
        self._copy(ctx, x, out)
        self._routine(ctx, out, updates, *index)


class _ByLastClaim(_Route):
    def __init__(self, problem: _Problem) -> None:
        self.nbytes = problem.cells * problem.key_bytes
        indexer, tail = problem.indexer
        instance, blocks = f"ClaimCells<{problem.key}, {indexer}>", blocks_for(problem.rows)
        self._claim = Routine("scatter.cu", instance, "3q", tail, blocks=blocks)
        self._merge = problem.merge_cells(levels=0)

    def run(
        self, ctx: CudaContext, out: int, x: int, index: Shape, updates: int, memory: int
    ) -> None:
        ctx.clear(memory, self.nbytes)
        self._claim(ctx, *index, memory)
        self._merge(ctx, out, updates, 0, 0, 0, x, memory)


class _BySorting(_Route):
    """Its memory holds the sort's, then the partial sums, then the table if there is one."""

    def __init__(self, problem: _Problem, x: View, sums: bool) -> None:
        rows, key, (indexer, indexer_data) = problem.rows, problem.key, problem.indexer
        instance, tail = f"ListCells<{key}, {indexer}>", words(problem.skipped) + indexer_data
        self._list = Routine("scatter.cu", instance, "3q", tail, blocks=blocks_for(rows))
        self._sort = Sort(rows, max(problem.cells, problem.skipped + 1), problem.key_bytes)

        # Levels go up until the top one has few enough groups for a thread to add them up.
        levels = max(rows.bit_length() - 5, 0) // _LEVEL_BITS if sums else 0
        groups = [rows >> _LEVEL_BITS * level for level in range(1, levels + 1)]
        self._level_blocks = [blocks_for(count * problem.packs) for count in groups]
        runs, tail = problem.runs(key, problem.lanes, levels)
        self._sum = Routine("scatter.cu", f"SumGroups<{runs}>", "6q", tail)

        self._table_bytes = problem.cells * problem.key_bytes if problem.tabulates_rows else 0
        partial_bytes = sum(groups) * problem.row_size * max(problem.itemsize, 4)
        self._table_offset = self._sort.nbytes + blocks_for(partial_bytes, 8) * 8
        self.nbytes = self._table_offset + self._table_bytes
        if problem.tabulates_rows:
            tail, blocks = words(rows, problem.cells), blocks_for(rows)
            self._mark = Routine("scatter.cu", f"MarkRuns<{key}>", "2q", tail, blocks=blocks)
            self._apply = problem.merge_cells(levels)
        else:
            self._copy, blocks = copier(x, x.dtype), blocks_for(rows * problem.packs)
            self._apply = Routine("scatter.cu", f"ApplyRuns<{runs}>", "5q", tail, blocks=blocks)

    def run(
        self, ctx: CudaContext, out: int, x: int, index: Shape, updates: int, memory: int
    ) -> None:
        table = memory + self._table_offset
        if self._table_bytes:
            ctx.clear(table, self._table_bytes)
        else:
            self._copy(ctx, x, out)
        self._list(ctx, *index, memory)
        keys, rows = self._sort(ctx, memory)
        arrays = out, updates, keys, rows, memory + self._sort.nbytes
        for level, blocks in enumerate(self._level_blocks, 1):
            self._sum(ctx, *arrays, level, blocks=blocks)
        if self._table_bytes:
            self._mark(ctx, keys, table)
            self._apply(ctx, *arrays, x, table)
        else:
            self._apply(ctx, *arrays)


def _as_parts(view: View) -> View:
    """A complex array as a real one with one more axis."""
    part = np.dtype(f"f{view.itemsize // 2}")
    return View((*view.shape, 2), (*view.strides, part.itemsize), part, view.misalignment)


def _plan(x: View, index: View, updates: View, reduce: str, batch_dims: int, mode: str) -> _Route:
    whole, dtype = x, x.dtype
    if reduce == "add" and dtype.kind == "c":
        x, updates = _as_parts(x), _as_parts(updates)
        dtype = x.dtype
    elif reduce == "add" and dtype.kind == "i":
        dtype = np.dtype(f"u{dtype.itemsize}")  # the same bits, without overflow
    if reduce == "set":
        reduction = f"Last<{BITS[dtype.itemsize]}>"
    else:
        reduction = f"{reduce.title()}<{DTYPES[dtype.name]}>"
    problem = _Problem(x, index, updates, reduction, batch_dims, mode)
    if problem.rows <= THREADS and max(problem.rows, problem.cells) * problem.row_size <= _SMALL:
        return _InOneBlock(problem)
    # Atomics work on whole words. Narrower sums would retry a swap for each collision.
    if reduce == "add" and dtype.name in ("uint32", "uint64"):
        return _Atomically(problem, whole)
    if reduce in ("min", "max") and math.prod(x.shape) * dtype.itemsize % 4 == 0:
        return _Atomically(problem, whole)
    if reduce == "set" and (problem.tabulates_rows or problem.is_crowded):
        return _ByLastClaim(problem)
    return _BySorting(problem, whole, sums=reduce != "set")


@kernel("scatter_nd")
def scatter_nd(
    x: View, index: View, updates: View, *, reduce: str, batch_dims: int, mode: str
) -> Job:
    has_work = all(x.shape) and all(index.shape[:-1])
    # Not before the result has fitted, which bounds the sizes that a plan packs.
    planned = cache(partial(_plan, x, index, updates, reduce, batch_dims, mode))

    def job(ctx: CudaContext, x_at: int, index_at: int, updates_at: int) -> Any:
        out, out_at = ctx.result(x.shape, x.dtype)
        if has_work:
            route = planned()
            if mode == "raise":
                ctx.refuse_capture()
            memory = ctx.workspace(route.nbytes) if route.nbytes else None
            box = Mailbox.take() if mode == "raise" else None
            rows = index_at, box.address if box else 0
            route.run(ctx, out_at, x_at, rows, updates_at, 0 if memory is None else memory.ptr)
            if not (box and ctx.receive_flag(box)):
                return out
        elif x.size:
            copier(x, x.dtype)(ctx, x_at, out_at)
        check_index(ctx, "scatter_nd", x.shape, index, index_at, batch_dims, mode)
        return out

    return job
