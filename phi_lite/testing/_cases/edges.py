"""Cases for the ops that pass messages along edges."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .._case import Case, with_input
from .._layouts import Array
from .built_in import Large, OpCases, TimedInputs, large_case
from .draw import EDGES, RANDOM_CASES, ROW_LENGTHS, Draw, Shape, in_each_layout
from .gather import summands
from .take import FAR_INDICES, MODES, integers

_REDUCTIONS = ("add", "mean", "min", "max")
_ROWS: tuple[Shape, ...] = ((), (1,), (5,), (0,), (4, 8), (3, 0), (2, 3, 5), (2, *(1,) * 60, 3))
#: `make(kind, edges, row, **settings)` gives a case of one op on a random graph.
Maker = Callable[..., Case]


def _index(draw: Draw, edges: int, size: int, mode: str, wraps: bool) -> Array:
    margin = 0 if mode == "raise" else 2
    return integers(draw, -size * wraps - margin, size + margin, (edges,))


def _common(draw: Draw, make: Maker, rows: tuple[Shape, ...], ids: int) -> Iterator[Case]:
    """Yield what all three ops must pass. The input at `ids` is skewed and sorted."""
    for row, edges in itertools.product(rows, [0, 1, 7]):
        yield make("ranks" if edges and 0 not in row else "empty and 0-d", edges, row)
    yield from in_each_layout(make("layout", 9, (2, 3)), make("layout", 301, (3, 17)))
    for length in ROW_LENGTHS:
        yield make("row lengths", 137, (length,))
        yield make("row lengths", 37, (3, length // 4 + 1))
    for edges in EDGES:
        yield make("block edges", edges, draw.pick([(1,), (2,), (4,)]), draw.pick([7, 301, edges]))
    for row in (1,), (20,):
        case = make("skewed", 20_001, row, 101)
        case.inputs[ids][draw.mask((20_001,), 0.9)] = 57
        yield dataclasses.replace(case, threads=[1, 3])
        case = make("sorted", 9001, row, 1501)
        case.inputs[ids].sort()
        yield dataclasses.replace(case, threads=[1, 3])
    for dtype in "int8", "uint8", "int16", "uint32", "uint64":
        case = make("narrow indices", 9, (3,), 100, mode="raise")
        inputs = [abs(one).astype(dtype) // 2 if _is_index(one) else one for one in case.inputs]
        yield dataclasses.replace(case, inputs=inputs)
    case = make("broadcast", 37, (4, 9))
    for position, value in enumerate(case.inputs):
        if value is not None:
            yield with_input(case, position, np.broadcast_to(value[:1], value.shape))
            yield with_input(case, position, np.broadcast_to(value[..., :1], value.shape))
    for _ in range(RANDOM_CASES):
        shape = draw.shape(least_rank=2, most_rank=4)
        yield draw.in_any_layout(make("random", shape[0], shape[1:], draw.pick([1, 4, 50])))
    yield dataclasses.replace(make("threads", 20_011, (67,), 1009), threads=[3])
    for mode in "clip", "fill":
        yield dataclasses.replace(make("hidden sync", 9, (4,), mode=mode), may_wait=False)
    yield from _bad_indices(draw, make)


def _bad_indices(draw: Draw, make: Maker) -> Iterator[Case]:
    valid = make("bad index", 70_001, (2,), 31, mode="raise")
    for position in [at for at, value in enumerate(valid.inputs) if _is_index(value)]:
        near = np.array([0, 5, 1]), np.array([2, -1, -6])
        for mode, index in itertools.product(MODES, (*near, *FAR_INDICES)):
            case = make("bad index", 3, draw.pick([(2,), (2,), (0,)]), 5, mode="raise")
            case = dataclasses.replace(case, attrs={**case.attrs, "mode": mode})
            yield with_input(case, position, index)
        # The first bad position is the one to name, whichever thread or block finds its own first.
        index = valid.inputs[position].copy()
        index[[20_000, 40_000]] = -32, 99
        yield with_input(valid, position, index)
    yield make("bad index", 3, (2,), 0, mode="fill")
    yield make("bad index", 3, (2,), mode="raise")  # an error must not linger


def _is_index(value: Any) -> bool:
    return value is not None and value.dtype.kind in "iu"


def _graph(data: TimedInputs) -> tuple[Any, Any, Any]:
    """Return a table of nodes, and ten edges for each. The messages have `data.size` elements."""
    nodes = max(data.rows // 10, 1)
    return data.table()[:nodes], data.ids() % nodes, data.ids() % nodes


def _timed_reduce(data: TimedInputs) -> tuple[list[Any], dict[str, Any]]:
    x, sources, targets = _graph(data)
    return [x, sources, targets, data.values(data.rows)], {"size": len(x)}


def _large_reduce(big: Large) -> Case:
    return large_case([big.x, big.places, big.places, None], big.x, size=big.x.size)


@OpCases(large=_large_reduce, timed=_timed_reduce)
def gather_reduce(draw: Draw) -> Iterator[Case]:
    def make(kind: str, edges: int, row: Shape, nodes: int = 23, **attrs: Any) -> Case:
        attrs = {"mode": draw.pick(["raise", *MODES]), "reduce": draw.pick(_REDUCTIONS), **attrs}
        rank = attrs.pop("rank", draw.pick(range(min(len(row), 3) + 2)))
        weight = summands(draw, (edges, *row)[:rank]) if rank else None
        sources, targets = (
            _index(draw, edges, nodes, attrs["mode"], wraps) for wraps in (True, False)
        )
        inputs = summands(draw, (nodes, *row)), sources, targets, weight
        return Case(kind, inputs, {"size": nodes, **attrs})

    yield from _common(draw, make, _ROWS, 2)
    for reduce, rank in itertools.product(_REDUCTIONS, range(4)):
        case = make("weights", 301, (4, 18), reduce=reduce, rank=rank, mode="raise", size=45)
        yield with_input(case, 0, draw.values((23, 4, 18)))
    for reduce in _REDUCTIONS:
        attrs: dict[str, Any] = {"size": 5, "reduce": reduce}
        x = np.array([np.inf, 1, np.nan, -np.inf], draw.dtype)
        edges = np.array([0, 1, 2, 1, 0, 3, 3]), np.array([0, 0, 1, 1, 2, 2, 3])
        yield Case("special values", [x, *edges, None], attrs)
        # A 16-bit sum would stop growing, and a float16 one would overflow before its division.
        zeros = np.zeros(4096 if reduce == "add" else 70_000, "int32")
        yield Case("duplicates", [np.ones((1, 2), draw.dtype), zeros, zeros, None], attrs)
    # These sums round, so only a fixed order gives the same bits twice.
    case = make("repeatable", 70_001, (3,), 401, reduce="add", rank=1)
    case.inputs[2][::2] = 7
    yield dataclasses.replace(with_input(case, 0, draw.values((401, 3))), threads=[1, 3])


def _timed_dot(data: TimedInputs) -> tuple[list[Any], dict[str, Any]]:
    x, sources, targets = _graph(data)
    return [x, sources, x, targets], {}


def _large_dot(big: Large) -> Case:
    return large_case([big.x[:, None], big.places, big.x[:, None], big.places], big.ones)


@OpCases(large=_large_dot, timed=_timed_dot)
def gather_dot(draw: Draw) -> Iterator[Case]:
    def make(kind: str, edges: int, row: Shape, nodes: int = 23, mode: str = "") -> Case:
        mode = mode or draw.pick(["raise", *MODES])
        a, b = draw.values((nodes, *row)), draw.values((nodes + (kind != "bad index"), *row))
        a_index, b_index = (_index(draw, edges, nodes, mode, True) for _ in "ab")
        return Case(kind, [a, a_index, b, b_index], {"mode": mode})

    yield from _common(draw, make, _ROWS[1:], 1)
    x, index = np.array([[np.inf, 1], [np.nan, 0], [-np.inf, 2]], draw.dtype), np.arange(3)
    yield Case("special values", [x, index, x, index[::-1].copy()])
    ones = np.ones((2, 4096), draw.dtype)  # a 16-bit sum would stop growing
    yield Case("duplicates", [ones, index[:2], ones, index[:2]])


def _large_softmax(big: Large) -> Case:
    return large_case([big.ones, big.places], big.ones, size=big.x.size)


@OpCases(
    large=_large_softmax,
    timed=lambda data: (
        [data.values(data.size), data.rng.integers(0, data.rows, data.size)],
        {"size": data.rows},
    ),
)
def segment_softmax(draw: Draw) -> Iterator[Case]:
    def make(kind: str, edges: int, row: Shape, nodes: int = 23, mode: str = "") -> Case:
        mode = mode or draw.pick(["raise", *MODES])
        inputs = draw.values((edges, *row)), _index(draw, edges, nodes, mode, False)
        return Case(kind, inputs, {"size": nodes, "mode": mode})

    yield from _common(draw, make, _ROWS, 1)
    # Without the shift, the first two segments would overflow and underflow.
    values = [1000, 1000, -1000, -1000, -np.inf, 1, -np.inf, np.nan, 1, np.inf, 1]
    ids = np.array([0, 0, 1, 1, 2, 2, 3, 4, 4, 5, 5])
    yield Case("special values", [np.array(values, draw.dtype), ids], {"size": 7})
    zeros = np.zeros(4096, draw.dtype)  # a 16-bit sum would stop growing
    yield Case("duplicates", [zeros, zeros.astype("int32")], {"size": 1})
