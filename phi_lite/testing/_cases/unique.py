"""Cases for `unique`."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from phi_lite_registry.model.errors import InvalidArgumentError

from .._case import Case
from .._layouts import Array
from .built_in import Large, OpCases, TimedInputs, large_case
from .draw import (
    EDGES,
    HIGH_RANKS,
    RANDOM_CASES,
    SHAPES,
    Draw,
    Shape,
    in_each_layout,
    in_layout,
    shape_kind,
)

_FLAGS = "return_index", "return_inverse", "return_counts"
_ALL = dict.fromkeys(_FLAGS, True)


def _large(big: Large) -> Case:
    expected = np.array([0, 1], big.x.dtype), np.array([0, 1]), np.array([big.x.size - 3, 3])
    return large_case([big.x], expected, return_index=True, return_counts=True)


def _timed(data: TimedInputs) -> tuple[list[Any], dict[str, Any]]:
    keys = data.rng.integers(0, data.rows, data.size).astype(data.dtype)
    return [keys], {"return_inverse": True}


@OpCases(large=_large, timed=_timed)
def unique(draw: Draw) -> Iterator[Case]:
    if draw.kind == "c":
        yield Case("dtypes", [draw.values((3,))], expected=InvalidArgumentError)
        return
    rng, dtype = draw.rng, draw.dtype
    word = np.dtype(f"u{dtype.itemsize}")

    def among(values: Array, shape: Shape) -> Array:
        return np.asarray(values.view(word)[rng.integers(len(values), size=shape)]).view(dtype)

    def few(shape: Shape, count: int = 3) -> Array:
        return among(draw.values((count,)), shape)

    def small(shape: Shape, count: int) -> Array:
        low = -(count // 2) if draw.kind in "if" else 0
        return np.asarray(rng.integers(low, low + count, shape)).astype(dtype)

    def wide(count: int) -> Array:
        return np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)

    def case(kind: str, x: Array, **attrs: Any) -> Case:
        return Case(kind, [x], {**_ALL, **attrs})

    def any_flags() -> dict[str, bool]:
        return {name: bool(rng.integers(2)) for name in _FLAGS}

    for shape in *SHAPES, *HIGH_RANKS:
        kind = "high ranks" if shape in HIGH_RANKS else shape_kind(shape)
        yield case(kind, few(shape))
        if shape:
            yield case(kind, few(shape, 2), axis=0)
    for flags in itertools.product([False, True], repeat=3):
        attrs = dict(zip(_FLAGS, flags, strict=True))
        yield case("flags", small((7, 9), 20), **attrs)
        yield case("flags", among(wide(700), (1500,)), **attrs)
        yield case("flags", few((40, 2)), axis=0, **attrs)
    for shape in (29,), (3, 1667):
        yield case("special values", draw.special(shape))
    for shape in (400, 1), (400, 2), (3000, 3):
        yield case("special values", among(draw.special((13,)), shape), axis=0)
    if draw.kind in "iu":
        ends = np.iinfo(dtype)
        for low in ends.min, ends.max - 4:
            yield case("special values", among(np.array(range(low, low + 5), dtype), (300,)))
    if draw.kind == "f":  # the first zero or NaN gives its bits, in a small range too
        for values in [0.0, -0.0], [-np.nan, np.nan], [np.inf, np.nan, -np.nan]:
            yield case("special values", among(np.array(values).astype(dtype), (70,)))

    ordered = np.sort(draw.values((5003,)))
    high_bits = (rng.integers(0, 128, 5003).astype(word) << 8 * dtype.itemsize - 7).view(dtype)
    # A cluster in each of a few far places, where a radix sort's first digit splits nothing.
    clusters = (among(wide(3), (5003,)).view(word) ^ rng.integers(0, 99, 5003).astype(word)).view(
        dtype
    )
    for x in ordered, ordered[::-1].copy(), few((5003,), 1), high_bits, clusters:
        yield case("key patterns", x)
    for columns, count in (3, 5), (4, 100), (9, 2), (70, 2):
        yield case("rows", small((700, columns), count), axis=0)
    for columns in 2, 3, 17:
        rows = wide(150 * columns).reshape(150, columns).copy()
        rows[:100, :-1] = rows[0, :-1]  # these differ in their last column alone
        yield case("rows", rows[rng.integers(150, size=500)], axis=0)

    yield from in_each_layout(case("layout", few((3, 4, 5), 9)), case("layout", few((67, 71), 99)))
    for layout in "transposed", "reversed", "strided", "strided rows", "cropped":
        yield in_layout(layout, case("layout", few((300, 2, 2), 2), axis=0))
    for stored, axis in itertools.product([(), (70,), (37, 1)], [None, 0]):
        yield case("broadcast", np.broadcast_to(few(stored, 9), (37, 70)), axis=axis)
    for length in EDGES[::2]:
        x = draw.pick([small((length,), length), among(wide(length), (length,))])
        yield case("block edges", x)
    for _ in range(RANDOM_CASES):
        x, axis = few(draw.shape(1), draw.pick([2, 30, 3000])), draw.pick([None, 0])
        yield draw.in_any_layout(case("random", x, axis=axis, **any_flags()))
    length = 150_001
    for x in among(wide(length), (length,)), small((length,), 40_000), few((length,), 300):
        yield dataclasses.replace(case("threads", x), threads=[3])
    yield dataclasses.replace(case("threads", small((length // 2, 3), 30), axis=0), threads=[3])
