"""The `grouping` suite: `unique` and a sum by key against the peers, and awkward keys."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import phi_lite as phi

from .devices import Device
from .race import Field, NoPeerError, WrongResultError, time_all
from .results import Row, one_line
from .scaling import tenfold_rows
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
    return np.random.default_rng(0).integers(-50, 50, (n, 3))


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


_ROW_PEERS: Spellings = {"torch": _torch, "numpy": _like_numpy}
_KEY_PEERS: Spellings = {
    **_ROW_PEERS,
    "pandas": lambda pandas, keys: lambda: pandas.factorize(keys, sort=True)[::-1],
    "polars": _polars_inverse,
}
_SUM_PEERS: Spellings = {"pandas": _pandas_sum, "polars": _polars_sum}
_GPU_PEERS: Spellings = {"torch": _torch, "cupy": _like_numpy}
#: Awkward keys may take three times as long as random ones.
_AWKWARD_TARGET = 1 / 3


class Case(NamedTuple):
    """With no peers, it runs against random 64-bit keys."""

    op: str
    details: str
    keys: Keys
    peers: Spellings | None = None
    target: float = _AWKWARD_TARGET
    size: int = 22

    @property
    def name(self) -> str:
        return f"{self.op} 2^{self.size}, {self.details}"

    def capped(self, size: int) -> Case:
        return self._replace(size=min(self.size, size))


_unique, _sum = partial(Case, "unique"), partial(Case, "sum by key")
#: With the targets of `unique` on a CPU and on a GPU, and that of a sum by key.
_KINDS: tuple[tuple[str, Keys, float, float, float], ...] = (
    ("range of 128", _in_range(128), 3, 3, 2),
    ("range of 2^21", _in_range(2**21), 3, 3, 2),
    ("64-bit keys", _random, 2, 1, 1.2),
    ("1,000 64-bit keys", _among(1000), 2, 1, 1.2),
    ("100,000 64-bit keys", _among(100_000), 2, 1, 1.2),
)
_ROWS = _unique("rows of 3", _rows, _ROW_PEERS, 50, size=19)
_AWKWARD = (
    _unique("sorted", lambda n: np.sort(_random(n))),
    _unique("reversed", lambda n: np.sort(_random(n))[::-1].copy()),
    _unique("equal", lambda n: np.full(n, 2**62)),
    _unique("half equal", _mixed(0.5, _random, [7])),
    _unique("high bits", lambda n: _in_range(2**32)(n) << 32 | 1),
    _unique("small, and the ends of int64", _mixed(1e-5, _in_range(2**21), [-(2**63), 2**63 - 1])),
    _unique("every magnitude", lambda n: _random(n) >> np.arange(n) % 64),
    _unique("strided", lambda n: _random(2 * n)[::2]),
    _unique("normal floats", _normal),
    _unique("floats, NaN and both zeros", _mixed(0.3, _normal, [np.nan, 0.0, -0.0])),
)
TENFOLD = (*(_unique(name, keys) for name, keys, *_ in _KINDS), _ROWS)
CASES = {
    "cpu": (
        *(_unique(name, keys, _KEY_PEERS, target) for name, keys, target, _, _ in _KINDS),
        _ROWS,
        *(_sum(name, keys, _SUM_PEERS, target) for name, keys, _, _, target in _KINDS),
        *_AWKWARD,
    ),
    "cuda": (
        *(_unique(name, keys, _GPU_PEERS, target) for name, keys, _, target, _ in _KINDS),
        # CuPy sorts rows in Python, with a wait for each comparison.
        _ROWS._replace(peers={"torch": _torch}, target=3),
        *_AWKWARD,
    ),
}


def _on_host(array: Any) -> Any:
    return phi.to_numpy(array) if hasattr(array, "__cuda_array_interface__") else np.asarray(array)


def _agree(ours: Any, theirs: Any, is_sum: bool) -> bool:
    (keys, found), (their_keys, expected) = map(_on_host, ours), map(_on_host, theirs)
    if is_sum:  # the peers may give groups in any order
        order = np.argsort(their_keys)
        return np.array_equal(keys, their_keys[order]) and np.allclose(found, expected[order])
    return np.array_equal(keys, their_keys) and np.array_equal(found, expected.ravel())


def _on_device(device: Device, keys: Any) -> Any:
    """Keep the step of a strided array, which a copy to a GPU would drop."""
    if keys.flags.c_contiguous:
        return device.xp.asarray(keys)
    return device.xp.asarray(keys.base)[:: keys.strides[0] // keys.itemsize]


def _checked_unique(device: Device, keys: Any) -> Call:
    """Check by the definition, since NumPy takes seconds to sort ten times the keys."""
    call = _like_numpy(phi, _on_device(device, keys))
    distinct, inverse = map(_on_host, call())
    rows = distinct.reshape(len(distinct), -1)
    rises = (rows[1:] > rows[:-1]) | (np.isnan(rows[1:]) & ~np.isnan(rows[:-1]))
    first_change = (rows[1:] != rows[:-1]).argmax(1)
    if not (
        np.array_equal(distinct[inverse], keys, equal_nan=True)
        and np.bincount(inverse, minlength=len(distinct)).all()
        and rises[np.arange(len(rises)), first_change].all()
    ):
        raise WrongResultError("the result is not the sorted distinct keys and their inverse")
    return call


def race(device: Device, case: Case, budget: float) -> list[Row]:
    size = 2**case.size
    if case.peers is None:
        kinds = {case.name: case.keys, "random": _random}
        calls = {name: _checked_unique(device, keys(size)) for name, keys in kinds.items()}
        own, random = medians(calls, budget, device.wait).values()
        return [Row.race(case.name, own, "random keys", random, target=case.target, is_peer=False)]

    is_sum, keys = case.peers is _SUM_PEERS, _on_device(device, case.keys(size))
    arrays = (keys, _normal(size)) if is_sum else (keys,)
    ours, peers = partial(_sum_by_key, *arrays) if is_sum else _like_numpy(phi, keys), Field()
    for name, spelling in case.peers.items():
        if name == "torch" and not device.peer("PyTorch"):
            continue
        try:
            module = importlib.import_module(name)
        except ImportError as error:
            peers.left_out[name] = one_line(error)
            continue
        label = f"{name} {module.__version__.partition('+')[0]}"
        if not _agree(ours(), peers.admit(label, spelling(module, *arrays)), is_sum):
            raise WrongResultError(f"the result differs from that of {label}")
    if not peers.spellings:
        raise NoPeerError(f"no installed peer runs this case: {peers.left_out}")
    timings = time_all(device, {case.name: ours}, peers, budget)
    return [peers.row(case.name, timings, target=case.target)]


def tenfold(device: Device, case: Case, budget: float) -> list[Row]:
    sizes = (lambda n=n: _checked_unique(device, case.keys(n << case.size)) for n in (1, 10))
    return tenfold_rows(device, case.name, *sizes, budget=budget)
