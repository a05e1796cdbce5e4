"""Records what calls do: dispatches, launches, copies, waits and memory."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from .kernel import Kernel
from .place import Place

Timing = Callable[[], tuple[int, int]]


@dataclass
class Event:
    """One step of a trace. Times are on the clock of `time.perf_counter_ns`."""

    kind: str
    name: str
    #: The op and the kernel during whose call it happened, if any.
    op: str | None
    kernel: Kernel | None
    place: Place
    nbytes: int
    start_ns: int
    duration_ns: int
    #: Whether the times come from a model and not from a clock.
    modelled: bool


class Trace:
    """The events of one `with trace()` block."""

    def __init__(self) -> None:
        self._events: list[Event] = []
        self._untimed: list[tuple[Event, Timing]] = []

    @property
    def events(self) -> list[Event]:
        """In the order in which the host issued them. May wait for a device's times."""
        while self._untimed:
            event, timing = self._untimed.pop()
            event.start_ns, event.duration_ns = timing()
        return list(self._events)


open_traces: ContextVar[tuple[Trace, ...]] = ContextVar("phi_lite_traces", default=())
_current_call: ContextVar[Event | None] = ContextVar("phi_lite_call", default=None)


@contextmanager
def trace() -> Iterator[Trace]:
    """Record the events of this thread or task inside the block."""
    opened = Trace()
    token = open_traces.set((*open_traces.get(), opened))
    try:
        yield opened
    finally:
        open_traces.reset(token)


@contextmanager
def paused() -> Iterator[None]:
    token = open_traces.set(())
    try:
        yield
    finally:
        open_traces.reset(token)


def is_on() -> bool:
    return bool(open_traces.get())


def record(
    kind: str,
    name: str,
    place: Place,
    nbytes: int = 0,
    start_ns: int | None = None,
    duration_ns: int = 0,
    modelled: bool = False,
    timing: Timing | None = None,
) -> Event:
    call = _current_call.get()
    op, kernel = (call.op, call.kernel) if call else (None, None)
    start_ns = time.perf_counter_ns() if start_ns is None else start_ns
    event = Event(kind, name, op, kernel, place, nbytes, start_ns, duration_ns, modelled)
    for opened in open_traces.get():
        opened._events.append(event)
        if timing is not None:
            opened._untimed.append((event, timing))
    return event


@contextmanager
def span(kind: str, name: str, place: Place, nbytes: int = 0) -> Iterator[Event]:
    """An event that lasts as long as the block does on the host."""
    event = record(kind, name, place, nbytes)
    try:
        yield event
    finally:
        event.duration_ns = time.perf_counter_ns() - event.start_ns


@contextmanager
def dispatching(op: str, place: Place, kernel: Kernel | None) -> Iterator[None]:
    """The `dispatch` event of one call, whose op and kernel the events inside inherit."""
    with span("dispatch", op, place) as event:
        event.op, event.kernel = op, kernel
        token = _current_call.set(event)
        try:
            yield
        finally:
            _current_call.reset(token)


def note_kernel(kernel: Kernel) -> None:
    """Name the kernel of the call under way, once it is known."""
    if (call := _current_call.get()) is not None and is_on():
        call.kernel = kernel
