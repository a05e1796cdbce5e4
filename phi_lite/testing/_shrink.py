"""Makes a failing case small, by trying simpler ones until none fails."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ._case import Case, arrays_of, is_huge, with_input
from ._judge import Trial, Verdict, judge
from ._layouts import Array, stored_part

_SECONDS = 3.0


def shrink(trial: Trial, case: Case, verdict: Verdict) -> tuple[Case, Verdict]:
    """Return the simplest case found that breaks the same rule. Invalid ones are skipped."""
    if is_huge(case):
        return case, verdict
    deadline = time.monotonic() + _SECONDS
    made_progress = True
    while made_progress:
        made_progress = False
        for simplify in _plainer, _fewer_axes, _shorter, _simpler_values:
            candidates = simplify(case)
            while (candidate := next(candidates, None)) and time.monotonic() < deadline:
                if candidate.expected is not None and candidate.inputs is not case.inputs:
                    break  # a given answer holds for the given inputs alone
                outcome = judge(trial, candidate)
                if outcome.status == "failed" and outcome.rule == verdict.rule:
                    case, verdict, made_progress = candidate, outcome, True
                    candidates = simplify(case)
    return case, verdict


def _plainer(case: Case) -> Iterator[Case]:
    if case.expected is not None:
        yield dataclasses.replace(case, expected=None)
    if case.threads:
        yield dataclasses.replace(case, threads=())
    if case.out:
        yield dataclasses.replace(case, out=False)
    if case.layouts:
        yield dataclasses.replace(case, layouts=())
    for position, layout in enumerate(case.layouts):
        if layout != "contiguous":
            layouts = [*case.layouts[:position], "contiguous", *case.layouts[position + 1 :]]
            yield dataclasses.replace(case, layouts=layouts)
    for name in case.attrs if case.expected is None else ():
        yield dataclasses.replace(case, attrs={k: v for k, v in case.attrs.items() if k != name})
    for position, array in _numbered_arrays(case):
        if stored_part(array).shape != array.shape:
            yield with_input(case, position, array.copy())


def _fewer_axes(case: Case) -> Iterator[Case]:
    def without(array: Array, axis: int) -> Array:
        if not -array.ndim <= axis < array.ndim or not array.shape[axis]:
            return array
        return _at(array, *[slice(None)] * (axis % array.ndim), 0)

    rank = max((array.ndim for array in arrays_of(case)), default=0)
    for axis in *range(-rank, 0), 0:
        together = _mapped(case, lambda array, axis=axis: without(array, axis))  # type: ignore[misc]
        if any(new is not old for new, old in zip(together.inputs, case.inputs, strict=True)):
            yield together
    for position, array in _numbered_arrays(case):
        for axis in range(array.ndim):
            if array.shape[axis]:
                yield with_input(case, position, without(array, axis))


def _shorter(case: Case) -> Iterator[Case]:
    """Yield cases with shorter axes. Those of one size are likely tied, and first cut together."""
    for size in sorted({n for array in arrays_of(case) for n in array.shape}, reverse=True):
        for cut in _cuts(size):

            def shorten(array: Array, size: int = size, cut: slice = cut) -> Array:
                return _at(array, *(cut if n == size else slice(None) for n in array.shape))

            yield _mapped(case, shorten)
    for position, array in _numbered_arrays(case):
        for axis, size in enumerate(array.shape):
            for cut in _cuts(size):
                yield with_input(case, position, _at(array, *[slice(None)] * axis, cut))


def _cuts(size: int) -> Iterator[slice]:
    dropped = [size - 1, *(size >> shift for shift in range(1, size.bit_length()))]
    for count in dict.fromkeys(dropped) if size > 1 else ():
        yield slice(size - count)
        yield slice(count, None)


def _simpler_values(case: Case) -> Iterator[Case]:
    """Fill whole inputs with 0 or 1; failing that, clear ever smaller runs of the rest."""
    for position, array in _numbered_arrays(case):
        stored = stored_part(array)
        flat = stored.copy().reshape(-1)
        zeros, ones = np.zeros_like(flat), np.ones_like(flat)
        if flat.tobytes() in (zeros.tobytes(), ones.tobytes()):
            continue
        simpler = [zeros, ones]
        places = np.flatnonzero(flat.view(np.uint8).reshape(flat.size, -1).any(axis=1))
        for parts in 2, 4, 8:
            for part in np.array_split(places, parts) if len(places) > parts // 2 else ():
                if len(part):
                    simpler.append(flat.copy())
                    simpler[-1][part] = 0
        for values in simpler:
            shaped = values.reshape(stored.shape)
            whole = shaped if stored.shape == array.shape else np.broadcast_to(shaped, array.shape)
            yield with_input(case, position, whole)


def _at(array: Array, *key: Any) -> Array:
    """Return `array[key]`, which stays an array at rank 0."""
    part: Array = array[*key, ...]
    return part


def _numbered_arrays(case: Case) -> list[tuple[int, Array]]:
    return [(i, value) for i, value in enumerate(case.inputs) if isinstance(value, np.ndarray)]


def _mapped(case: Case, change: Callable[[Array], Array]) -> Case:
    inputs = [change(value) if isinstance(value, np.ndarray) else value for value in case.inputs]
    return dataclasses.replace(case, inputs=inputs)
