"""Metric learning with pytorch-metric-learning."""

from __future__ import annotations

import torch
from pytorch_metric_learning import losses, miners

from . import Step
from .training import training


def triplet_mining(device: str, shrink: int) -> Step:
    """A triplet loss over the semi-hard triplets of a batch of 512, in 32 classes."""
    batch = max(512 // shrink, 96)
    features, labels = torch.randn(batch, 512).to(device), (torch.arange(batch) % 32).to(device)
    model = torch.nn.Sequential(
        torch.nn.Linear(512, 256), torch.nn.ReLU(), torch.nn.Linear(256, 64)
    )
    model.to(device)
    miner, criterion = miners.TripletMarginMiner(0.2, "semihard"), losses.TripletMarginLoss(0.2)

    def loss() -> torch.Tensor:
        embeddings = model(features)
        return criterion(embeddings, labels, miner(embeddings, labels))

    return training(model, loss)
