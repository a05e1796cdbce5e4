"""The ops along edges. The edges come in chunks, and each task sees the whole table of nodes."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from dask.array import Array
from dask.task_spec import TaskRef

from ..alignment import Operand, SizeCheck, align, unknown_sizes_error
from ..chunking import rechunk
from ..exchange import MessageBatch
from ..graph import Block, Graph, blocks_of, chunk_of
from ..runner import Chunk, Runner, library_of
from .cast import cast, unsaturated
from .index_check import add_index_checks, after
from .segment_reduce import Reduction, accumulator, cast_chunk, reduce_segments


def gather_reduce(
    options: Mapping[str, Any],
    x: Array,
    sources: Array,
    targets: Array,
    weight: Array | None,
    size: int,
    reduce: str,
    mode: str,
) -> Array:
    op, dtype = "gather_reduce", x.dtype
    edges = {"sources": sources, "targets": targets}
    if weight is not None:
        edges["weight"] = _whole(op, "weight", weight, first_axis=1)
    run = Runner.for_call(op, options, x=x, **edges)
    x = _whole(op, "x", _widened(x))
    arrays, indices, check = _aligned(op, edges)
    reduction = Reduction.of(run, reduce, 0, mode, dtype, size, x)
    graph = Graph(op, [x, *arrays, *indices], reduction)
    start = partial(check, partial(_reduce_chunk, reduction))
    senders = [
        graph.add("chunk", start, *(_chunk(one, i) for one in arrays), _chunk(x), i == 0)
        for i in range(arrays[0].npartitions)
    ]
    checks = [
        *[*_add_checks(graph, op, run, x, indices[0], 0, mode).values()][-1:],
        reduction.add_checks(graph, op, indices[1], 1),
    ]
    reduction.add_outputs(graph, senders, (), (0,) * (x.ndim - 1), graph.add("ok", max, 0, *checks))
    return graph.result((reduction.chunks, *x.chunks[1:]), run.meta(x.ndim, dtype))


def _reduce_chunk(reduction: Reduction, sources: Chunk, targets: Chunk, *rest: Any) -> MessageBatch:
    *weight, x, is_first = rest
    mode = "clip" if reduction.mode == "clip" and len(x) and reduction.edges[-1] else "fill"

    def totals(places: Chunk, size: int, reduce: str) -> Chunk:
        inputs = x, sources, places, *weight
        return reduction.run("gather_reduce", *inputs, size=size, reduce=reduce, mode=mode)

    return reduction.send(reduction.run.on_same_device(x, targets)[1], totals, is_first)


def gather_dot(
    options: Mapping[str, Any], a: Array, a_index: Array, b: Array, b_index: Array, mode: str
) -> Array:
    op = "gather_dot"
    run = Runner.for_call(op, options, a=a, a_index=a_index, b=b, b_index=b_index)
    a, b = _whole(op, "a", a), _whole(op, "b", b)
    arrays, indices, check = _aligned(op, {"a_index": a_index, "b_index": b_index})
    graph = Graph(op, [a, b, *arrays, *indices], run, mode)
    a_checks = _add_checks(graph, op, run, a, indices[0], 0, mode)
    b_checks = _add_checks(graph, op, run, b, indices[1], 1, mode)
    dot = partial(check, partial(_dot_chunk, run, mode))
    for i in range(arrays[0].npartitions):
        chunks = *(_chunk(one, i) for one in arrays), _chunk(a), _chunk(b)
        block = i, *[0] * (a.ndim - 2)
        graph.add_output(block, after, a_checks.get((i,)), after, b_checks.get((i,)), dot, *chunks)
    return graph.result((*arrays[0].chunks, *a.chunks[1:-1]), run.meta(a.ndim - 1, a.dtype))


def _dot_chunk(run: Runner, mode: str, a_index: Chunk, b_index: Chunk, a: Chunk, b: Chunk) -> Chunk:
    return run("gather_dot", a, a_index, b, b_index, mode=mode)


def segment_softmax(
    options: Mapping[str, Any], values: Array, ids: Array, size: int, mode: str
) -> Array:
    """Find each segment's maximum, then its sum, and divide. Each pass reads every chunk."""
    op = "segment_softmax"
    run = Runner.for_call(op, options, values=values, ids=ids)
    (values, aligned_ids), _, _, check = align(
        op, [Operand("values", values, range(values.ndim)), Operand("ids", ids, [0])]
    )

    def with_segments(step: Any, array: Array, reduce: str, dtype: np.dtype[Any]) -> Array:
        slots = reduce_segments(op, options, array, ids, size, reduce, 0, mode).rechunk({0: -1})
        graph = Graph(op, [array, aligned_ids, slots], run, mode, reduce)
        task = partial(check, partial(_with_segment, step, run, mode, dtype))
        for i, *rest in blocks_of(array.chunks):
            chunks = chunk_of(array, [i, *rest]), chunk_of(aligned_ids, [i])
            graph.add_output((i, *rest), task, *chunks, chunk_of(slots, [0, *rest]))
        return graph.result(array.chunks, run.meta(array.ndim, dtype))

    powers = with_segments(_shifted_exp, _widened(values), "max", accumulator(values.dtype))
    return with_segments(np.divide, powers, "add", values.dtype)


