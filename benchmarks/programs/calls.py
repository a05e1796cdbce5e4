"""Single calls of the ops that `accelerate` covers, in ordinary and in awkward shapes."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from ..timing import Call

BY_MASK = "read by mask", "write by mask", "fill by mask", "accumulate by mask"
BY_INDEX = (
    *("read", "index_select", "gather", "write", "scatter", "scatter a number"),
    *("accumulate", "index_add", "scatter_add", "scatter_max"),
)
_SHARES = {"none": 0.0, "1%": 0.01, "50%": 0.5, "all": 1.0}
#: Stands for the length of an axis that grows with the size of the call.
LONG = 0


class Case(NamedTuple):
    """A call on `x`, whose shape is `[*before, n, *row]`, that selects along the axis of `n`."""

    op: str
    row: tuple[int, ...] = ()
    #: The share of a mask that is true. Or else the ids, of which there are 8 for each of the `n`:
    #: "random", "sorted", "equal", or "sparse" for one in 8.
    pattern: str = "random"
    #: With `LONG`, `n` is 4, and there are two ids.
    before: tuple[int, ...] = ()
    #: "transposed" or "strided" for `x`, or "transposed values".
    layout: str = ""
    dtype: torch.dtype = torch.float32

    def __str__(self) -> str:
        axes = ", ".join(map(str, [*(one or "long" for one in self.before), "n", *self.row]))
        dtype = "" if self.dtype is torch.float32 else str(self.dtype).removeprefix("torch.")
        return " ".join(filter(None, [self.op, f"[{axes}]", self.pattern, self.layout, dtype]))

    def set_up(self, size: int, device: str) -> Call:
        """`size` counts the elements that the mask covers, or that are read or written by id."""
        count = max(size // math.prod(one or 1 for one in (*self.before, *self.row)), 8)
        is_masked, before = self.pattern in _SHARES, self.before
        n = count if is_masked else count * 8 if self.pattern == "sparse" else count // 8
        if before == (LONG,):
            before, n, count = (count // (4 if is_masked else 2),), 4, 2

        def tensor(length: int, layout: str) -> Tensor:
            return _tensor((*before, length, *self.row), layout, self.dtype, device)

        x, axis = tensor(n, self.layout.replace("transposed values", "")), len(before)
        if self.op.startswith("unique"):
            keys = _keys(_tensor((count, *self.row), "", torch.float32, device), self.pattern)
            flags = dict.fromkeys(["return_inverse", "return_counts"], "inverse" in self.op)
            return partial(torch.unique, keys.to(self.dtype), dim=0 if self.row else None, **flags)
        values = partial(tensor, layout=self.layout.removesuffix(" values") * ("v" in self.layout))
        if is_masked:
            mask = _tensor((n,), "", torch.float32, device) < _SHARES[self.pattern]
            if self.before == (LONG,) and self.pattern == "50%":
                mask = torch.arange(n, device=device) % 2 == 0
            return _by_mask(self.op, x, axis, mask, values(int(mask.sum())))
        ids = (_tensor((count,), "", torch.float32, device) * n).long().clamp_(max=n - 1)
        ids = ids.sort()[0] if self.pattern == "sorted" else ids * (self.pattern != "equal")
        return _by_index(self.op, x, axis, ids, values(count))


@functools.cache
def _random_numbers(device: str) -> Tensor:
    return torch.rand(1 << 22, generator=torch.Generator().manual_seed(0)).to(device)


def _tensor(shape: tuple[int, ...], layout: str, dtype: torch.dtype, device: str) -> Tensor:
    if layout == "transposed":
        return _tensor(shape[::-1], "", dtype, device).permute(*range(len(shape))[::-1])
    if layout == "strided":
        return _tensor((*shape, 2), "", dtype, device)[..., 0]
    # Drawing fresh numbers would take longer than the calls.
    count, numbers = math.prod(shape), _random_numbers(device)
    return numbers[:count].repeat(-(-count // len(numbers)))[:count].to(dtype).view(shape)


def _keys(numbers: Tensor, pattern: str) -> Tensor:
    spread = {"equal": 0, "sparse": 2.0**62}.get(pattern, len(numbers) // 8)
    keys = (numbers * spread).long()
    return keys.sort(0)[0] if pattern == "sorted" else keys


def _by_mask(op: str, x: Tensor, axis: int, mask: Tensor, values: Tensor) -> Call:
    indices = [None] * axis + [mask]
    # From PyTorch 2.16 at the latest, `x[mask] = 1.0` can be a masked_fill_ instead.
    put = partial(torch.ops.aten.index_put_.default, x, indices)
    whole = mask.view(-1, *[1] * (x.dim() - axis - 1))
    calls: dict[str, Call] = {
        "nonzero": lambda: torch.nonzero(whole.expand_as(x)),
        "read by mask": partial(x.__getitem__, (*[slice(None)] * axis, mask)),
        "write by mask": partial(put, values),
        "fill by mask": partial(put, torch.ones((), dtype=x.dtype)),
        "accumulate by mask": partial(put, values, True),
        "masked_select": partial(x.masked_select, whole),
        "masked_scatter": partial(x.masked_scatter_, whole, values),
    }
    return calls[op]


def _by_index(op: str, x: Tensor, axis: int, ids: Tensor, values: Tensor) -> Call:
    spread = ids.view(-1, *[1] * (x.dim() - axis - 1)).expand_as(values)
    put = partial(torch.ops.aten._index_put_impl_.default, x, [None] * axis + [ids], values)
    backward = partial(torch.ops.aten.embedding_dense_backward.default, values, ids, len(x))
    calls: dict[str, Call] = {
        "read": partial(x.__getitem__, (*[slice(None)] * axis, ids)),
        "read by pairs": partial(x.__getitem__, (*[slice(None)] * axis, ids, ids % 4)),
        "index_select": partial(x.index_select, axis, ids),
        "gather": partial(x.gather, axis, spread),
        "write": put,
        "scatter": partial(x.scatter_, axis, spread, values),
        "scatter a number": partial(x.scatter_, axis, spread, 1),
        # This is the call of a backward pass, for which PyTorch does not check the index again.
        "accumulate": partial(put, True, True),
        "index_add": partial(x.index_add_, axis, ids, values),
        "scatter_add": partial(x.scatter_add_, axis, spread, values),
        "scatter_max": partial(x.scatter_reduce_, axis, spread, values, "amax"),
        "embedding gradient": partial(backward, -1, False),
        "embedding gradient, padded": partial(backward, 0, False),
    }
    return calls[op]


def ordinary_cases() -> Iterator[Case]:
    """Yield contiguous calls with random ids, for a row of each class that has a threshold."""
    rows = (), (3,), (4,), (16,), (64,), (512,)
    for pattern in "1%", "50%":
        yield from (Case(op, (), pattern) for op in ("nonzero", "masked_select", "masked_scatter"))
    yield from itertools.starmap(Case, itertools.product(BY_MASK, rows, ("1%", "50%")))
    yield from itertools.starmap(Case, itertools.product(BY_INDEX, rows))
    yield from (Case("embedding gradient", row or (1,)) for row in rows)
    yield from (Case("read by pairs", (4, *row)) for row in rows)
    yield Case("unique", dtype=torch.int64)
    yield from (Case("unique with inverse", row, dtype=torch.int64) for row in rows)


def awkward_cases() -> Iterator[Case]:
    shapes = [
        *({"before": before} for before in [(2,), (64,), (LONG,)]),
        *({"before": before, "row": (16,)} for before in [(8,), (LONG,)]),
        *({"row": row, "layout": "strided"} for row in [(), (16,), (128,)]),
        *({"row": row, "layout": "transposed"} for row in [(3,), (128,)]),
        *({"row": row, "layout": "transposed values"} for row in [(3,), (128,)]),
        {"row": (105,)},
        {"row": (64,), "dtype": torch.bfloat16},
        {"row": (16,), "dtype": torch.uint8},
        {"dtype": torch.int64},
    ]
    rows = [{"row": row} for row in [(), (3,), (16,), (128,), (512,)]]
    for op in *BY_MASK, "nonzero", "masked_select", "masked_scatter":
        for pattern, variants in ("50%", shapes), ("all", shapes + rows), ("none", rows):
            yield from (Case(op, pattern=pattern, **one) for one in variants)
    for op in BY_INDEX:
        yield from (Case(op, **one) for one in shapes)
        for pattern in "equal", "sorted", "sparse":
            yield from (Case(op, pattern=pattern, **one) for one in rows)
    yield from (Case("read by pairs", (4,), before=(slices,)) for slices in (2, 64))
    yield from (Case("read by pairs", row, layout="strided") for row in [(4,), (4, 16)])
    for row in (1,), (16,), (128,):
        yield from (Case("embedding gradient", row, one) for one in ("equal", "sparse"))
        yield Case("embedding gradient", row, layout="transposed values")
        yield Case("embedding gradient, padded", row, "equal")
    for op, row in ("unique", ()), ("unique with inverse", ()), ("unique", (16,)):
        yield from (Case(op, row, one, dtype=torch.int64) for one in ("equal", "sorted", "sparse"))
        yield from (Case(op, row, dtype=dtype) for dtype in (torch.bool, torch.uint8))
