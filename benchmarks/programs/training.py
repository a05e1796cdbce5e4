"""The training step that several programs share."""

from __future__ import annotations

from collections.abc import Callable

import torch

from . import Step

#: The optimizer does all its work, and every step has the same checksum. A compiled Adam would
#: divide by a rate of 0.
RATE = 1e-12


def training(model: torch.nn.Module, compute_loss: Callable[[], torch.Tensor]) -> Step:
    optimizer = torch.optim.Adam(model.parameters(), lr=RATE)

    def step() -> float:
        optimizer.zero_grad()
        loss = compute_loss()
        loss.backward()
        optimizer.step()
        gradients = [p.grad for p in model.parameters() if p.grad is not None]
        return loss.item() + torch.nn.utils.get_total_norm(gradients).item()

    return step
