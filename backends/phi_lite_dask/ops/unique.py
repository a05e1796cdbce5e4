"""`unique`. Each chunk finds its own distinct values, and a tree of tasks merges them.

Each task also keeps the place in its result of whatever it was given. The inverse is composed of
those on a way back down the tree, so nothing is searched for.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from dask.array import Array
from dask.task_spec import TaskRef

from ..alignment import unknown_sizes_error
from ..bands import is_in_order
from ..chunking import (
    Chunks,
    chunk_size_limit,
    edges_of,
    is_unknown,
    largest_chunk,
    rechunk,
    split_to_fit,
)
from ..graph import FAN_IN, Graph, blocks_of, chunk_of
from ..runner import Chunk, Runner, library_of

_OP = "unique"


class _Distinct(NamedTuple):
    """The distinct values of some chunks."""

    values: Chunk
    #: These two are `None` if they are not needed.
    first: Chunk
    counts: Chunk
    #: What to add to `first` in the chunks that follow.
    length: int


class _Node(NamedTuple):
    #: Gives a `_Distinct`, and an inverse for each child, or for the chunk if there is none.
    task: TaskRef
    children: list[_Node]


@dataclass(frozen=True)
class _Steps:
    """The tasks of one call."""

    run: Runner
    axis: int | None
    has_index: bool
    has_inverse: bool
    has_counts: bool
    #: The shape of `x`, if its chunks are not in row-major order.
    shape: tuple[int, ...] | None

    def find(self, chunk: Chunk, corner: Any = ()) -> tuple[_Distinct, list[Chunk]]:
        flags = {
            "return_index": self.has_index,
            "return_inverse": self.has_inverse,
            "return_counts": self.has_counts,
        }
        result = self.run(_OP, chunk, axis=self.axis, **flags)
        values, *others = result if any(flags.values()) else [result]
        index, inverse, counts = (others.pop(0) if asked else None for asked in flags.values())
        length = np.size(chunk) if self.axis is None else len(chunk)
        if index is not None and self.shape is not None:
            rest, index, length = index, index * 0, 0
            for axis in reversed(range(chunk.ndim)):
                size, stride = max(chunk.shape[axis], 1), math.prod(self.shape[axis + 1 :])
                index += (rest % size + int(corner[axis])) * stride
                rest = rest // size
        return _Distinct(values, index, counts, length), [inverse]

    def merge(self, *parts: _Distinct) -> tuple[_Distinct, list[Chunk]]:
        join = library_of(parts[0].values).concatenate
        given, index, counts = join([part.values for part in parts]), None, None
        values, inverse = self.run(_OP, given, axis=0, return_inverse=True)
        if self.has_index:
            starts = edges_of(part.length for part in parts)
            places = join([part.first + start for part, start in zip(parts, starts, strict=False)])
            index = self.run("segment_reduce", places, inverse, size=len(values), reduce="min")
            if self.shape is not None:  # a later part may hold an earlier zero or NaN
                is_first = places == index[inverse]
                values[inverse[is_first]] = given[is_first]
        if self.has_counts:
            counts = join([part.counts for part in parts])
            counts = self.run("segment_reduce", counts, inverse, size=len(values))
        edges = edges_of(len(part.values) for part in parts)
        inverses = [inverse[start:end] for start, end in itertools.pairwise(edges)]
        return _Distinct(values, index, counts, sum(part.length for part in parts)), inverses

    def renumber(self, inverses: list[Chunk], child: int, places: Chunk | None) -> Chunk:
        return inverses[child] if places is None else self.run("take", places, inverses[child])


def unique(
    options: Mapping[str, Any],
    x: Array,
    axis: int | None,
    return_index: bool,
    return_inverse: bool,
    return_counts: bool,
) -> Array | tuple[Array, ...]:
    run = Runner.for_call(_OP, options, x=x)
    x = x if axis is None else _with_whole_rows(x)
    # Equal integers have equal bits, so it does not matter which of them comes first.
    needs_order = return_index or x.dtype.kind not in "iu"
    shape = x.shape if needs_order and not is_in_order(_OP, ["x"], x.chunks) else None
    steps = _Steps(
        run, axis, return_index or shape is not None, return_inverse, return_counts, shape
    )
    graph = Graph(_OP, [x], steps)
    root = _merge_all(graph, steps, x)

    # The results share their tasks. So all their chunks are first made as those of one array.
    distinct = graph.add("distinct", operator.getitem, root.task, 0)
    tasks = [graph.add(name, getattr, distinct, name) for name in ("values", "first", "counts")]
    tasks += _inverse_chunks(graph, steps, root, None) if return_inverse else []
    for position, task in enumerate(tasks):
        graph.use_as_output((position,), task)
    shared = graph.result(((math.nan,) * len(tasks),), run.meta(1, "int64"))

    def result(first: int, chunks: Chunks, dtype: Any = "int64") -> Array:
        own = Graph(_OP, [shared], first)
        for position, block in enumerate(blocks_of(chunks), first):
            own.use_as_output(block, chunk_of(shared, [position]))
        return own.result(chunks, run.meta(len(chunks), dtype))

    unknown = ((math.nan,),)
    results = [result(0, unknown if axis is None else unknown + x.chunks[1:], x.dtype)]
    results += [result(1, unknown)] if return_index else []
    results += [result(3, x.chunks if axis is None else x.chunks[:1])] if return_inverse else []
    results += [result(2, unknown)] if return_counts else []
    return tuple(results) if len(results) > 1 else results[0]


def _with_whole_rows(x: Array) -> Array:
    if all(len(sizes) == 1 for sizes in x.chunks[1:]):
        return x
    if is_unknown(*x.chunks):
        raise unknown_sizes_error(_OP, ["x"], "the parts of each row must be joined")
    whole = tuple((size,) for size in x.shape[1:])
    limit = max(largest_chunk(x.chunks), chunk_size_limit() // x.dtype.itemsize)
    return rechunk(x, (split_to_fit((x.chunks[0], *whole), limit)[0], *whole))


def _merge_all(graph: Graph, steps: _Steps, x: Array) -> _Node:
    """Add the tree, and return its root. Its leaves are the chunks, in row-major order."""
    corners = None
    if steps.shape is not None:
        edges = [edges_of(sizes) for sizes in x.chunks]
        corners = {
            block: np.array([along[i] for along, i in zip(edges, block, strict=True)])
            for block in blocks_of(x.chunks)
        }
    found_in = graph.map("chunk", steps.find, [range(x.ndim)], x.chunks, corners)
    nodes = [_Node(found_in(block), []) for block in blocks_of(x.chunks)]

    def parent(children: list[_Node]) -> _Node:
        parts = [graph.add("distinct", operator.getitem, child.task, 0) for child in children]
        return _Node(graph.add("merge", steps.merge, *parts), children)

    while len(nodes) > 1:
        nodes = [parent(nodes[start : start + FAN_IN]) for start in range(0, len(nodes), FAN_IN)]
    return nodes[0]


def _inverse_chunks(
    graph: Graph, steps: _Steps, node: _Node, places: TaskRef | None
) -> Iterator[TaskRef]:
    """Yield the inverse of each chunk under `node`, whose own values have these final `places`."""
    inverses = graph.add("inverses", operator.getitem, node.task, 1)
    if not node.children:
        yield graph.add("inverse", steps.renumber, inverses, 0, places)
    for number, child in enumerate(node.children):
        own = graph.add("places", steps.renumber, inverses, number, places)
        yield from _inverse_chunks(graph, steps, child, own)
