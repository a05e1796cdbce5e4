"""How memory and time respond to the input's size and the number of threads."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from time import sleep

import phi_lite as phi

from .cases import Case
from .devices import Device
from .race import WrongResultError, all_spellings, assemble, checked_call, our_call
from .results import PEAK_MEMORY, Row
from .timing import Call, medians

OURS = "phi-lite"
#: The constant in "one bit per element plus a constant". Huge pages round up by 2 MiB each.
MEMORY_ALLOWANCE = 4 * 2**20
#: Ten times the elements may cost this many times the time, and the memory.
_TENFOLD_LIMIT = 12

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
_SEGMENTS = Case("segment_reduce", 26, row=64, slots=100_000, reduce="add", against="PyTorch")
_BY_INDEX_AND_MASK = (
    Case("take", 24, row=128, axis=0),
    Case("take", 24, rank=2, axis=1),
    Case("nonzero", 24),
    Case("compress", 22, columns=12),
    Case("boolean_scatter", 24, row=128),
    replace(_SEGMENTS, skew="skewed"),
)
TENFOLD_CASES = (
    *_BY_INDEX_AND_MASK,
    Case("scatter_nd", 18, row=32, slots=2**20, reduce="add", out="x"),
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
    *_BY_INDEX_AND_MASK,
    _SEGMENTS,
    replace(_SEGMENTS, skew="one hot slot"),
    replace(_SEGMENTS, skew="skewed", reduce="max"),
    replace(_SEGMENTS, size=24, row=None, skew="skewed"),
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
    limit = 4 ** math.log10(_TENFOLD_LIMIT)  # for four times the elements
    return [Row(case.name, value=full / quarter, limit=limit, series=series)]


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


def tenfold(device: Device, case: Case, budget: float) -> list[Row]:
    """Time and peak memory, with the result, at the size of `case` and at ten times that."""
    larger = replace(case, times=10 * case.times, slots=case.slots and 10 * case.slots)
    sizes = (partial(_checked_call, device, sized) for sized in (case, larger))
    return tenfold_rows(device, case.name, *sizes, budget=budget)


def tenfold_rows(
    device: Device,
    name: str,
    usual: Callable[[], Call],
    larger: Callable[[], Call],
    budget: float,
) -> list[Row]:
    """`usual` and `larger` make the inputs of their size, and return the call."""
    seconds, peaks = {}, {}
    for label, prepare in ("1x", usual), ("10x", larger):
        call = prepare()
        seconds[label] = medians({label: call}, budget, device.wait)[label].seconds
        sleep(device.pool_seconds)  # memory that is reused would add nothing to the peak
        peaks[label] = float(device.peak_bytes(call)[0])
    more_time = seconds["10x"] / seconds["1x"]
    more_memory = peaks["10x"] / max(peaks["1x"], MEMORY_ALLOWANCE)
    return [
        Row(f"{name}, time", value=more_time, limit=_TENFOLD_LIMIT, series=seconds),
        Row(name + PEAK_MEMORY, value=more_memory, limit=_TENFOLD_LIMIT, series=peaks),
    ]


def _checked_call(device: Device, case: Case) -> Call:
    return checked_call(device, case, device.inputs.arguments(case))
