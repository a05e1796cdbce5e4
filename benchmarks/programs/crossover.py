"""PyTorch's time over ours, by kind of call and size, with the pool on for both.

The thresholds in phi_lite/_torch/bridge/thresholds.hpp come from these tables. A star marks a call
that they take. The exit status is 1 if one of those is under 0.9.
"""

from __future__ import annotations

import argparse
import statistics
import sys
from functools import partial

import torch

import phi_lite as phi
from phi_lite._torch.aten.operators import left_to_pytorch

from ..timing import Call, time_calls
from .calls import awkward_cases, ordinary_cases

_SLOWEST = 0.9
_BATCH_SECONDS = 200e-6


def ratio(call: Call, device: str, rounds: int) -> float:
    """Calls are queued and waited for once, as in a model."""

    def batch(repeats: int) -> float:
        def run() -> None:
            for _ in range(repeats):
                call()
            if device == "cuda":
                torch.cuda.synchronize()

        return time_calls(run)

    def both(repeats: int) -> tuple[float, float]:
        return left_to_pytorch(partial(batch, repeats)), batch(repeats)

    repeats = max(1 if device == "cpu" else 5, min(int(_BATCH_SECONDS / min(both(1))), 20))
    return statistics.median(theirs / ours for theirs, ours in map(both, [repeats] * rounds))


def is_taken(call: Call, run: phi.Acceleration) -> bool:
    """PyTorch's kernel of a declined call may make other calls, which do not count."""

    def declined() -> int:
        return sum(count["declined"] for count in run.counts.values())

    before = declined()
    call()
    return declined() == before


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.programs.crossover", description=__doc__)
    add = parser.add_argument
    add(
        "--awkward", action="store_true", help="last axes, strides, full masks, equal ids and so on"
    )
    add("--taken", action="store_true", help="time only the calls that the thresholds take")
    add("--threads", type=int, nargs="+", default=[torch.get_num_threads()])
    add("--device", choices=("cpu", "cuda"), default="cpu")
    add("--sizes", type=int, nargs="+", default=range(10, 23, 2), help="as powers of two")
    add("--deterministic", action="store_true", help="in PyTorch's deterministic mode")
    add("-k", action="append", metavar="TEXT", help="only calls whose name contains TEXT")
    args = parser.parse_args()
    torch.use_deterministic_algorithms(args.deterministic)
    cases = awkward_cases() if args.awkward else ordinary_cases()
    cases = [one for one in cases if not args.k or any(text in str(one) for text in args.k)]
    ratios = []
    for threads in args.threads:
        torch.set_num_threads(threads)
        print(f"{f'threads: {threads}':52}", *(f"{f'2^{power}':>6} " for power in args.sizes))
        for case in cases:
            calls = [case.set_up(2**power, args.device) for power in args.sizes]
            with phi.accelerate() as run:
                stars = [is_taken(call, run) for call in calls]
            cells = []
            with phi.accelerate(always=True) as run:
                for call, star in zip(calls, stars, strict=True):
                    if not star and (args.taken or not is_taken(call, run)):
                        cells.append(f"{'-':>6} ")
                        continue
                    found = ratio(call, args.device, 3)
                    if star and found < _SLOWEST:  # it may have been noise
                        found = ratio(call, args.device, 15)
                    ratios += [found] * star
                    cells.append(f"{found:6.2f}{'*' if star else ' '}")
            print(f"{case!s:52}", *cells, flush=True)
    slow = sum(one < _SLOWEST for one in ratios)
    print(f"{len(ratios)} calls were taken, and {slow} of them are under {_SLOWEST}.")
    return int(slow > 0)


if __name__ == "__main__":
    with phi.accelerate():  # so that the inputs come from the pool too
        sys.exit(main())
