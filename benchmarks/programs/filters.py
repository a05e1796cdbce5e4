"""Image processing with Kornia."""

from __future__ import annotations

import kornia
import torch

from . import Step


def kornia_edges(device: str, shrink: int) -> Step:
    """Adaptive histogram equalisation of 4 images of 512x512, and then Canny's edge detector."""
    coarse, side = torch.rand(4, 1, 16, 16), max(512 // shrink, 64)
    images = torch.nn.functional.interpolate(coarse, (side, side), mode="bilinear").to(device)

    def step() -> float:
        magnitudes, edges = kornia.filters.canny(kornia.enhance.equalize_clahe(images))
        return float(magnitudes.mean() + edges.mean())

    return step
