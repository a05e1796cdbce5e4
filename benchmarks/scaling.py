"""How memory and time respond to the input's size and the number of threads."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import phi_lite as phi

from .cases import Case
from .devices import Device
from .race import WrongResultError, all_spellings, assemble, our_call
from .results import Row
from .timing import Call, medians

OURS = "phi-lite"
#: The constant in "one bit per element plus a constant". Huge pages round up by 2 MiB each.
MEMORY_ALLOWANCE = 4 * 2**20

MEMORY_CASES = (
    Case("where_index", 26),
    Case("where_index", 26, 0.01, rank=4),
    Case("masked_select", 26),
)
GROWTH_CASES = (
    Case("where_index", 26),
    Case("masked_select", 26),
    Case("where", 26),
    Case("gather_nd", 26, row=128),
)
THREAD_CASES = (
    Case("where_index", 24),
    Case("where_index", 24, rank=4),
    Case("count_nonzero", 24),
    Case("masked_select", 24),
    Case("where", 24),
    Case("gather_nd", 24, rank=2),
    Case("gather_nd", 24, row=128),
    Case("masked_scatter", 24),
    Case("scatter_nd", 24, row=128, reduce="add"),
)


def extra_memory(device: Device, case: Case) -> list[Row]:
    """Peak bytes beyond the result: ours, and each library's most frugal spelling."""
    small = case.capped(12)  # loads the code, yet leaves no large buffer to be reused
    warm_up = device.inputs.arguments(small)
    assemble(device, small, warm_up).check(device, our_call(case.op, warm_up))

    arguments = device.inputs.arguments(case)
    peak, result = device.peak_bytes(our_call(case.op, arguments))
    ours = device.outputs(result)
    result_bytes = sum(output.nbytes for output in ours)
    extra: dict[str, float] = {OURS: max(peak - result_bytes, 0)}
    for label, call, _ in all_spellings(device, case, arguments):
        peak, result = device.peak_bytes(call)
        if not device.same(result, ours):
            raise WrongResultError(f"the result differs from that of {label}")
        library = label.split()[0]
        extra[library] = min(extra.get(library, math.inf), max(peak - result_bytes, 0))
    limit = 2**case.size // 8 + MEMORY_ALLOWANCE
    return [Row(case.name, value=extra[OURS], limit=limit, series=extra)]


def growth(device: Device, case: Case, budget: float) -> list[Row]:
    """Times at the five sizes up to that of `case`. Only the last three are past the caches."""
    calls = {
        f"2^{size}": _checked_call(device, replace(case, size=size))
        for size in range(case.size - 4, case.size + 1)
    }
    series = {size: time.seconds for size, time in medians(calls, budget, device.wait).items()}
    *_, quarter, _, full = series.values()
    # "Ten times the elements cost at most twelve times the time", for four times the elements.
    return [Row(case.name, value=full / quarter, limit=4 ** math.log10(12), series=series)]


def thread_scaling(device: Device, case: Case, budget: float) -> list[Row]:
    arguments = device.inputs.arguments(case)
    judge, call = assemble(device, case, arguments, judge_only=True), our_call(case.op, arguments)

    def with_threads(threads: int) -> object:
        with phi.options(threads=threads):
            return call()

    counts = sorted({2**power for power in range(device.threads.bit_length())} | {device.threads})
    calls = {str(threads): partial(with_threads, threads) for threads in counts}
    for limited in calls.values():
        judge.check(device, limited)
    series = {threads: time.seconds for threads, time in medians(calls, budget, None).items()}
    return [Row(case.name, value=series["1"] / series[str(device.threads)], series=series)]


def _checked_call(device: Device, case: Case) -> Call:
    arguments = device.inputs.arguments(case)
    call = our_call(case.op, arguments)
    assemble(device, case, arguments, judge_only=True).check(device, call)
    return call
