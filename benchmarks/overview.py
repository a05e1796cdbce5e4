"""The `overview` suite: what the chart and the first table of the docs show.

Each op runs with its default arguments on one library's arrays, against that library's fastest
spelling with its default settings. On a GPU we then wait to check an index, and sums use atomics
in the peer.
"""

from __future__ import annotations

from functools import partial

from .cases import Case
from .devices import Device
from .inputs import HOST_INPUTS, converted
from .kernels import checked_timings
from .results import Row

_sums = partial(Case, "segment_reduce", reduce="add")
CASES = (
    Case("where_index", 24),
    Case("masked_select", 24),
    Case("where", 24),
    Case("compress", 22, columns=12),
    Case("take", 24, row=128, axis=0),
    Case("take", 24, rank=2, axis=1),
    Case("gather_nd", 24, rank=2),
    Case("scatter_nd", 18, row=32, slots=2**20, reduce="add", out="x"),
    _sums(24, row=64, slots=100_000),
    _sums(24, row=64, slots=100_000, skew="skewed"),
    _sums(24, slots=10**6),
    Case("masked_select", 8),
    Case("where", 8),
    Case("take", 8, row=4, axis=0),
)


def against_each_library(device: Device, case: Case, budget: float) -> list[Row]:
    arguments = converted(HOST_INPUTS.arguments(case), device.xp.asarray)
    rows = []
    for peer in device.peers:
        spellings = [
            one._replace(counted=True)
            for one in peer.spellings(case.op, *arguments)
            if "deterministic" not in one.label
        ]
        if spellings:
            ours, timings, peers = checked_timings(device, case, arguments, spellings, peer, budget)
            name = f"{case.name} [{peer.name}]"
            rows.append(peers.row(name, {name: ours, **timings}))
    return rows
