"""Thins a cloud of 2^18 points to one for each voxel: the mean of the features of those in it."""

from typing import Any

import torch

import phi_lite as phi

VOXEL = 0.1


def plain(points: Any, features: Any) -> tuple[Any, Any]:
    cells = (points / VOXEL).floor().int()
    voxels, ids, counts = torch.unique(cells, dim=0, return_inverse=True, return_counts=True)
    sums = features.new_zeros(len(voxels), features.shape[1]).index_add(0, ids, features)
    return voxels, sums / counts[:, None]


def with_phi(points: Any, features: Any) -> tuple[Any, Any]:
    cells = (points / VOXEL).floor().int()
    voxels, ids = phi.unique(cells, axis=0, return_inverse=True)
    return voxels, phi.segment_reduce(features, ids, size=len(voxels), reduce="mean")


def make_inputs(device: str, count: int = 2**18, width: int = 16) -> tuple[Any, Any]:
    torch.manual_seed(0)
    points = torch.randn(count, 3, device=device) * torch.tensor([2, 2, 0.2], device=device)
    return points, torch.randn(count, width, device=device, requires_grad=True)


if __name__ == "__main__":
    from side_by_side import compare

    compare(plain, with_phi, make_inputs)
