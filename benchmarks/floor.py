"""The bytes that a call has to move."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .cases import Case


def bytes_moved(case: Case, inputs: Sequence[Any], outputs: Sequence[Any], line: int) -> int:
    """Each input read once and each output written once.

    Of an `x` that is only sampled, just the memory lines (of `line` bytes) that are hit count.
    """
    sizes = [_stored_bytes(array) for array in (*inputs, *outputs)]
    x = inputs[0]
    if case.op == "gather_nd":
        sizes[0] = min(sizes[0], max(sizes[-1], len(inputs[1]) * line))
    elif case.op in ("masked_select", "masked_select_static", "boolean_mask"):
        run = x.itemsize * (x.size // inputs[1].size)
        draws_per_line = 1 if case.clustered else max(line // run, 1)
        sizes[0] = round(sizes[0] * (1 - (1 - case.density) ** draws_per_line))
    return sum(sizes)


def _stored_bytes(array: Any) -> int:
    lengths = (
        n if stride else min(n, 1) for n, stride in zip(array.shape, array.strides, strict=True)
    )
    return int(math.prod(lengths) * array.itemsize)
