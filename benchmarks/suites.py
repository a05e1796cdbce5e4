"""The suites, as lists of jobs."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from . import (
    calls,
    cases,
    dispatch,
    edges,
    grouping,
    kernels,
    overview,
    scaling,
    torch_device,
    tuning,
)
from .cases import Case
from .devices import Cpu, Device, Skip
from .race import race
from .results import Row

#: Memory comes first, before any library has a large buffer of its own to reuse.
SUITES = (
    *("memory", "cpu", "cuda", "kernels", "grouping"),
    *("dispatch", "calls", "growth", "tenfold", "threads"),
)
#: These race large tensors with default settings. So they run apart from the others, which change
#: how PyTorch's threads wait.
APART = "overview", "edges"

Measure = Callable[[Device, Any, float], list[Row]]


class Job(NamedTuple):
    suite: str
    device: Device
    name: str
    measure: Callable[[], list[Row]]
    case: Case | None = None

    @property
    def group(self) -> str:
        return self.case.group if self.case and self.suite == self.device.name else ""

    @property
    def label(self) -> str:
        """What `-k` matches."""
        return f"{self.device.name} {self.group or self.suite} {self.name}"


@dataclass(frozen=True)
class Planner:
    skip: Skip
    quick: bool = False
    max_size: int = 64

    def jobs(self, suite: str, device: Device) -> Iterator[Job]:
        budget = device.budget / (4 if self.quick else 1)
        each = partial(self._each, suite, device)
        match suite, device.name:
            case "cpu", "cpu":
                yield from each(cases.cpu_cases(), partial(race, budget=budget))
            case "cuda", "cuda":
                yield from each(cases.cuda_cases(), partial(race, budget=budget))
            case "kernels", "cpu":
                yield from each(
                    kernels.FLOOR_CASES,
                    partial(kernels.against_floor, budget=budget),
                    kernels.OF_THE_FLOOR,
                )
                yield from each(kernels.cpu_cases(), partial(kernels.against_peers, budget=budget))
            case "kernels", "cuda":
                yield from each(kernels.cuda_cases(), partial(kernels.against_peers, budget=budget))
            case "overview", _:
                yield from each(
                    overview.CASES, partial(overview.against_each_library, budget=budget)
                )
            case "edges", _:
                yield from self._along_edges(suite, device, edges.CASES, edges.against_csr, budget)
            case "grouping", name:
                yield from self._own(suite, device, grouping.CASES[name], grouping.race, budget)
            case "dispatch", _:
                if device.name == "cpu":
                    yield from self._dispatcher_jobs(device, budget)
                yield from each(cases.sixteen_element_cases(), partial(race, budget=budget))
            case "calls", _:
                yield from self._call_jobs(device, 2 * budget)
            case "memory" | "tenfold", "cpu" if not Cpu.can_measure_memory():
                self.skip(f"{suite} on cpu: it needs Linux and glibc")
            case "memory", _:
                yield from each(scaling.MEMORY_CASES, scaling.extra_memory)
            case "growth", _:
                yield from each(scaling.GROWTH_CASES, partial(scaling.growth, budget=3 * budget))
            case "tenfold", _:
                yield from each(scaling.TENFOLD_CASES, partial(scaling.tenfold, budget=budget))
                yield from self._along_edges(suite, device, edges.TENFOLD, edges.tenfold, budget)
                yield from self._own(suite, device, grouping.TENFOLD, grouping.tenfold, budget)
            case "threads", "cpu":
                yield from each(
                    scaling.THREAD_CASES, partial(scaling.thread_scaling, budget=budget)
                )

    def _each(
        self,
        suite: str,
        device: Device,
        listed: Iterable[Case],
        measure: Callable[[Device, Case], list[Row]],
        suffix: str = "",
    ) -> Iterator[Job]:
        seen = set()
        for case in (case.capped(self.max_size) for case in listed):
            if case.name in seen or (self.quick and case.group == "sizes" and case.size > 24):
                continue
            seen.add(case.name)
            if (needed := peer_needed(device, case)) and not device.peer(needed):
                self.skip(f"rows against {needed} on {device.name}: it is not among the peers")
            else:
                yield Job(suite, device, case.name + suffix, partial(measure, device, case), case)

    def _own(
        self, suite: str, device: Device, listed: Iterable[Any], measure: Measure, budget: float
    ) -> Iterator[Job]:
        """For a suite that has its own type of case."""
        capped = (case.capped(self.max_size) for case in listed)
        for name, case in {case.name: case for case in capped}.items():
            yield Job(suite, device, name, partial(measure, device, case, budget))

    def _along_edges(self, suite: str, device: Device, *rest: Any) -> Iterator[Job]:
        if device.peer("PyTorch"):
            yield from self._own(suite, device, *rest)
        else:
            self.skip(f"ops along edges on {device.name}: PyTorch is not among the peers")

    def _call_jobs(self, device: Device, budget: float) -> Iterator[Job]:
        job = partial(Job, "calls", device)
        if not device.peer("PyTorch"):
            self.skip(f"calls on torch tensors on {device.name}: PyTorch is not among the peers")
        entries = calls.gpu_entries if device.name == "cuda" else calls.cpu_entries
        yield from (job(entry.name, partial(entry.rows, budget)) for entry in entries(device))
        if device.name != "cpu":
            return
        if importlib.util.find_spec("uarray"):
            yield job(dispatch.EMPTY_KERNEL, partial(dispatch.empty_kernel, budget))
        else:
            self.skip(f"{dispatch.EMPTY_KERNEL}: cannot import uarray")

    def _dispatcher_jobs(self, device: Device, budget: float) -> Iterator[Job]:
        job = partial(Job, "dispatch", device)
        yield job(dispatch.CROWDED_TABLE, partial(dispatch.crowded_table, budget))
        yield job(tuning.DISPATCH, partial(tuning.dispatch, budget))
        yield job(tuning.CHOICE, partial(tuning.choice, budget / 2))
        if reason := torch_device.unavailable_reason():
            self.skip(f"{torch_device.NAME}: {reason}")
        else:
            yield job(torch_device.NAME, partial(torch_device.op_cost, budget))
        yield job(dispatch.IMPORT, partial(dispatch.start_up, 3 if self.quick else 11))


def peer_needed(device: Device, case: Case) -> str | None:
    """The library without which the case has no baseline."""
    if device.name == "cuda" and case.op.endswith("_static"):
        return "PyTorch"
    return case.against
