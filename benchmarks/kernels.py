"""The `kernels` suite: large calls against the memory floor, and the ops on rows against peers.

It is short enough to run after each change to a kernel.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

from .calls.batches import CALLS_PER_BATCH
from .cases import Case
from .devices import Device
from .floor import bytes_moved
from .inputs import HOST_INPUTS, Arguments, converted
from .peers import Peer, Spelling
from .race import Field, all_spellings, checked_call, our_call, repeatable, screen, time_hopeless
from .results import Row
from .timing import Call, Timing, medians, time_calls

#: Ends the name of a row whose ratio is the floor's time over ours.
OF_THE_FLOOR = ", of the floor"
#: A batch on a GPU is cut short at this length, by which one wait no longer shows.
_BATCH_SECONDS = 4e-3

FLOOR_CASES = (
    Case("where_index", 24, target=0.8),
    Case("masked_select", 24, target=0.8),
    Case("where", 24, target=0.8),
    Case("gather_nd", 24, row=128, target=0.55),
)
_IN_PLACE = Case("scatter_nd", 18, row=32, slots=2**20, reduce="add", out="x", against="PyTorch")


def cpu_cases() -> Iterator[Case]:
    yield Case("where", 24, 0.01, target=3)
    yield Case("where", 24, out="other")
    yield Case("take", 24, row=128, axis=0, target=2)
    yield Case("take", 24, row=128, axis=0, out="other")
    yield Case("take", 24, rank=2, axis=1, target=1.5)
    yield Case("take", 24, row=16, axis=1, target=1.5)
    yield Case("take", 24, rank=3, axis=1, target=1.5)
    yield Case("take", 22, target=1.5)
    yield from (Case("nonzero", 24, rank=rank) for rank in (1, 2))
    yield Case("compress", 22, columns=12, target=2.2)
    yield from _boolean_scatters()
    yield _IN_PLACE
    segments = Case("segment_reduce", 26, row=64, slots=100_000, against="PyTorch", target=2)
    yield from (replace(segments, reduce=how, skew="skewed") for how in ("add", "mean", "max"))
    yield from (replace(segments, reduce="add", skew=skew) for skew in (None, "one hot slot"))


def cuda_cases() -> Iterator[Case]:
    for op in "segment_reduce", "scatter_nd":
        sums = partial(Case, op, reduce="add", against="PyTorch", target=2)
        yield sums(26, row=64, slots=100_000, atomics_target=2)
        yield sums(20, times=10, slots=10**6, atomics_target=0.35)
        yield sums(22, times=10, row=4, slots=10**6, atomics_target=0.5)
        # Below 100k rows the wait of the default mode would hide the launches.
        yield sums(16, slots=8192, mode="clip")
        yield sums(19, row=64, slots=1024, mode="clip")
        if op == "segment_reduce":
            yield sums(22, row=64, slots=8192, mode="clip")
            yield sums(26, row=64, slots=100_000, skew="skewed", atomics_target=2)
    yield replace(_IN_PLACE, mode="clip", target=2)
    yield Case("gather_nd", 26, rank=2, mode="clip", target=1.1)
    yield Case("take", 24, mode="clip", target=1.1)
    yield Case("take", 26, row=128, axis=0, mode="clip")
    yield Case("take", 24, rank=2, axis=1, mode="clip")
    yield from (Case("nonzero", 24, rank=rank) for rank in (1, 2))
    yield from (Case("compress", size, columns=12) for size in (16, 22))
    yield from _boolean_scatters()


def _boolean_scatters() -> Iterator[Case]:
    yield Case("boolean_scatter", 24, scalar=True)
    yield Case("boolean_scatter", 24, row=128)
    yield Case("boolean_scatter", 24, 0.01, row=128, out="x")


def against_floor(device: Device, case: Case, budget: float) -> list[Row]:
    """Time one call in a loop, with no peer in between to take the blocks that it frees."""
    arguments = HOST_INPUTS.arguments(case)
    call = checked_call(device, case, arguments)
    floor = bytes_moved(case, arguments[0], device.outputs(call()), device.line) / device.bandwidth
    name = case.name + OF_THE_FLOOR
    ours = medians({name: call}, budget, None)[name]
    return [
        Row.race(name, ours, "the floor", Timing.of([floor]), target=case.target, is_peer=False)
    ]


def against_peers(device: Device, case: Case, budget: float) -> list[Row]:
    """Return the row of a case, and one against the spellings with atomics if it has any."""
    arguments = converted(HOST_INPUTS.arguments(case), device.xp.asarray)
    spellings = [
        one
        for one in all_spellings(device, case, arguments)
        if one.label.startswith(case.against or "")
    ]
    library = device.peer("PyTorch") if device.wait else None
    ours, timings, peers = checked_timings(device, case, arguments, spellings, library, budget)

    rows = []
    stem = replace(case, against=None).name
    for counted, name, target in (
        (True, stem, case.target),
        (False, f"{stem}, atomics", case.atomics_target),
    ):
        series = {
            one.label: timings[one.label].seconds
            for one in peers.spellings
            if one.counted is counted
        }
        if series:
            fastest = min(series, key=series.__getitem__)
            rest = {"target": target, "series": series, "left_out": peers.left_out}
            rows.append(Row.race(name, ours, fastest, timings[fastest], **rest))
    return rows


def checked_timings(
    device: Device,
    case: Case,
    arguments: Arguments,
    spellings: list[Spelling],
    library: Peer | None,
    budget: float,
) -> tuple[Timing, dict[str, Timing], Field]:
    """Time our call on the arrays of `library`, and each of the spellings that agrees with it."""
    undone, by_label = repeatable(device, arguments), {one.label: one for one in spellings}
    peers = screen(device, [one._replace(call=undone(one.call)) for one in spellings])
    peers.spellings = [by_label[one.label] for one in peers.spellings]
    ours = our_call(case.op, converted(arguments, library.view) if library else arguments)
    peers.check(device, undone(ours))
    peers.expected = ()

    timings = time_hopeless(device, peers)
    close = {one.label: one.call for one in peers.spellings if one.label not in timings}
    timings |= _time_queued(device, {case.name: ours, **close}, budget)
    return timings.pop(case.name), timings, peers


def _time_queued(device: Device, calls: Mapping[str, Call], budget: float) -> dict[str, Timing]:
    """On a GPU, queue many calls and wait once, as a model does."""
    if device.wait is None:
        return medians(calls, budget, None)
    counts = {}
    for name, call in calls.items():
        seconds = min(time_calls(call, device.wait) for _ in range(2))
        counts[name] = max(1, min(int(_BATCH_SECONDS / seconds), CALLS_PER_BATCH))
    batches = {name: partial(time_calls, call, None, counts[name]) for name, call in calls.items()}
    return {
        name: timing._replace(seconds=timing.seconds / counts[name])
        for name, timing in medians(batches, budget, device.wait).items()
    }
