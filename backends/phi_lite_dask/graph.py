"""The task graph of one call."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from dask.array import Array
from dask.base import tokenize
from dask.blockwise import BlockwiseDepDict, blockwise
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from .chunking import Chunks
from .runner import Chunk

#: Where a chunk is in its array's grid of chunks.
Block = tuple[int, ...]

FAN_IN = 8


def blocks_of(chunks: Chunks) -> Iterator[Block]:
    """Yield every block, in row-major order."""
    return itertools.product(*(range(len(sizes)) for sizes in chunks))


def chunk_of(array: Array, block: Iterable[int]) -> TaskRef:
    return TaskRef((array.name, *block))


class Graph:
    """Collects tasks. Their names depend only on `op`, `inputs` and `settings`."""

    def __init__(self, op: str, inputs: Sequence[Array], *settings: object) -> None:
        self._op = op
        self._inputs = inputs
        # `compute_chunk_sizes` changes an array's chunks and keeps its name.
        self._token = tokenize([(array.name, array.chunks) for array in inputs], settings)
        self._name = f"{op}-{self._token}"
        self._tasks: dict[Any, Any] = {}
        self._counters: dict[str, Iterator[int]] = defaultdict(itertools.count)
        self._mapped: dict[str, Any] = {}

    def add(self, step: str, function: Callable[..., Any], *args: Any) -> TaskRef:
        """Add a task. Arguments that refer to other tasks arrive as their results."""
        key = self._name_of(step), next(self._counters[step])
        self._tasks[key] = Task(key, function, *args)
        return TaskRef(key)

    def add_tree(self, step: str, function: Callable[..., Any], terms: list[TaskRef]) -> TaskRef:
        """Add tasks that combine `terms`, a few at a time and always in the same order."""
        while len(terms) > 1:
            starts = range(0, len(terms), FAN_IN)
            terms = [self.add(step, function, *terms[start : start + FAN_IN]) for start in starts]
        return terms[0]

    def add_output(self, block: Block, function: Callable[..., Any], *args: Any) -> None:
        """Add the task that makes one chunk of the result."""
        key = self._name, *block
        self._tasks[key] = Task(key, function, *args)

    def use_as_output(self, block: Block, task: TaskRef) -> None:
        self.add_output(block, _unchanged, task)  # Dask fuses the two into one

    def map(
        self,
        step: str,
        function: Callable[..., Any],
        axes: Sequence[Sequence[int]],
        chunks: Chunks,
        extra: Mapping[Block, object] | None = None,
    ) -> Callable[[Block], TaskRef]:
        """Add a task `function(*input_chunks, extra[block])` for each block of `chunks`.

        `axes` says along which of its axes each input lies. Dask fuses such tasks with those
        that load and compute the inputs, whose chunks then never leave the task.
        """
        name = self._name_of(step)
        self._mapped[name] = self._layer(name, function, axes, chunks, extra)
        return lambda block: TaskRef((name, *block))

    def mapped_result(
        self,
        function: Callable[..., Any],
        axes: Sequence[Sequence[int]],
        chunks: Chunks,
        meta: Chunk,
    ) -> Array:
        """Return the array whose chunks `map` would make."""
        layer = self._layer(self._name, function, axes, chunks, None)
        graph = HighLevelGraph.from_collections(self._name, layer, self._inputs)
        return Array(graph, self._name, chunks, meta=meta)

    def result(self, chunks: Chunks, meta: Chunk) -> Array:
        """Return the array whose chunks are the outputs."""
        graph = HighLevelGraph.from_collections(self._name, self._tasks, self._inputs)
        if self._mapped:
            layers, needs = {**graph.layers, **self._mapped}, dict(graph.dependencies)
            needs.update({name: set(needs[self._name]) for name in self._mapped})
            needs[self._name] = set(self._mapped)  # a second reader of the inputs stops fusion
            graph = HighLevelGraph(layers, needs)
        return Array(graph, self._name, chunks, meta=meta)

    def _name_of(self, step: str) -> str:
        return f"{self._op}-{step}-{self._token}"

    def _layer(
        self,
        name: str,
        function: Callable[..., Any],
        axes: Sequence[Sequence[int]],
        chunks: Chunks,
        extra: Mapping[Block, object] | None,
    ) -> Any:
        all_axes = tuple(range(len(chunks)))
        arguments: list[Any] = []
        for array, own_axes in zip(self._inputs, axes, strict=True):
            arguments += [array.name, tuple(own_axes)]
        if extra is not None:
            arguments += [BlockwiseDepDict(extra, numblocks=tuple(map(len, chunks))), all_axes]
        numblocks = {array.name: array.numblocks for array in self._inputs}
        new = {axis: chunks[axis] for axis in all_axes if not any(axis in own for own in axes)}
        return blockwise(function, name, all_axes, *arguments, numblocks=numblocks, new_axes=new)


def _unchanged(chunk: Chunk) -> Chunk:
    return chunk
