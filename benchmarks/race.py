"""One case: check every contender's result, then time them side by side."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter
from typing import Any

import phi_lite as phi

from .cases import Case
from .devices import Device
from .floor import bytes_moved
from .inputs import Arguments
from .peers import Spelling
from .results import TORCH_INPUT, Row, one_line
from .timing import Call, Timing, medians, time_calls

#: A spelling this many times slower than the fastest peer keeps its first timings.
_HOPELESS_AFTER_ONE, _HOPELESS_AFTER_TWO = 4.0, 1.7
#: A first call that is shorter than this may be mostly set-up.
_COLD_SECONDS = 0.03


class WrongResultError(Exception):
    pass


class NoPeerError(Exception):
    pass


@dataclass
class Field:
    """The peers' spellings that work on a case, and what they agree on."""

    expected: tuple[Any, ...] = ()
    judge: str = ""
    spellings: list[Spelling] = field(default_factory=list)
    first_seconds: dict[str, float] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)

    def check(self, device: Device, call: Call) -> None:
        if not device.same(call(), self.expected):
            raise WrongResultError(f"the result differs from that of {self.judge}")

    def admit(self, label: str, call: Call) -> Any:
        """Add a spelling whose result the caller checks, and return that result."""
        start = perf_counter()
        result = call()
        self.first_seconds[label] = perf_counter() - start
        self.spellings.append(Spelling(label, call))
        return result

    def row(self, name: str, timings: dict[str, Timing], **rest: Any) -> Row:
        """Return the row of `timings[name]` against the fastest spelling that counts."""
        series = {one.label: timings[one.label].seconds for one in self.spellings if one.counted}
        fastest = min(series, key=series.__getitem__)
        rest |= {"series": series, "left_out": self.left_out}
        return Row.race(name, timings[name], fastest, timings[fastest], **rest)


def our_call(op: str, arguments: Arguments) -> Call:
    function, (inputs, attrs) = getattr(phi, op), arguments
    return (lambda: function(*inputs, **attrs)) if attrs else (lambda: function(*inputs))


def all_spellings(device: Device, case: Case, arguments: Arguments) -> list[Spelling]:
    """Those of the library that the target names come first, so that it is the judge."""
    peers = sorted(device.peers, key=lambda peer: peer.name != case.against)
    return [one for peer in peers for one in peer.spellings(case.op, *arguments)]


def repeatable(device: Device, arguments: Arguments) -> Callable[[Call], Call]:
    """Return a wrapper for calls that are checked: it undoes what a call writes to `out`."""
    out = arguments[1].get("out")
    if out is None:
        return lambda call: call
    original = out.copy()

    def undone(call: Call) -> object:
        call()
        written = out.copy()
        device.xp.copyto(out, original)
        return written

    return lambda call: partial(undone, call)


def assemble(
    device: Device, case: Case, arguments: Arguments, *, judge_only: bool = False
) -> Field:
    undone = repeatable(device, arguments)
    spellings = [
        one._replace(call=undone(one.call)) for one in all_spellings(device, case, arguments)
    ]
    return screen(device, spellings, against=case.against, judge_only=judge_only)


def checked_call(device: Device, case: Case, arguments: Arguments) -> Call:
    """Return our call, once its result has matched that of the first peer."""
    call, judge = our_call(case.op, arguments), assemble(device, case, arguments, judge_only=True)
    judge.check(device, repeatable(device, arguments)(call))
    return call


def screen(
    device: Device,
    spellings: list[Spelling],
    *,
    against: str | None = None,
    judge_only: bool = False,
) -> Field:
    """Run each spelling once. The first that counts gives the expected result."""
    found = Field()
    for spelling in spellings:
        label = spelling.label
        try:
            start = perf_counter()
            result = spelling.call()
            found.first_seconds[label] = perf_counter() - start
            if spelling.counted and not found.judge:
                found.expected, found.judge = device.outputs(result), label
            elif spelling.counted and not device.same(result, found.expected):
                raise WrongResultError(f"the result differs from that of {found.judge}")
            del result
        except Exception as error:
            found.left_out[label] = one_line(error)
            continue
        counted = spelling.counted and label.startswith(against or "")
        found.spellings.append(spelling._replace(counted=counted))
        if judge_only and found.judge:
            break
    if not any(spelling.counted for spelling in found.spellings):
        raise NoPeerError(f"no installed peer runs this case: {found.left_out}")
    return found


def race(device: Device, case: Case, budget: float) -> list[Row]:
    """The row of a case, and its row with torch tensors as input if it has one."""
    inputs, attrs = arguments = device.inputs.arguments(case)
    peers = assemble(device, case, arguments)
    entries = {case.name: (our_call(case.op, arguments), case.target)}
    if case.torch_target is not None and (torch := device.peer("PyTorch")):
        tensors = tuple(map(torch.view, inputs))
        entries[case.name + TORCH_INPUT] = our_call(case.op, (tensors, attrs)), case.torch_target

    ours, failures = {}, []
    for name, (call, _) in entries.items():
        try:
            peers.check(device, call)
            ours[name] = call
        except Exception as error:
            failures.append(Row.failure(name, error, group=case.group))
    if not ours:
        return failures
    floor = bytes_moved(case, inputs, peers.expected, device.line) / device.bandwidth
    peers.expected = ()  # may be gigabytes

    timings = time_all(device, ours, peers, budget)
    uncounted = {
        one.label: timings[one.label].seconds for one in peers.spellings if not one.counted
    }
    rest = {"group": case.group, "floor_seconds": floor, "uncounted": uncounted}
    rows = [peers.row(name, timings, target=entries[name][1], **rest) for name in ours]
    return rows + failures


def time_all(
    device: Device, ours: dict[str, Call], peers: Field, budget: float
) -> dict[str, Timing]:
    timings = time_hopeless(device, peers)
    close = {one.label: one.call for one in peers.spellings if one.label not in timings}
    return timings | medians(ours | close, budget, device.wait)


def time_hopeless(device: Device, peers: Field) -> dict[str, Timing]:
    """Timings of the spellings that are too slow to be worth the rounds."""
    seconds = {one.label: peers.first_seconds[one.label] for one in peers.spellings}
    counted = [one.label for one in peers.spellings if one.counted]
    bar = max(_HOPELESS_AFTER_ONE * min(map(seconds.__getitem__, counted)), _COLD_SECONDS)
    for label, call, _ in peers.spellings:
        if device.wait:  # the first call compiled and did not wait, so it says nothing
            seconds[label] = min(time_calls(call, device.wait) for _ in range(2))
        elif seconds[label] < bar:
            seconds[label] = min(seconds[label], time_calls(call))
    bar = max(_HOPELESS_AFTER_TWO * min(map(seconds.__getitem__, counted)), _COLD_SECONDS / 3)
    return {label: Timing.of([time]) for label, time in seconds.items() if time > bar}
