"""Finds the size from which fusing a graph layer wins. It takes a device and a mean degree.

Each cell is the time of the layer's own code over its time when fused, both under `accelerate`:
for inference, and then for a forward and a backward pass.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from functools import partial

import torch
from torch_geometric import nn

import phi_lite as phi
from phi_lite._torch import graph_layers

LAYERS: dict[str, Callable[[int], torch.nn.Module]] = {
    "mean": lambda width: nn.SimpleConv("mean"),
    "GCN": lambda width: nn.GCNConv(width, width, cached=True),
    "GAT": lambda width: nn.GATConv(width, width // 4, heads=4),
    "GATv2": lambda width: nn.GATv2Conv(width, width // 4, heads=4),
    "Transformer": lambda width: nn.TransformerConv(width, width // 4, heads=4),
}
#: The powers of two of the edges times the width.
POWERS = {"cpu": range(15, 22), "cuda": range(23, 30)}
ROUNDS = 9


def gain(layer: torch.nn.Module, x: torch.Tensor, edges: torch.Tensor, trains: bool) -> float:
    def seconds(is_fused: bool) -> float:
        graph_layers.follow(graph_layers.Settings(always=True, verify=False) if is_fused else None)
        times = []
        for _ in range(2):  # the first fills Python's caches of the changed classes
            start = time.perf_counter()
            with torch.set_grad_enabled(trains):
                out = layer(x, edges)
            if trains:
                out.backward(out.detach())
            if x.is_cuda:
                torch.cuda.synchronize()
            times.append(time.perf_counter() - start)
        return times[-1]

    own, fused = map(
        min, zip(*[(seconds(False), seconds(True)) for _ in range(ROUNDS)], strict=True)
    )
    return float(own / fused)


def main(device: str = "cpu", degree: str = "8") -> None:
    print(f"{'width':>5} {'edges':>8}", *[f"{name:>12}" for name in LAYERS])
    for width in 4, 64, 512:
        for power in POWERS[device]:
            count = 2**power // width
            x = torch.randn(count // int(degree), width, device=device, requires_grad=True)
            edges = torch.randint(len(x), (2, count), device=device)
            gains = [partial(gain, make(width).to(device), x, edges) for make in LAYERS.values()]
            cells = [f"{one(False):6.2f}{one(True):6.2f}" for one in gains]
            print(f"{width:>5} {count:>8}", *cells, flush=True)


if __name__ == "__main__":
    with phi.accelerate():
        main(*sys.argv[1:])
