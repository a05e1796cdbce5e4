"""Times `gather_reduce`, `gather_dot` and `segment_softmax`. Run `python -m benchmarks.edges`.

The first table races them against PyTorch, which gets sorted edges and a ready CSR matrix with
int32 indices. On a GPU its product is cuSPARSE. The second gives time and peak memory at ten times
the edges, and then at ten times the nodes too, whose rows no longer fit the cache.
"""

from __future__ import annotations

import argparse
import importlib
import math
import os
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import phi_lite as phi

from . import machine, tables
from .devices import Cpu
from .timing import Call, medians

Record = dict[str, str]


class Case(NamedTuple):
    op: str
    row: tuple[int, ...]
    #: The axes of a weight, with that of the edges. 0 stands for no weight.
    weight_rank: int = 1
    reduce: Any = "add"
    degrees: str = "uniform"
    dtype: str = "float32"
    edges: int = 1_000_000
    degree: int = 10

    @property
    def name(self) -> str:
        weight = ["no weight", "", "head weights", "element weights"][self.weight_rank]
        details = [weight, self.reduce, self.degrees, self.dtype, f"{self.edges:,} edges"]
        usual = ("", "add", "uniform", "float32", "1,000,000 edges")
        return ", ".join([f"{self.op} {list(self.row)}", *(d for d in details if d not in usual)])


_reduce, _dot, _softmax = (
    partial(Case, op) for op in ("gather_reduce", "gather_dot", "segment_softmax")
)
_SKEWS = "power law", "one hot target"
CASES = (
    *(_reduce((width,)) for width in (1, 4, 16, 32, 64, 100, 128, 256)),
    _reduce((1024,), edges=200_000),
    *(_reduce((64,), 0, reduce) for reduce in ("add", "mean", "max")),
    *(_reduce((4, width), 2) for width in (8, 16, 32)),
    _reduce((1, 64), 3),
    *(_reduce((64,), degrees=degrees) for degrees in _SKEWS),
    *(_reduce((64,), dtype=dtype) for dtype in ("float16", "bfloat16", "float64")),
    *(_reduce((64,), edges=edges) for edges in (3_000, 30_000)),
    *(_dot(row) for row in ((4,), (32,), (128,), (4, 8), (4, 32))),
    _dot((64,), dtype="bfloat16"),
    _dot((64,), edges=3_000),
    *(_softmax((heads,)) for heads in (1, 4, 8, 32)),
    *(_softmax((4,), degrees=degrees) for degrees in _SKEWS),
    _softmax((4,), dtype="bfloat16"),
    _softmax((4,), edges=3_000),
)
TENFOLD = (_reduce((64,)), _reduce((64,), degrees="one hot target"), _dot((64,)), _softmax((4,)))


class Graph:
    """The inputs of a case."""

    def __init__(self, torch: Any, case: Case, device: str) -> None:
        self.torch, self.case, self.size = torch, case, case.edges // case.degree
        torch.manual_seed(0)
        uniform = partial(torch.rand, case.edges, device=device)
        floats = partial(torch.randn, dtype=getattr(torch, case.dtype), device=device)
        places = uniform() ** (4 if case.degrees == "power law" else 1)
        if case.degrees == "one hot target":
            places *= uniform() < 0.5
        nodes = torch.randperm(self.size, device=device)
        self.targets = nodes[(places * self.size).long().clamp(max=self.size - 1)]
        self.sources = torch.randint(self.size, (case.edges,), device=device)
        self.x, self.y = floats(self.size, *case.row), floats(self.size, *case.row)
        rank = None if case.op == "segment_softmax" else max(case.weight_rank, 1)
        self.data = floats((case.edges, *case.row)[:rank])
        if not case.weight_rank:
            self.data.fill_(1)

    def sort(self) -> None:
        self.targets, order = self.targets.sort(stable=True)
        self.sources, self.data = self.sources[order], self.data[order]

    def ours(self) -> Call:
        case = self.case
        if case.op == "gather_dot":
            return partial(phi.gather_dot, self.x, self.sources, self.y, self.targets)
        if case.op == "segment_softmax":
            return partial(phi.segment_softmax, self.data, self.targets, size=self.size)
        inputs = self.x, self.sources, self.targets, self.data if case.weight_rank else None
        return partial(phi.gather_reduce, *inputs, size=self.size, reduce=case.reduce)

    def plain(self, dtype: Any) -> Any:
        """Compute the result with a row for each edge."""
        x, data, row = self.x.to(dtype), self.data.to(dtype), self.case.row
        ids = self.targets.view(-1, *[1] * len(row)).expand(-1, *row)
        if self.case.op == "segment_softmax":
            peaks = x.scatter_reduce(0, ids, data, "amax", include_self=False)
            powers = (data - peaks.index_select(0, self.targets)).exp_()
            sums = x.new_zeros(x.shape).scatter_add_(0, ids, powers)
            return powers.div_(sums.index_select(0, self.targets))
        rows = x.index_select(0, self.sources)
        if self.case.op == "gather_dot":
            return rows.mul_(self.y.to(dtype).index_select(0, self.targets)).sum(-1)
        rows.mul_(data.view(*data.shape, *[1] * (rows.ndim - data.ndim)))
        reduce = {"add": "sum", "max": "amax"}.get(self.case.reduce, self.case.reduce)
        zeros = x.new_zeros(x.shape)
        return zeros.scatter_reduce_(0, ids, rows, reduce, include_self=reduce == "sum")

    def with_csr(self) -> dict[str, Call]:
        """Return PyTorch's sparse spellings, for sorted edges. Each gives a list of heads."""
        torch, case = self.torch, self.case
        if case.op == "segment_softmax" or case.weight_rank > 2:
            return {}
        slots = torch.arange(self.size + 1, device=self.x.device)
        index = torch.searchsorted(self.targets, slots).int(), self.sources.int()
        weights = self.data.view(case.edges, -1).T.contiguous()
        xs, ys = (
            t.view(self.size, -1, case.row[-1]).transpose(0, 1).contiguous()
            for t in (self.x, self.y)
        )
        matrices = [torch.sparse_csr_tensor(*index, w, (self.size,) * 2) for w in weights]
        if case.op == "gather_dot":
            sampled = partial(torch.sparse.sampled_addmm, matrices[0], beta=0)
            pairs = list(zip(xs, ys, strict=True))
            return {"sampled_addmm": lambda: [sampled(y, x.T).values() for x, y in pairs]}
        pairs = list(zip(matrices, xs, strict=True))
        reduce = {"add": "sum", "max": "amax"}.get(case.reduce, case.reduce)
        calls: dict[str, Call] = {
            "sparse.mm": lambda: [torch.sparse.mm(m, x, reduce) for m, x in pairs]
        }
        if reduce == "sum":
            calls["CSR @"] = lambda: [m @ x for m, x in pairs]
        return calls


