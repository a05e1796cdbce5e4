"""The `edges` suite: `gather_reduce`, `gather_dot` and `segment_softmax` on tensors.

PyTorch gets sorted edges and a ready CSR matrix with int32 indices. On a GPU its product is
cuSPARSE.
"""

from __future__ import annotations

import importlib
import warnings
from functools import partial
from typing import Any, NamedTuple

import phi_lite as phi

from .devices import Device
from .race import Field, WrongResultError, time_all
from .results import Row, one_line
from .scaling import tenfold_rows
from .timing import Call

#: For `gather_reduce`: its speed over the CSR product's by device, and unsorted over sorted.
_TARGETS, _UNSORTED_TARGET = {"cpu": 1.5, "cuda": 1.0}, 0.5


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

    def capped(self, size: int) -> Case:
        return self._replace(edges=min(self.edges, 2**size))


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

    def __init__(self, case: Case, device: str) -> None:
        torch = importlib.import_module("torch")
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

    def plain(self, dtype: Any, columns: slice = slice(None)) -> Any:
        """Compute the result with a row for each edge, from these elements of the last axis."""
        x, y, data = self.x[..., columns].to(dtype), self.y[..., columns].to(dtype), self.data
        data = (data[..., columns] if data.ndim == x.ndim else data).to(dtype)
        ids = self.targets.view(-1, *[1] * (x.ndim - 1)).expand(-1, *x.shape[1:])
        if self.case.op == "segment_softmax":
            peaks = x.scatter_reduce(0, ids, data, "amax", include_self=False)
            powers = (data - peaks.index_select(0, self.targets)).exp_()
            sums = x.new_zeros(x.shape).scatter_add_(0, ids, powers)
            return powers.div_(sums.index_select(0, self.targets))
        rows = x.index_select(0, self.sources)
        if self.case.op == "gather_dot":
            return rows.mul_(y.index_select(0, self.targets)).sum(-1)
        if self.case.weight_rank:
            rows.mul_(data.view(*data.shape, *[1] * (rows.ndim - data.ndim)))
        reduce = {"add": "sum", "max": "amax"}.get(self.case.reduce, self.case.reduce)
        zeros = x.new_zeros(x.shape)
        return zeros.scatter_reduce_(0, ids, rows, reduce, include_self=reduce == "sum")

    def exact(self) -> Any:
        """Take a few columns at a time, since a float64 row for each edge takes gigabytes."""
        starts = range(0, self.case.row[-1], 8)
        parts = (self.plain(self.torch.float64, slice(at, at + 8)) for at in starts)
        return sum(parts) if self.case.op == "gather_dot" else self.torch.cat([*parts], -1)

    def check(self, label: str, found: Any, slack: float = 1) -> None:
        exact = self.exact()
        if isinstance(found, list):
            found = self.torch.stack(found, 1).view(exact.shape)
        tolerance = slack * max(1e-4, self.torch.finfo(self.x.dtype).eps)
        # The shares of a long segment are all far below the largest.
        scale = exact if self.case.op == "segment_softmax" else exact.abs().max()
        if not ((found - exact).abs() <= tolerance * scale).all():
            raise WrongResultError(f"the result of {label} differs from the float64 one")

    def checked_call(self) -> Call:
        call = self.ours()
        self.check(self.case.op, call())
        return call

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
        if reduce == "mean":
            shares = weights[0] / index[0].diff()[self.targets]
            matrix = torch.sparse_csr_tensor(*index, shares, (self.size,) * 2)
            calls["CSR @"] = lambda: [matrix @ xs[0]]
        elif reduce == "sum":
            calls["CSR @"] = lambda: [m @ x for m, x in pairs]
        return calls


def against_csr(device: Device, case: Case, budget: float) -> list[Row]:
    """Return the row of sorted edges against PyTorch, and that of unsorted ones against sorted."""
    graph, peers, unsorted = Graph(case, device.name), Field(), f"{case.name}, unsorted"
    ours = {unsorted: graph.checked_call()}
    graph.sort()
    ours[case.name] = graph.checked_call()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse (CSR|invariant)")
        for label, call in graph.with_csr().items():
            try:
                graph.check(label, peers.admit(f"PyTorch {label}", call), slack=10)
            except RuntimeError as error:  # PyTorch lacks this spelling for the dtype or the device
                peers.left_out[f"PyTorch {label}"] = one_line(error)
    if not (has_csr := bool(peers.spellings)):
        peers.admit("PyTorch dense ops", partial(graph.plain, graph.x.dtype))
    timings = time_all(device, ours, peers, budget)
    rows = [
        peers.row(case.name, timings),
        Row.race(unsorted, timings[unsorted], "sorted", timings[case.name], is_peer=False),
    ]
    if case.op == "gather_reduce":
        rows[0].target, rows[1].target = _TARGETS[device.name] if has_csr else 1, _UNSORTED_TARGET
    return rows


def tenfold(device: Device, case: Case, budget: float) -> list[Row]:
    """Only the edges grow, since ten times the nodes would no longer fit the cache."""
    larger = case._replace(edges=10 * case.edges, degree=10 * case.degree)
    sizes = (
        lambda sized=sized: Graph(sized, device.name).checked_call() for sized in (case, larger)
    )
    return tenfold_rows(device, case.name, *sizes, budget=budget)
