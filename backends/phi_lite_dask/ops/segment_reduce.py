"""`segment_reduce`. Each chunk reduces its own slices, and sends only the slots that it hit.

The partial results go to the chunks of the result through an exchange, and are merged wherever
two meet. The graph fixes the order of the merges, so the bits do not depend on the schedule.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from dask.array import Array
from dask.task_spec import TaskRef

import phi_lite as phi

from ..alignment import Operand, align
from ..chunking import chunk_size_limit, edges_of, largest_chunk, rechunk, split_to_fit
from ..exchange import Message, MessageBatch, messages_for, shuffle
from ..graph import Block, Graph, blocks_of, chunk_of
from ..runner import Chunk, Runner, library_of, require_unmasked
from .cast import unsaturated
from .index_check import add_index_checks, after

_OP = "segment_reduce"
#: A partial result holds an int64 id and an int64 count for each slot.
_SLOT_BYTES = 16
#: `totals(places, size, reduce)` reduces a chunk's slices into slots, and skips a place past them.
Totals = Callable[[Chunk, int, str], Chunk]


def reduce_segments(
    op: str,
    options: Mapping[str, Any],
    values: Array,
    ids: Array,
    size: int,
    reduce: str,
    axis: int,
    mode: str,
) -> Array:
    """Return `segment_reduce`, with errors that name `op`."""
    run = Runner.for_call(op, options, values=values, ids=ids)
    as_written = unsaturated(ids)
    operands = [Operand("values", values, range(values.ndim)), Operand("ids", ids, [axis])]
    (values, ids), _, _, check = align(op, operands)
    as_written = rechunk(as_written, ids.chunks) if as_written.dtype != ids.dtype else ids

    before, behind = values.chunks[:axis], values.chunks[axis + 1 :]
    reduction = Reduction.of(run, reduce, axis, mode, values.dtype, size, values)
    graph = Graph(op, [values, ids, as_written], reduction)
    last_check = reduction.add_checks(graph, op, as_written, axis)
    start = partial(check, reduction.start)
    for first, last in itertools.product(blocks_of(before), blocks_of(behind)):
        senders = [
            graph.add(
                "chunk", start, chunk_of(values, (*first, i, *last)), chunk_of(ids, [i]), i == 0
            )
            for i in range(ids.npartitions)
        ]
        reduction.add_outputs(graph, senders, first, last, last_check)
    return graph.result((*before, reduction.chunks, *behind), run.meta(values.ndim, values.dtype))


segment_reduce = partial(reduce_segments, _OP)


def accumulator(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype("float32") if dtype.name in ("float16", "bfloat16") else dtype


@dataclass(frozen=True)
class Reduction:
    """The tasks of one call. A message holds sorted slots within its chunk, totals and counts."""

    run: Runner
    reduce: str
    axis: int
    mode: str
    dtype: np.dtype[Any]
    #: The sizes of the result's chunks along `axis`.
    chunks: tuple[int, ...]

    @classmethod
    def of(
        cls, run: Runner, reduce: str, axis: int, mode: str, dtype: Any, size: int, like: Array
    ) -> Self:
        """Cut the result so that its chunks are no larger than Dask's limit, or those of `like`."""
        others = like.chunks[:axis] + like.chunks[axis + 1 :]
        slot_bytes = largest_chunk(others) * like.itemsize + _SLOT_BYTES
        limit = max(chunk_size_limit(), largest_chunk(like.chunks) * like.itemsize)
        (chunks,) = split_to_fit(((size,),), max(limit // slot_bytes, 1))
        return cls(run, reduce, axis, mode, dtype, chunks)

    @property
    def edges(self) -> list[int]:
        return edges_of(self.chunks)

    def add_checks(self, graph: Graph, op: str, ids: Array, axis: int) -> TaskRef | int:
        """Return a task that fails if any id is bad, or 0 if none can be."""
        if self.mode == "fill" or (self.mode == "clip" and self.edges[-1]):
            return 0
        return [*add_index_checks(graph, op, ids, axis, self.probe).values()][-1]

    def add_outputs(
        self, graph: Graph, senders: list[TaskRef], first: Block, last: Block, check: object
    ) -> None:
        """Add the chunks of the result that lie along `axis`, between those two blocks."""
        destinations = range(len(self.chunks))
        for destination, inbox in shuffle(graph, senders, destinations, self.merge).items():
            merged = graph.add_tree("merge", self.merge, inbox)
            block = *first, destination, *last
            graph.add_output(block, after, check, self.finish, destination, merged)

    def probe(self, ids: Chunk) -> None:
        # Reducing empty slices checks the ids and moves nothing.
        self.run(_OP, np.empty((len(ids), 0), "float32"), ids, size=self.edges[-1], mode=self.mode)

    def start(self, values: Chunk, ids: Chunk, is_first: bool) -> MessageBatch:
        require_unmasked(_OP, values=values, ids=ids)
        values, ids = self.run.on_same_device(values, ids)
        if self.reduce in ("add", "mean"):
            values = cast_chunk(values, accumulator(self.dtype))
        return self.send(ids, partial(self._totals, values), is_first)

    def send(self, ids: Chunk, totals_of: Totals, is_first: bool) -> MessageBatch:
        require_unmasked(_OP, ids=ids)
        library, size = library_of(ids), self.edges[-1]
        ids = ids.astype(np.int64, copy=False)
        if self.mode == "clip" and size:
            ids = library.clip(ids, 0, size - 1)
        else:
            ids = library.where((ids < 0) | (ids >= size), size, ids)
        slots, totals, counts = self._reduced(ids, totals_of, library.ones_like(ids), size)

        edges = self.edges
        ends = phi.to_numpy(library.searchsorted(slots, library.asarray(edges))).tolist()
        messages = []
        for destination, (low, high) in enumerate(itertools.pairwise(ends)):
            # The first chunk sends to every destination, since even empty totals give the shape.
            if high > low or is_first:
                own = totals[(slice(None),) * self.axis + (slice(low, high),)].copy()
                arrays = slots[low:high] - edges[destination], own, counts[low:high].copy()
                messages.append(Message(destination, 0, arrays))
        return MessageBatch(messages)

    def merge(self, *batches: MessageBatch) -> MessageBatch:
        """Return one message for each destination."""
        by_destination: dict[int, list[tuple[Chunk, ...]]] = {}
        for message in itertools.chain.from_iterable(sent.messages for sent in batches):
            by_destination.setdefault(message.destination, []).append(message.arrays)
        return MessageBatch(
            [Message(at, 0, self._merged(at, parts)) for at, parts in by_destination.items()]
        )

    def finish(self, destination: int, sent: MessageBatch) -> Chunk:
        ((_, _, (slots, totals, counts)),) = messages_for(destination, [sent])
        if self.reduce == "mean":
            divisors = counts.astype(totals.dtype).reshape(-1, *[1] * (totals.ndim - self.axis - 1))
            with np.errstate(all="ignore"):
                totals = totals / divisors
        # Each slot gets one value at most, and unlike a sum a maximum keeps the sign of -0.0.
        reduce = "add" if self.reduce == "add" else "max"
        return self._totals(cast_chunk(totals, self.dtype), slots, self.chunks[destination], reduce)

    def _totals(self, values: Chunk, places: Chunk, size: int, reduce: str) -> Chunk:
        return self.run(_OP, values, places, size=size, reduce=reduce, axis=self.axis, mode="fill")

    def _merged(self, destination: int, parts: list[tuple[Chunk, ...]]) -> tuple[Chunk, ...]:
        if len(parts) == 1:
            return parts[0]
        slots, totals, counts = zip(*parts, strict=True)
        join = library_of(*slots).concatenate
        totals_of = partial(self._totals, join(totals, self.axis))
        return self._reduced(join(slots), totals_of, join(counts), self.chunks[destination])

    def _reduced(
        self, ids: Chunk, totals_of: Totals, counts: Chunk, size: int
    ) -> tuple[Chunk, ...]:
        """Return the slots that are hit, their totals and counts. An id of `size` is skipped."""
        slots, places = self.run("unique", ids, return_inverse=True)
        slots = slots[slots < size]
        totals = totals_of(places, len(slots), "add" if self.reduce == "mean" else self.reduce)
        return slots, totals, self.run(_OP, counts, places, size=len(slots), mode="fill")


def cast_chunk(chunk: Chunk, dtype: np.dtype[Any]) -> Chunk:
    with np.errstate(all="ignore"):  # a sum may round to infinity
        return chunk if chunk.dtype == dtype else phi.to_tensor(chunk, dtype=dtype)
