"""`gather_nd`. Where the indexed axes of `x` are chunked, `x` stays put and the index travels.

Each chunk of `index` sends its rows to the chunks of `x` that own them. These reply with the
slices, and the asker puts the replies in its own order.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from dask.array import Array
from dask.task_spec import TaskRef

import phi_lite as phi

from .. import chunking
from ..alignment import Operand, SizeCheck, align, unknown_sizes_error
from ..chunking import edges_of, guest_values, is_unknown, largest_chunk, rechunk
from ..exchange import Mail, Parcel, cut, deliver, opened
from ..graph import Block, Graph, blocks_of, chunk_of
from ..runner import Chunk, Runner, library_of, require_unmasked
from .cast import unsaturated
from .index_check import add_verdicts

_OP = "gather_nd"
#: The address of the parcel that an asker keeps for itself.
_HOME = -1


def gather_nd(
    options: Mapping[str, Any],
    x: Array,
    index: Array,
    batch_dims: int,
    mode: str,
    fill_value: np.generic,
) -> Array:
    run = Runner.for_call(_OP, options, x=x, index=index)
    if is_unknown(index.chunks[-1]):
        raise unknown_sizes_error(_OP, ["index"], "its last axis decides the rank of the result")
    as_written = unsaturated(index)
    x, index, check = _arrange(x, index, batch_dims)
    as_written = rechunk(as_written, index.chunks) if as_written.dtype != index.dtype else index

    settings = run, batch_dims, mode, fill_value.tobytes(), guest_values(index) is None
    graph = Graph(_OP, [x, index, as_written], *settings)
    call = _Call(graph, _Tasks(run, batch_dims, mode, fill_value), x, index)
    may_be_empty = not all(size > 0 for size in x.shape[call.indexed])
    if index.shape[-1] and (mode == "raise" or (mode == "clip" and may_be_empty)):
        call.verdicts = add_verdicts(graph, run, as_written, call.edges, batch_dims, mode)
    if math.prod(x.numblocks[call.indexed]) == 1:
        call.add_local_gathers(check)
    elif check.groups:
        raise unknown_sizes_error(_OP, ["x", "index"], "they are needed to line up the batches")
    else:
        call.add_exchanges()
    chunks = index.chunks[:-1] + call.slice_chunks
    return graph.result(chunks, run.meta(len(chunks), x.dtype))


def _arrange(x: Array, index: Array, batch_dims: int) -> tuple[Array, Array, SizeCheck]:
    """Chunks with equal batches, whole rows of `index`, and a result of moderate chunks."""
    if guest_values(x) is not None:
        x = rechunk(x, chunking.default_chunks(x.shape, x.dtype))
    own_axes = range(x.ndim, x.ndim + index.ndim - batch_dims)
    operands = [
        Operand("x", x, range(x.ndim)),
        Operand("index", index, [*range(batch_dims), *own_axes]),
    ]
    (x, index), _, _, check = align(_OP, operands)

    depth = index.shape[-1]
    row_bytes = max(largest_chunk(x.chunks[batch_dims + depth :]) * x.itemsize, 1)
    limit = max(chunking.chunk_size_limit(), largest_chunk(x.chunks) * x.itemsize)
    if guest_values(index) is not None:
        row_bytes = max(row_bytes, depth * index.itemsize)
    batches = index.chunks[:batch_dims]
    most_rows = limit // row_bytes // max(largest_chunk(batches), 1)
    rows = chunking.split_to_fit(index.chunks[batch_dims:-1], most_rows)
    return x, rechunk(index, (*batches, *rows, (depth,))), check


class _Call:
    """Adds the tasks of one call to its graph."""

    def __init__(self, graph: Graph, tasks: _Tasks, x: Array, index: Array) -> None:
        self._graph, self._tasks, self._x, self._index = graph, tasks, x, index
        self._batch_dims = tasks.batch_dims
        self.indexed = slice(tasks.batch_dims, tasks.batch_dims + index.shape[-1])
        self.slice_chunks = x.chunks[self.indexed.stop :]
        self.edges = graph.add(
            "edges", _edges, x.numblocks[self.indexed], *self._sizes_of_indexed_chunks()
        )
        self.verdicts: Sequence[TaskRef | None] = [None] * index.numblocks[0]

    def add_local_gathers(self, check: SizeCheck) -> None:
        task = partial(check, self._tasks.gather)
        for asker in blocks_of(self._index.chunks):
            source = (*asker[: self._batch_dims], *[0] * self._index.shape[-1])
            for tail in blocks_of(self.slice_chunks):
                chunks = chunk_of(self._x, source + tail), chunk_of(self._index, asker)
                self._graph.add_output(asker[:-1] + tail, task, *chunks, self.verdicts[asker[0]])

    def add_exchanges(self) -> None:
        for batch in blocks_of(self._index.chunks[: self._batch_dims]):
            askers = [batch + rest for rest in blocks_of(self._index.chunks[self._batch_dims :])]
            owners = self._owners_for(batch)
            # With as many askers as owners, an owner is asked for about one chunk's worth.
            for start in range(0, len(askers), len(owners)):
                self._add_exchange(batch, askers[start : start + len(owners)], owners)

    def _add_exchange(self, batch: Block, askers: list[Block], owners: Sequence[int]) -> None:
        graph, tasks = self._graph, self._tasks
        requests = [
            graph.add("ask", tasks.ask, number, owners[0], self.edges, chunk_of(self._index, asker))
            for number, asker in enumerate(askers)
        ]
        kept = [graph.add("keep", cut, request, _HOME, _HOME) for request in requests]
        inboxes = deliver(graph, requests, owners)
        grid = self._x.numblocks[self.indexed]
        for tail in blocks_of(self.slice_chunks):
            replies = []
            for owner in owners:
                chunk = chunk_of(self._x, (*batch, *map(int, np.unravel_index(owner, grid)), *tail))
                replies.append(graph.add("reply", tasks.reply, owner, chunk, *inboxes[owner]))
            for number, inbox in deliver(graph, replies, range(len(askers))).items():
                asker = askers[number]
                arguments = self.verdicts[asker[0]], number, kept[number], *inbox
                graph.add_output(asker[:-1] + tail, tasks.assemble, *arguments)

    def _owners_for(self, batch: Block) -> Sequence[int]:
        """The chunks of `x` to ask. Of an index that is already at hand, only those it hits."""
        chunks, index = self._x.chunks[self.indexed], guest_values(self._index)
        count = math.prod(map(len, chunks))
        if index is None or is_unknown(*chunks):
            return range(count)
        along = zip(map(edges_of, self._index.chunks), batch, strict=False)
        index = index[tuple(slice(ends[i], ends[i + 1]) for ends, i in along)]
        edges = [np.array(edges_of(sizes)) for sizes in chunks]
        owners, _ = _locate(index.reshape(-1, len(chunks)), edges, self._tasks.mode)
        return [owner for owner in np.unique(owners).tolist() if owner < count] or [0]

    def _sizes_of_indexed_chunks(self) -> list[int | TaskRef]:
        sizes = []
        for axis in range(self._x.ndim)[self.indexed]:
            for i, size in enumerate(self._x.chunks[axis]):
                if math.isnan(size):
                    block = [i if one == axis else 0 for one in range(self._x.ndim)]
                    size = self._graph.add("size", _size, chunk_of(self._x, block), axis)
                sizes.append(size)
        return sizes


@dataclass(frozen=True)
class _Tasks:
    """What the tasks do. A `verdict` is only waited for."""

    run: Runner
    batch_dims: int
    mode: str
    fill_value: np.generic

    def gather(self, x: Chunk, index: Chunk, verdict: object) -> Chunk:
        return self.run(
            _OP, x, index, batch_dims=self.batch_dims, mode=self.mode, fill_value=self.fill_value
        )

    def ask(self, asker: int, first_owner: int, edges: Sequence[Any], index: Chunk) -> Mail:
        """A request for each owner, and for the asker each row's place among the replies."""
        require_unmasked(_OP, index=index)
        library = library_of(index)
        rows = index.reshape(-1, len(edges))
        count = len(rows)
        owners, coordinates = _locate(rows, edges, self.mode)
        for axis in reversed(range(self.batch_dims)):
            stride = max(1, math.prod(index.shape[axis + 1 : -1]))
            coordinates.insert(0, library.arange(count) // stride % max(1, index.shape[axis]))
        largest = max(count, *(int(np.diff(along).max()) for along in edges))
        dtype = np.int32 if largest < 2**31 else np.int64
        requests = library.empty((count, len(coordinates)), dtype)
        for axis, column in enumerate(coordinates):
            requests[:, axis] = column

        order = library.argsort(owners, kind="stable")
        places = library.empty(count, dtype)
        places[order] = library.arange(count, dtype=dtype)
        parcels = [Parcel(_HOME, asker, (places.reshape(*index.shape[:-1], 1),))]
        everyone = library.arange(math.prod(len(along) - 1 for along in edges) + 1)
        starts = phi.to_numpy(library.searchsorted(owners[order], everyone.astype(owners.dtype)))
        # One owner is always asked: its reply, even if empty, has the shape of a slice.
        for owner in {first_owner, *np.flatnonzero(np.diff(starts)).tolist()}:
            own_rows = order[int(starts[owner]) : int(starts[owner + 1])]
            parcels.append(Parcel(owner, asker, (requests.take(own_rows, axis=0),)))
        return Mail(parcels)

    def reply(self, owner: int, x: Chunk, *inbox: Mail) -> Mail:
        requests = opened(owner, inbox)
        if requests:
            (x,) = self.run.on_one_place(x)
        # All is in range, and "clip" does not wait for a GPU to say so.
        return Mail(
            [
                Parcel(asker, owner, (self.run(_OP, x, rows, mode="clip"),))
                for _, asker, (rows,) in requests
            ]
        )

    def assemble(self, verdict: object, asker: int, kept: Mail, *inbox: Mail) -> Chunk:
        replies = [parcel.arrays[0] for parcel in opened(asker, inbox)]
        values = library_of(*replies).concatenate(replies)
        # Rows that are out of range sorted last, so their places are past the replies.
        (places,) = kept.parcels[0].arrays
        return self.run(_OP, values, places, mode="fill", fill_value=self.fill_value)


def _locate(rows: Chunk, edges: Sequence[Any], mode: str) -> tuple[Chunk, list[Chunk]]:
    """For each row, the number of its chunk of `x` and its coordinates there.

    A row that is out of range gets the number after the last chunk's.
    """
    library = library_of(rows)
    owners = library.zeros(len(rows), np.int64)
    is_outside = library.zeros(len(rows), bool)
    coordinates = []
    for axis, host_edges in enumerate(edges):
        size, along = int(host_edges[-1]), library.asarray(host_edges)
        column = rows[:, axis].astype(np.int64)
        if mode == "clip":
            column = library.minimum(library.maximum(column, -size), size - 1)
        column = library.where(column < 0, column + size, column)
        is_outside |= (column < 0) | (column >= size)
        if len(along) > 2:
            block = library.searchsorted(along[1:-1], column, side="right")
            owners = owners * (len(along) - 1) + block
            column -= along[block]
        coordinates.append(column)
    count = math.prod(len(along) - 1 for along in edges)
    # NumPy sorts 8 and 16 bits by radix.
    return library.where(is_outside, count, owners).astype(np.min_scalar_type(count)), coordinates


def _size(chunk: Chunk, axis: int) -> int:
    return int(chunk.shape[axis])


def _edges(grid: tuple[int, ...], *sizes: int) -> list[Any]:
    """For each axis, the edges of its chunks, whose sizes are given one axis after the other."""
    starts = edges_of(grid)
    return [np.array(edges_of(sizes[starts[i] : starts[i + 1]])) for i in range(len(grid))]
