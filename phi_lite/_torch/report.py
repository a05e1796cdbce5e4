"""Formats the report of `accelerate`, from the counters of one process or of many."""

from __future__ import annotations

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from .tally import CALLS, LAYERS, POOL, TAKEN, TIMES, Totals

#: The labels of a TIMES row, in the order of `Times` in bridge/timing.hpp. For each outcome: the
#: nanoseconds on a CPU, and on a GPU the calls, and the weighted time and number of those sampled.
TIME_LABELS = [
    f"{outcome} {measure}"
    for outcome in ("declined", "taken")
    for measure in ("cpu", "gpu calls", "sampled time", "sampled calls")
]
#: The labels of the POOL row: the bytes that it gave out, and those that it got from the system.
POOL_LABELS = ["served", "fresh"]
#: The key of the counter of the times that `accelerate` could not start.
FAILED_STARTS = "starts", "", "failed"
CHECKS_ARE_TIMED = "The times include those of verifying or tuning the calls."
_WIDTH = 80
#: The share of a run below which even a kernel that took no time would be hard to notice.
_LITTLE = 0.05


def calls_of(totals: Totals, kind: str) -> defaultdict[str, Counter[str]]:
    """Return the calls of each op or layer, by the reason for declining them."""
    found = defaultdict[str, Counter[str]](Counter)
    for (its_kind, subject, reason), calls in sorted(totals.items()):
        if its_kind == kind:
            found[subject][reason] = calls
    return found


def report(
    totals: Totals, seconds: float, processes: int | None = None, notes: Sequence[str] = ()
) -> str:
    """Describe a run that lasted `seconds`, by default in this process alone.

    `notes` are sentences for the end of the report.
    """
    ops, layers = calls_of(totals, CALLS), calls_of(totals, LAYERS)
    if totals[FAILED_STARTS]:
        if not (ops or layers):
            return "phi-lite: accelerate could not start, so nothing was accelerated."
        notes = [*notes, f"Times that accelerate could not start: {totals[FAILED_STARTS]}."]
    times = {op: [_Time(totals, op, outcome) for outcome in ("taken", "declined")] for op in ops}
    op_rows = {op: (ops[op], times[op]) for op in sorted(ops, key=lambda op: -_sum(times[op]))}
    layer_rows = {name: (calls, list[_Time]()) for name, calls in layers.items()}
    sentences = [*_verdict(ops, layers, list(times.values()), seconds, processes or 1), *notes]
    where = {None: " in this process", 0: "", 1: ""}.get(processes, f" in {processes} processes")
    parts = [
        f"phi-lite accelerate: a run of {_duration(seconds)}{where}",
        "\n".join(_table(["op", "taken", "time", "declined", "time"], op_rows)),
        "\n".join(_table(["graph layer", "fused", "declined"], layer_rows)),
        "\n".join(textwrap.fill(one, _WIDTH) for one in [_memory(totals), *sentences]),
    ]
    return "\n\n".join(filter(None, parts))


class _Time:
    """The time in one op's calls that were taken, or in those that were declined."""

    def __init__(self, totals: Totals, op: str, outcome: str) -> None:
        on_cpu, gpu_calls, sampled_time, sampled_calls = (
            totals[TIMES, op, label] for label in TIME_LABELS if label.startswith(outcome)
        )
        self.is_sampled = gpu_calls > 0
        self.is_known = sampled_calls > 0 if self.is_sampled else on_cpu > 0
        self.seconds = (on_cpu + gpu_calls * sampled_time / max(sampled_calls, 1)) / 1e9

    def __str__(self) -> str:
        return "~" * self.is_sampled + _duration(self.seconds) if self.is_known else "-"


def _sum(times: Sequence[_Time]) -> float:
    return sum(one.seconds for one in times)


def _table(
    titles: Sequence[str], rows: dict[str, tuple[Counter[str], list[_Time]]]
) -> Iterator[str]:
    def line(name: str, *cells: object) -> str:
        numbers = "".join(f" {cell!s:>10}" for cell in cells)
        room = min(_WIDTH - len(numbers), 36)
        return f"{name if len(name) <= room else name[: room - 3] + '...':<{room}}{numbers}"

    if rows:
        yield line(*titles)
    for name, (calls, times) in rows.items():
        taken, declined = calls[TAKEN], calls.total() - calls[TAKEN]
        yield line(name, taken, *times[:1], declined, *times[1:])
        for reason, number in calls.most_common():
            if reason != TAKEN:
                yield textwrap.fill(
                    f"{reason} ({number})", _WIDTH, initial_indent="  ", subsequent_indent="    "
                )


def _memory(totals: Totals) -> str:
    served, fresh = (totals[POOL, "", label] for label in POOL_LABELS)
    if not served:
        return "No memory came from the pool."
    return (
        f"The pool gave out {_size(served)}, of which {_size(max(served - fresh, 0))} was reused."
    )


def _verdict(
    ops: dict[str, Counter[str]],
    layers: dict[str, Counter[str]],
    times: list[list[_Time]],
    seconds: float,
    processes: int,
) -> Iterator[str]:
    has_taken, has_fused = (any(one[TAKEN] for one in kind.values()) for kind in (ops, layers))
    taken, declined = (_sum([pair[side] for pair in times]) for side in (0, 1))
    sampled = [one for pair in times for one in pair if one.is_sampled]
    is_complete = all(one.is_known for one in sampled)
    if not ops:
        yield "accelerate has seen no call of an op that it covers."
    elif not has_taken:
        yield "No call of these ops was taken."
    elif is_complete:
        share = "over all processes" if processes > 1 else f"{taken / seconds:.1%} of the run"
        yield f"The calls that were taken ran for {_duration(taken)}, {share}."
    if has_fused:
        yield "The time in fused layers is not measured."
    elif ops and is_complete and taken + declined < _LITTLE * seconds:
        yield f"Little time was in these ops: under {_LITTLE:.0%} of the run."
    if not is_complete:
        yield "Some calls on a GPU were not timed, since they were captured or had not ended."
    if any(one.is_known for one in sampled):
        yield "~ marks time on a GPU, which is estimated from a sample of the calls."
    if has_taken or has_fused:
        yield "To learn the time saved, compare with a run without accelerate."


def _duration(seconds: float) -> str:
    if seconds >= 99.95:
        return f"{seconds:.0f} s"
    if seconds >= 0.9995:
        return f"{seconds:.3g} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-5 else "<0.01 ms"


def _size(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:,.1f} MiB"
