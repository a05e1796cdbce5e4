"""A layer of attention over a graph that makes no row for each edge, and needs no graph library."""

import torch
from torch import Tensor

import phi_lite as phi

HEADS = 4


def project(x: Tensor, weight: Tensor) -> tuple[Tensor, ...]:
    """Queries, keys and values, each of shape (nodes, heads, width of a head)."""
    return (x @ weight).view(3, len(x), HEADS, -1).unbind()


def plain(x: Tensor, weight: Tensor, sources: Tensor, targets: Tensor) -> tuple[Tensor]:
    query, key, value = project(x, weight)
    scores = (query[targets] * key[sources]).sum(-1) * query.shape[-1] ** -0.5
    zeros = scores.new_zeros(len(x), HEADS)
    slots = targets[:, None].expand_as(scores)
    peaks = zeros.scatter_reduce(0, slots, scores.detach(), "amax", include_self=False)
    powers = (scores - peaks[targets]).exp()
    attention = powers / zeros.index_add(0, targets, powers)[targets]
    return (torch.zeros_like(value).index_add(0, targets, attention[..., None] * value[sources]),)


def with_phi(x: Tensor, weight: Tensor, sources: Tensor, targets: Tensor) -> tuple[Tensor]:
    query, key, value = project(x, weight)
    # On a GPU each op waits, to check its indices. With mode="fill" none would.
    scores = phi.gather_dot(query, targets, key, sources) * query.shape[-1] ** -0.5
    attention = phi.segment_softmax(scores, targets, size=len(x))
    return (phi.gather_reduce(value, sources, targets, attention, size=len(x)),)


def make_inputs(
    device: str, nodes: int = 10_000, edges: int = 200_000, width: int = 64
) -> list[Tensor]:
    torch.manual_seed(0)
    x, weight = torch.randn(nodes, width) / width**0.5, torch.randn(3, width, width)
    leaves = [one.to(device).requires_grad_() for one in (x, weight)]
    return [*leaves, *torch.randint(nodes, (2, edges)).to(device)]


if __name__ == "__main__":
    from side_by_side import compare

    compare(plain, with_phi, make_inputs)