def _shifted_exp(values: Chunk, peaks: Chunk) -> Chunk:
    return np.exp(values - peaks)


def _with_segment(
    step: Any, run: Runner, mode: str, dtype: np.dtype[Any], values: Chunk, ids: Chunk, slots: Chunk
) -> Chunk:
    """Return `step` of each slice and its slot, and zeros for a slice that has no slot."""
    values, ids, slots = run.on_same_device(values, ids, slots)
    ids = ids.astype(np.int64, copy=False)
    if mode == "clip":
        ids = library_of(ids).clip(ids, 0, len(slots) - 1)
    has_slot = ((ids >= 0) & (ids < len(slots))).reshape(-1, *[1] * (values.ndim - 1))
    with np.errstate(all="ignore"):
        found = step(values, run("take", slots, ids, mode="fill"))
    return cast_chunk(run("where", has_slot, found, 0), dtype)


def _widened(array: Array) -> Array:
    wide = accumulator(array.dtype)
    return array if wide == array.dtype else cast(array, wide)


def _whole(op: str, name: str, array: Array, first_axis: int = 0) -> Array:
    """Return `array` in one chunk along the axes from `first_axis` on."""
    sizes = [(size,) for size in array.shape[first_axis:]]
    whole = rechunk(array, (*array.chunks[:first_axis], *sizes))
    if any(count > 1 for count in whole.numblocks[first_axis:]):
        raise unknown_sizes_error(op, [name], "they are needed to join its chunks")
    return whole


def _aligned(op: str, edges: dict[str, Array]) -> tuple[list[Array], list[Array], SizeCheck]:
    """Return the arrays in the same chunks of edges, and the first two as the caller wrote them."""
    operands = [Operand(name, array, range(array.ndim)) for name, array in edges.items()]
    arrays, _, _, check = align(op, operands)
    pairs = zip(edges.values(), arrays[:2], strict=False)
    return arrays, [rechunk(unsaturated(given), one.chunks) for given, one in pairs], check


def _chunk(array: Array, i: int = 0) -> TaskRef:
    """Only the first axis has several chunks, and that of a table of nodes has one."""
    return chunk_of(array, [i, *[0] * (array.ndim - 1)])


def _add_checks(
    graph: Graph, op: str, run: Runner, table: Array, index: Array, which: int, mode: str
) -> dict[Block, TaskRef]:
    if mode == "fill" or (mode == "clip" and table.shape[0] > 0):
        return {}
    rows = graph.add("rows", len, _chunk(table))
    return add_index_checks(graph, op, index, which, partial(_probe, run, mode), rows)


def _probe(run: Runner, mode: str, index: Chunk, rows: int) -> None:
    run("take", np.empty((rows, 0), "float32"), index, mode=mode)  # it checks, and moves nothing
