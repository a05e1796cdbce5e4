"""Checks that an example's two versions agree, then times them. Takes `cpu` or `cuda`."""

import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

Version = Callable[..., tuple[Any, ...]]


def compare(plain: Version, with_phi: Version, make_inputs: Callable[[str], Sequence[Any]]) -> None:
    device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
    inputs = make_inputs(device)
    leaves = [one for one in inputs if one.requires_grad]
    douts = [torch.randn_like(out) for out in plain(*inputs) if out.requires_grad]

    def forward(version: Version) -> Any:
        with torch.no_grad():
            return version(*inputs)

    def both_ways(version: Version) -> Any:
        outputs = [out for out in version(*inputs) if out.requires_grad]
        return torch.autograd.grad(outputs, leaves, douts)

    def milliseconds(step: Callable[[Version], Any], version: Version) -> float:
        start = time.perf_counter()
        step(version)
        if device != "cpu":
            torch.cuda.synchronize()
        return (time.perf_counter() - start) * 1e3

    for label, step in ("forward", forward), ("forward and backward", both_ways):
        torch.testing.assert_close(step(with_phi), step(plain), rtol=1e-4, atol=1e-4)
        rounds = range(9 if device == "cpu" else 51)
        times = [(milliseconds(step, plain), milliseconds(step, with_phi)) for _ in rounds]
        theirs, ours = map(statistics.median, zip(*times, strict=True))
        print(f"{label}: PyTorch {theirs:.3f} ms, phi-lite {ours:.3f} ms, {theirs / ours:.2f}x")
