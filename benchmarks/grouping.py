"""Times `unique`, and a sum by key, against the fastest peer. Run `python -m benchmarks.grouping`.

Three tables follow each other: the peers, awkward keys against random ones, and time and memory at
ten times the size.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib
import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import phi_lite as phi

from . import machine
from .devices import Cpu
from .timing import Call, medians

Keys = Callable[[int], Any]
#: The spellings of each library, by its module. Each takes that module and a case's arrays, and
#: returns the call to time.
Spellings = dict[str, Callable[..., Call]]


def _in_range(high: int) -> Keys:
    return lambda n: np.random.default_rng(0).integers(high, size=n)


def _random(n: int) -> Any:
    return np.random.default_rng(0).integers(-(2**63), 2**63 - 1, n)


def _among(count: int) -> Keys:
    return lambda n: _random(count)[_in_range(count)(n)]


def _rows(n: int) -> Any:
    return np.random.default_rng(0).integers(-50, 50, (n // 8, 3))


def _mixed(share: float, usual: Keys, others: list[Any]) -> Keys:
    def keys(n: int) -> Any:
        rng = np.random.default_rng(1)
        return np.where(rng.random(n) < share, rng.choice(others, n), usual(n))

    return keys


def _normal(n: int) -> Any:
    return np.random.default_rng(0).standard_normal(n)


def _polars_inverse(polars: Any, keys: Any) -> Call:
    series = polars.Series(keys)
    return lambda: (series.unique().sort(), series.rank("dense") - 1)


def _pandas_sum(pandas: Any, keys: Any, values: Any) -> Call:
    frame = pandas.DataFrame({"key": keys, "value": values})

    def call() -> Any:
        sums = frame.groupby("key", sort=False)["value"].sum()
        return sums.index, sums

    return call


def _polars_sum(polars: Any, keys: Any, values: Any) -> Call:
    frame = polars.DataFrame({"key": keys, "value": values})
    return lambda: frame.group_by("key").agg(polars.col("value").sum()).get_columns()


def _sum_by_key(keys: Any, values: Any) -> Any:
    distinct, inverse = phi.unique(keys, return_inverse=True)
    return distinct, phi.segment_reduce(values, inverse, size=len(distinct))


def _like_numpy(module: Any, keys: Any) -> Call:
    return partial(module.unique, keys, return_inverse=True, axis=0 if keys.ndim > 1 else None)


def _torch(torch: Any, keys: Any) -> Call:
    dim = 0 if keys.ndim > 1 else None
    return partial(torch.unique, torch.from_dlpack(keys), return_inverse=True, dim=dim)


_ARRAYS: Spellings = {"torch": _torch, "numpy": _like_numpy}
_GPU_ARRAYS: Spellings = {"torch": _torch, "cupy": _like_numpy}
_ALL: Spellings = {
    **_ARRAYS,
    "pandas": lambda pandas, keys: lambda: pandas.factorize(keys, sort=True)[::-1],
    "polars": _polars_inverse,
}
_SUMS: Spellings = {"pandas": _pandas_sum, "polars": _polars_sum}


class Case(NamedTuple):
    name: str
    keys: Keys
    peers: Spellings
    cpu_target: float
    gpu_target: float | None = None


CASES = (
    Case("inverse, range of 128", _in_range(128), _ALL, 3, 3),
    Case("inverse, range of 2^21", _in_range(2**21), _ALL, 3, 3),
    Case("inverse, 64-bit keys", _random, _ALL, 2, 1),
    Case("inverse, 1,000 64-bit keys", _among(1000), _ALL, 2, 1),
    Case("inverse, 100,000 64-bit keys", _among(100_000), _ALL, 2, 1),
    Case("inverse, an eighth as many rows of 3", _rows, _ARRAYS, 50, 3),
    Case("sum by key, range of 128", _in_range(128), _SUMS, 2),
    Case("sum by key, range of 2^21", _in_range(2**21), _SUMS, 2),
    Case("sum by key, 64-bit keys", _random, _SUMS, 1.2),
    Case("sum by key, 1,000 64-bit keys", _among(1000), _SUMS, 1.2),
    Case("sum by key, 100,000 64-bit keys", _among(100_000), _SUMS, 1.2),
)
#: None of these may take over three times as long as random 64-bit keys.
AWKWARD: dict[str, Keys] = {
    "sorted": lambda n: np.sort(_random(n)),
    "reversed": lambda n: np.sort(_random(n))[::-1].copy(),
    "equal": lambda n: np.full(n, 2**62),
    "half equal": _mixed(0.5, _random, [7]),
    "high bits": lambda n: _in_range(2**32)(n) << 32 | 1,
    "small, and the ends of int64": _mixed(1e-5, _in_range(2**21), [-(2**63), 2**63 - 1]),
    "every magnitude": lambda n: _random(n) >> np.arange(n) % 64,
    "strided": lambda n: _random(2 * n)[::2],
    "normal floats": _normal,
    "floats, NaN and both zeros": _mixed(0.3, _normal, [np.nan, 0.0, -0.0]),
}


def _on_host(array: Any) -> Any:
    return phi.to_numpy(array) if hasattr(array, "__cuda_array_interface__") else np.asarray(array)


def _agree(ours: Any, theirs: Any, is_sum: bool) -> bool:
    (keys, found), (their_keys, expected) = map(_on_host, ours), map(_on_host, theirs)
    if is_sum:  # the peers may give groups in any order
        order = np.argsort(their_keys)
        return np.array_equal(keys, their_keys[order]) and np.allclose(found, expected[order])
    return np.array_equal(keys, their_keys) and np.array_equal(found, expected.ravel())


def _header(*names: str) -> str:
    return f"| {' | '.join(names)} |\n{'|---' * len(names)}|"


class Run(NamedTuple):
    """The settings of one run. Each method yields the lines of a table."""

    xp: Any
    size: int
    budget: float
    pattern: str = ""

    def _seconds(self, calls: dict[str, Call]) -> dict[str, float]:
        wait = None if self.xp is np else self.xp.cuda.runtime.deviceSynchronize
        return {name: one.seconds for name, one in medians(calls, self.budget, wait).items()}

    def _ours(self, keys: Keys, size: int) -> Call:
        return _like_numpy(phi, self.xp.asarray(keys(size)))

    def peers(self) -> Iterator[str]:
        yield _header("case", "ours, ms", "the peers, ms", "against the best", "target")
        for case in CASES:
            target = case.cpu_target if self.xp is np else case.gpu_target
            if target is None or self.pattern not in case.name:
                continue
            is_sum, keys = case.peers is _SUMS, self.xp.asarray(case.keys(self.size))
            arrays = (keys, _normal(self.size)) if is_sum else (keys,)
            ours = partial(_sum_by_key, *arrays) if is_sum else _like_numpy(phi, keys)
            calls = {}
            for name, spelling in (case.peers if self.xp is np else _GPU_ARRAYS).items():
                with contextlib.suppress(ImportError):
                    calls[name] = spelling(importlib.import_module(name), *arrays)
                if name in calls and not _agree(ours(), calls[name](), is_sum):
                    raise AssertionError(f"{case.name}: the result differs from that of {name}.")
            if not calls:
                yield f"| {case.name} | | none is installed | | {target} |"
                continue
            seconds = self._seconds({"ours": ours, **calls})
            own = seconds.pop("ours")
            others = ", ".join(f"{name} {1e3 * one:.3g}" for name, one in seconds.items())
            ratio = min(seconds.values()) / own
            yield f"| {case.name} | {1e3 * own:.3g} | {others} | {ratio:.3g}x | {target} |"

    def awkward(self) -> Iterator[str]:
        yield _header("keys", "ms", "time over that of random keys (at most 3)")
        usual = self._ours(_random, self.size)
        for name, keys in AWKWARD.items():
            if self.pattern in name:
                own, random = self._seconds({name: self._ours(keys, self.size), "": usual}).values()
                yield f"| {name} | {1e3 * own:.3g} | {own / random:.2f} |"

    def tenfold(self) -> Iterator[str]:
        yield _header("case", "time at ten times the size", "new bytes a key, at each size")
        cpu = Cpu(1, [], print) if self.xp is np and Cpu.can_measure_memory() else None
        for case in CASES:
            if case.peers is _SUMS or self.pattern not in case.name:
                continue
            calls = {str(n): self._ours(case.keys, n) for n in (self.size, 10 * self.size)}
            small, large = self._seconds(calls).values()
            peaks = [f"{cpu.peak_bytes(call)[0] / int(n):.1f}" for n, call in calls.items() if cpu]
            yield f"| {case.name} | {large / small:.1f}x | {', '.join(peaks)} |"


def main() -> None:
    tables = "peers", "awkward", "tenfold"
    parser = argparse.ArgumentParser("python -m benchmarks.grouping", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--table", choices=tables, action="append", help="default: all")
    parser.add_argument("--size", type=int, default=22, help="2^SIZE keys (default: 22)")
    parser.add_argument("-k", default="", help="only the cases whose name holds this")
    options = parser.parse_args()
    # PyTorch's threads would otherwise spin during the next contender's turn.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    xp = importlib.import_module("cupy" if options.device == "cuda" else "numpy")
    run = Run(xp, 2**options.size, 0.4, options.k)
    print(f"{machine.title(machine.describe(), options.device)}, 2^{options.size} keys")
    for table in options.table or tables:
        print()
        for line in getattr(run, table)():
            print(line, flush=True)


if __name__ == "__main__":
    main()
