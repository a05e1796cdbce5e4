"""Cases for the ops that read or reduce along one axis."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._case import Case
from .._layouts import Array
from .built_in import Large, OpCases, large_case
from .draw import (
    EDGES,
    HIGH_RANKS,
    RANDOM_CASES,
    ROW_LENGTHS,
    SHAPES,
    Draw,
    Shape,
    in_each_layout,
    in_layout,
    shape_kind,
)
from .gather import summands

MODES = ("raise", "clip", "fill")
#: Out of range for an axis of 5, and in range once cut to 32 bits or taken as signed.
FAR_INDICES = (
    np.array([1, 2**32 + 1, -(2**32)]),
    np.array([-(2**63), 2**63 - 1, 0]),
    np.array([4, -(2**31), 2**31 - 1], "int32"),
    np.array([0, 2**64 - 1, 1], "uint64"),
)


def integers(draw: Draw, low: int, high: int, shape: Shape) -> Array:
    values = np.asarray(draw.rng.integers(low, max(high, low + 1), shape))
    return values.astype(draw.pick(["int32", "int64"]))


def _take(draw: Draw, kind: str, shape: Shape, axis: int, index_shape: Shape) -> Case:
    mode = draw.pick(["raise", *MODES])
    bound = shape[axis] + (0 if mode == "raise" else 2)
    attrs: dict[str, Any] = {"axis": axis, "mode": mode}
    if mode == "fill" and draw.rng.random() < 0.7:
        attrs["fill_value"] = draw.scalar()
    return Case(kind, [draw.values(shape), integers(draw, -bound, bound, index_shape)], attrs)


@OpCases(
    large=lambda big: large_case([big.x, big.places], big.ones),
    timed=lambda data: ([data.table(), data.ids()], {}),
)
def take(draw: Draw) -> Iterator[Case]:
    index_shapes: list[Shape] = [(3,), (), (2, 2), (0,), (4, 0)]
    for shape in filter(None, SHAPES):
        for axis in sorted({0, len(shape) // 2, -1}):
            yield _take(draw, shape_kind(shape), shape, axis, draw.pick(index_shapes))
    for axis, index_shape in itertools.product(range(3), index_shapes):
        yield _take(draw, "axes", (3, 4, 5), axis, index_shape)
    yield from _bad_indices(draw)
    yield Case("special values", [draw.special((61,)), np.arange(61)[::-1].copy()])
    yield Case("special values", [draw.special((5, 29)), np.array([28, 0, 2])], {"axis": 1})
    for fill_value in [-0.0, float("nan")] if draw.kind in "fc" else []:
        inputs = draw.values((3, 2)), np.array([3, 0])
        yield Case("special values", inputs, {"mode": "fill", "fill_value": fill_value})
    for dtype in "int8", "uint8", "int16", "uint32", "uint64":
        yield Case("narrow indices", [draw.values((200, 50)), np.array([100, 127], dtype)])
    yield Case("scalars", [draw.values((4, 5)), -2], {"axis": 1})
    for axis in 0, 1, 2:
        small, larger = ((4, 5, 3), axis, (3, 2)), ((9, 8, 71), axis, (67,))
        yield from in_each_layout(_take(draw, "layout", *small), _take(draw, "layout", *larger))
    for stored, axis in itertools.product([(37, 1), (70,)], [0, 1]):
        x = np.broadcast_to(draw.values(stored), (37, 70))
        yield Case("broadcast", [x, integers(draw, -37, 37, (9,))], {"axis": axis})
    index = np.broadcast_to(integers(draw, -5, 5, (9, 1)), (9, 2))
    yield Case("broadcast", [draw.values((5, 6, 3)), index], {"axis": 1})
    for shape in HIGH_RANKS:
        yield in_layout("transposed", _take(draw, "high ranks", shape, draw.pick([0, -1]), (3,)))
    yield _take(draw, "high ranks", (4, 5), 1, (2, *(1,) * 61, 3))
    for length in EDGES:
        shape, axis = draw.pick([((301,), 0), ((3, 301), 1), ((301, 2), 0), ((2, 31, 3), 1)])
        yield _take(draw, "block edges", shape, axis, (length,))
    for length in ROW_LENGTHS:
        yield _take(draw, "row lengths", (23, length), 0, (37,))
        yield _take(draw, "row lengths", (301, 9, length // 8 + 1), 1, (length % 13 + 1,))
    for _ in range(RANDOM_CASES):
        shape = draw.shape(least_rank=1)
        axis = draw.pick(range(len(shape)))
        yield draw.in_any_layout(_take(draw, "random", shape, axis, draw.pick(index_shapes)))
    rows = _take(draw, "threads", (1009, 131), 0, (draw.long // 262,))
    yield dataclasses.replace(rows, threads=[3])
    yield _take(draw, "threads", (draw.long // 262, 131), 1, (67,))
    yield _take(draw, "threads", (2, 307), 1, (140_001,))
    inputs = draw.values((9, 4)), np.array([8, 9])
    for mode in "clip", "fill":
        yield Case("hidden sync", inputs, {"mode": mode}, may_wait=False)


def _bad_indices(draw: Draw) -> Iterator[Case]:
    def case(shape: Shape, index: Any, **attrs: Any) -> Case:
        return Case("bad index", [draw.values(shape), np.asarray(index)], attrs)

    for mode in MODES:
        yield case((3, 2), [2, 3], mode=mode)
        yield case((3, 2), [[0, 1], [-3, 2]], axis=1, mode=mode)
        yield case((3, 2), 3, mode=mode)
        yield case((0, 3), [0], mode=mode)
        yield case((3, 0), [1, 5], mode=mode)  # nothing to copy, and still checked
        yield case((0, 3), [1, 5], axis=1, mode=mode)
        for index in FAR_INDICES:
            yield case((2, 5), index, axis=1, mode=mode)
    # The first bad position is the one to name, whichever thread or block finds its own first.
    index = integers(draw, -31, 31, (70_001,))
    index[[20_000, 40_000]] = -32, 99
    yield case((31, 3), index)
    yield case((3, 31), index, axis=1)
    yield case((2, 3), [1, -2])  # an error must not linger


def _reductions(draw: Draw) -> list[str]:
    by_kind = {"b": ["min", "max"], "c": ["add"], "f": ["add", "mean", "min", "max"]}
    return by_kind.get(draw.kind, ["add", "min", "max"])


def _segments(draw: Draw, kind: str, shape: Shape, axis: int, size: int, reduce: str = "") -> Case:
    mode, reduce = draw.pick(["raise", *MODES]), reduce or draw.pick(_reductions(draw))
    values = draw.values(shape) if reduce in ("min", "max") else summands(draw, shape)
    margin = 0 if mode == "raise" else 2
    ids = integers(draw, -margin, size + margin, (shape[axis],))
    return Case(kind, [values, ids], {"size": size, "reduce": reduce, "axis": axis, "mode": mode})


def _into_many_slots(big: Large) -> Case:
    reduce = "add" if big.x.dtype.kind == "c" else "max"
    return large_case([big.ones, big.places], big.x, size=big.x.size, reduce=reduce)


@OpCases(
    large=_into_many_slots, timed=lambda data: ([data.table(), data.ids()], {"size": data.rows})
)
def segment_reduce(draw: Draw) -> Iterator[Case]:
    for shape in filter(None, SHAPES):
        for axis in sorted({0, len(shape) // 2, -1}):
            yield _segments(draw, shape_kind(shape), shape, axis, draw.pick([1, 2, 5]))
    yield from _bad_ids(draw)
    for reduce in _reductions(draw):
        yield from _with_reduction(draw, reduce)
    attrs = {"size": 200, "reduce": _reductions(draw)[0]}
    for dtype in "int8", "uint8", "int16", "uint32", "uint64":
        inputs = summands(draw, (2, 50)), np.array([100, 127], dtype)
        yield Case("narrow indices", inputs, attrs)
    for axis in 0, 1, 2:
        small = _segments(draw, "layout", (4, 5, 3), axis, 3)
        yield from in_each_layout(small, _segments(draw, "layout", (19, 18, 21), axis, 7))
    for stored in (37, 1), (70,):
        values = np.broadcast_to(summands(draw, stored), (37, 70))
        yield Case("broadcast", [values, integers(draw, 0, 9, (37,))], attrs)
    yield Case("broadcast", [summands(draw, (37, 3)), np.broadcast_to(4, (37,))], attrs)
    for shape in HIGH_RANKS:
        yield in_layout("transposed", _segments(draw, "high ranks", shape, draw.pick([0, -1]), 3))
    for length in EDGES:
        shape, axis = draw.pick([((length,), 0), ((3, length), 1), ((length, 2), 0)])
        yield _segments(draw, "block edges", shape, axis, draw.pick([7, 301, 2 * length]))
    for length in ROW_LENGTHS:
        yield _segments(draw, "row lengths", (37, length), 0, 23)
    for _ in range(RANDOM_CASES):
        shape = draw.shape(least_rank=1)
        axis = draw.pick(range(len(shape)))
        yield draw.in_any_layout(_segments(draw, "random", shape, axis, draw.pick([1, 4, 50])))
    rows = _segments(draw, "threads", (draw.long // 262, 131), 0, 1009)
    yield dataclasses.replace(rows, threads=[3])
    yield _segments(draw, "threads", (140_001,), 0, 300_007)
    inputs = summands(draw, (2, 4)), np.array([8, 200])
    for mode in "clip", "fill":
        yield Case("hidden sync", inputs, {**attrs, "mode": mode}, may_wait=False)


def _with_reduction(draw: Draw, reduce: str) -> Iterator[Case]:
    for shape, size in ((5000,), 3), ((300, 33), 5), ((900,), 3001), ((0, 3), 2), ((0,), 0):
        yield _segments(draw, "duplicates", shape, 0, size, reduce)
    for shape in (20_001,), (9001, 20):
        case = _segments(draw, "skewed", shape, 0, 101, reduce)
        case.inputs[1][draw.mask(shape[:1], 0.9)] = 57
        yield dataclasses.replace(case, threads=[1, 3])
    attrs = {"size": 61, "reduce": reduce}
    if reduce in ("add", "mean"):
        # A 16-bit sum would stop growing, and a float16 one would overflow before its division.
        ones = np.ones(4096 if reduce == "add" else 70_000, draw.dtype)
        yield Case("duplicates", [ones, np.zeros(len(ones), "int32")], attrs)
        # These sums round, so only a fixed order gives the same bits twice.
        inputs = draw.values((70_001,)), integers(draw, 0, 4001, (70_001,))
        yield Case("repeatable", inputs, {**attrs, "size": 4001}, threads=[1, 3])
        if draw.kind == "f":
            values = np.array([np.inf, 1, np.nan, np.inf, -np.inf], draw.dtype)
            yield Case("special values", [values, np.array([0, 0, 1, 2, 2])], attrs)
    elif draw.kind != "b":
        # A slot that holds only the largest or the smallest value is not an empty one.
        yield Case("special values", [draw.special((90,)), integers(draw, 0, 61, (90,))], attrs)
        yield Case("special values", [draw.special((30,)), np.arange(30) * 2], attrs)


def _bad_ids(draw: Draw) -> Iterator[Case]:
    def case(shape: Shape, ids: Any, size: int, **attrs: Any) -> Case:
        attrs |= {"size": size, "reduce": draw.pick(_reductions(draw))}
        return Case("bad index", [summands(draw, shape), np.asarray(ids)], attrs)

    for mode in MODES:
        yield case((3, 2), [2, -1, 0], 3, mode=mode)  # it does not count from the end
        yield case((3, 2), [1, 3], 3, axis=1, mode=mode)
        yield case((2, 3), [0, 0], 0, mode=mode)
        yield case((2, 0), [1, 5], 3, mode=mode)  # nothing to reduce, and still checked
        for ids in FAR_INDICES:
            yield case((3, 2), ids, 5, mode=mode)
    ids = integers(draw, 0, 31, (70_001,))
    ids[[20_000, 40_000]] = -1, 99
    yield case((70_001,), ids, 31)
    yield case((2, 3), [1, 0], 2)  # an error must not linger
