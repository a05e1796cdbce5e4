"""Finds the first index that is out of range, by its position in the whole of `index`.

Each row of chunks gets a verdict, which waits for the verdict before it. So the error is the
same whichever task runs first, and no chunk of the result waits for later chunks of `index`.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from dask.array import Array
from dask.task_spec import TaskRef

import phi_lite as phi

from ..graph import Graph, blocks_of, chunk_of
from ..runner import Chunk, Runner


class _Report(NamedTuple):
    shape: tuple[int, ...]
    #: The chunk's first bad index: its position there, its value and the size of its axis.
    fault: tuple[tuple[int, ...], int, int] | None


def add_verdicts(
    graph: Graph, run: Runner, index: Array, edges: TaskRef, batch_dims: int, mode: str
) -> list[TaskRef]:
    """For each block along the first axis of `index`, a task that fails if any up to it is bad.

    `edges` gives the chunk edges of each indexed axis of `x`.
    """
    verdicts: list[TaskRef] = []
    grid = (1, *index.numblocks[1:])
    for row in range(index.numblocks[0]):
        reports = [
            graph.add("check", _inspect, run, mode, edges, chunk_of(index, (row, *block)))
            for block in blocks_of(index.chunks[1:])
        ]
        start = verdicts[-1] if verdicts else 0
        verdicts.append(graph.add("verdict", _judge, batch_dims, grid, start, *reports))
    return verdicts


def _inspect(run: Runner, mode: str, edges: Sequence[Any], index: Chunk) -> _Report:
    # Gathering empty slices checks the index and moves nothing. At rank 64 no axis is spare.
    hollow = np.broadcast_to(False, (*(along[-1] for along in edges), 0)[:64])
    try:
        run("gather_nd", hollow, index, mode=mode)
    except phi.OutOfRangeError as error:
        if error.position is None or error.value is None or error.size is None:
            raise
        return _Report(index.shape, (error.position, error.value, error.size))
    return _Report(index.shape, None)


def _judge(batch_dims: int, grid: tuple[int, ...], start: int, *reports: _Report) -> int:
    """Raise for the first fault in a row of chunks, or return where the next row starts."""
    blocks = itertools.product(*map(range, grid))
    edges = [[start], *([0] for _ in grid[1:])]
    faults = []
    for block, (shape, fault) in zip(blocks, reports, strict=True):
        for along, i, size in zip(edges, block, shape, strict=True):
            if i == len(along) - 1:
                along.append(along[i] + size)
        if fault is not None:
            inside, value, size = fault
            position = [along[i] + at for along, i, at in zip(edges, block, inside, strict=True)]
            faults.append((position, value, batch_dims + inside[-1], size))
    if faults:
        raise phi.OutOfRangeError.at("gather_nd", *min(faults))
    return edges[0][1]
