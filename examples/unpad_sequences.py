"""Drops the padding from a batch of bfloat16 sequences before a layer, and puts it back after."""

import torch
from torch import Tensor

import phi_lite as phi


def layer(tokens: Tensor) -> Tensor:
    return tokens * 2  # stands in for attention over the packed tokens


def plain(hidden: Tensor, is_token: Tensor) -> tuple[Tensor]:
    flat = hidden.flatten(0, 1)
    places = is_token.flatten().nonzero().flatten()
    tokens = layer(flat.index_select(0, places))
    return (torch.zeros_like(flat).index_copy_(0, places, tokens).view_as(hidden),)


def with_phi(hidden: Tensor, is_token: Tensor) -> tuple[Tensor]:
    tokens = layer(phi.boolean_mask(hidden, is_token))
    zeros = hidden.new_zeros(()).expand_as(hidden)  # takes no memory
    # The mask that made `tokens` has their count, so there is no need to wait for a check.
    return (phi.masked_scatter(zeros, is_token[..., None], tokens, exact=False),)


def make_inputs(
    device: str, batch: int = 32, length: int = 1024, width: int = 1024
) -> list[Tensor]:
    torch.manual_seed(0)
    hidden = torch.randn(batch, length, width).to(device, torch.bfloat16)
    is_token = torch.arange(length) < torch.randint(1, length + 1, (batch, 1))
    return [hidden.requires_grad_(), is_token.to(device)]


if __name__ == "__main__":
    from side_by_side import compare

    compare(plain, with_phi, make_inputs)