class Run(NamedTuple):
    torch: Any
    device: str
    budget: float = 0.4

    def _seconds(self, calls: dict[str, Call]) -> dict[str, float]:
        wait = self.torch.cuda.synchronize if self.device == "cuda" else None
        return {name: one.seconds for name, one in medians(calls, self.budget, wait).items()}

    def _check(self, name: str, found: Any, exact: Any, tolerance: float) -> None:
        if isinstance(found, list):
            found = self.torch.stack(found, 1).view(exact.shape)
        if not (found - exact).abs().max() <= tolerance * exact.abs().max():
            raise AssertionError(f"{name} gives a wrong result.")

    def peers(self, case: Case) -> Record:
        graph, calls = Graph(self.torch, case, self.device), {}
        tolerance = max(1e-4, self.torch.finfo(graph.x.dtype).eps)
        for order in "unsorted", "sorted":
            if order == "sorted":
                graph.sort()
            calls[order] = graph.ours()
            exact = graph.plain(self.torch.float64)
            self._check(f"{case.name}, {order},", calls[order](), exact, tolerance)
        peers = {}
        for name, call in graph.with_csr().items():
            try:
                found = call()
            except RuntimeError:  # PyTorch lacks this spelling for the dtype or the device
                continue
            self._check(f"{case.name}, by {name},", found, exact, 10 * tolerance)
            peers[name] = call
        peers = peers or {"dense ops": partial(graph.plain, graph.x.dtype)}
        seconds = self._seconds(calls | peers)
        best = min(peers, key=seconds.__getitem__)
        return {
            "case": case.name,
            **{order: tables.duration(seconds[order]) for order in ("sorted", "unsorted")},
            "PyTorch": f"{tables.duration(seconds[best])} {best}",
            "sorted over PyTorch": tables.times(seconds[best] / seconds["sorted"]),
            "unsorted over sorted": tables.times(seconds["sorted"] / seconds["unsorted"], 2),
        }

    def _peak_bytes(self, call: Call) -> float:
        if self.device == "cpu":
            return Cpu(1, [], print).peak_bytes(call)[0] if Cpu.can_measure_memory() else math.nan
        cuda = self.torch.cuda
        cuda.reset_peak_memory_stats()
        before = cuda.memory_allocated()
        call()
        return float(cuda.max_memory_allocated() - before)

    def tenfold(self, case: Case) -> Record:
        record, seconds, more = {"case": case.name}, [], case._replace(edges=10 * case.edges)
        denser = more._replace(degree=10 * case.degree)
        for label, sized in ("1x", case), ("10x edges", denser), ("10x edges and nodes", more):
            call = Graph(self.torch, sized, self.device).ours()
            seconds.append(self._seconds({label: call})[label])
            _held = call()  # The next result then cannot reuse this one's memory, and so counts.
            growth = tables.times(seconds[-1] / seconds[0])
            peak = tables.mebibytes(self._peak_bytes(call))
            record[label] = f"{tables.duration(seconds[-1])} ({growth}), {peak}"
        return record

    def lines(self, table: str, cases: list[Case]) -> Iterator[str]:
        for number, case in enumerate(cases):
            lines = tables.markdown(tables.tabulate([getattr(self, table)(case)]))
            yield lines.splitlines()[-1] if number else "\n" + lines


def main() -> None:
    cases = {"peers": CASES, "tenfold": TENFOLD}
    parser = argparse.ArgumentParser("python -m benchmarks.edges", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--table", choices=list(cases), action="append", help="default: both")
    parser.add_argument("--times", type=float, default=1, help="scales the nodes and the edges")
    parser.add_argument("-k", action="append", help="only the cases whose name holds this")
    options = parser.parse_args()
    # PyTorch's threads would otherwise spin during the next contender's turn.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    warnings.filterwarnings("ignore", "Sparse (CSR|invariant)")
    run = Run(importlib.import_module("torch"), options.device)
    print(machine.title(machine.describe(), options.device))
    for table in options.table or cases:
        chosen = [
            case._replace(edges=int(case.edges * options.times))
            for case in cases[table]
            if any(word in case.name for word in options.k or [""])
        ]
        for line in run.lines(table, chosen):
            print(line, flush=True)


if __name__ == "__main__":
    main()
