"""Serves `is_grads_batched=True`, and so `vectorize=True` in `torch.autograd.functional`.

These use PyTorch's older vmap, for which no op can register a rule. It is known only in the
backward pass, when a fused graph layer can no longer leave the call to PyTorch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C._functorch import is_legacy_batchedtensor

#: The deepest nesting that PyTorch allows.
_LEVELS = 64


def is_batched(value: object) -> bool:
    return isinstance(value, Tensor) and is_legacy_batchedtensor(value)


def for_each_in_batch(
    gradients: Callable[[Sequence[Any]], Sequence[Any]], douts: Sequence[Any]
) -> Sequence[Any]:
    """Call `gradients` for each item of the batch in `douts`, and return its results as batches."""
    first = next(filter(is_batched, douts))
    # The current level cannot be asked for, since on CUDA this is one of autograd's threads.
    for level in range(1, _LEVELS):
        if not is_batched(whole := torch._remove_batch_dim(first, level, 1, 0)):
            break
    else:
        return gradients(douts)  # batches of batches, which the ops refuse
    size = len(whole)
    wholes = [
        dout if dout is None else torch._remove_batch_dim(dout, level, size, 0) for dout in douts
    ]
    found = [gradients([one if one is None else one[i] for one in wholes]) for i in range(size)]
    return [
        torch._add_batch_dim(torch.stack(items), 0, level) if torch.is_tensor(items[0]) else None
        for items in zip(*found, strict=True)
    ]
