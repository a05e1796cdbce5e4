"""Records what calls do: dispatches, launches, copies, waits and memory."""

from __future__ import annotations

import collections
import os
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING

from .kernel import Kernel
from .place import Place

if TYPE_CHECKING:
    from .trace_report import Summary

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


class Entry:
    """An event, with what only the reports need. Traces that are open together share it."""

    __slots__ = ("depth", "event", "thread", "timing")

    def __init__(self, event: Event, depth: int, timing: Timing | None) -> None:
        self.event, self.timing = event, timing
        #: How many calls enclose it.
        self.depth = depth
        self.thread = threading.get_ident(), threading.current_thread().name


class Trace:
    """The events of one `with trace()` block. It prints as a table."""

    def __init__(self, _most_events: int | None = None) -> None:
        # No lock: an array's destructor may record an event at any point.
        self._entries: collections.deque[Entry] = collections.deque(maxlen=_most_events)
        self._recorded = 0

    @property
    def events(self) -> list[Event]:
        """In the order in which the host issued them. May wait for a device's times."""
        return [entry.event for entry in self._timed_entries()]

    def summary(self) -> Summary:
        """A dict from each op to its totals, with `None` for what happened outside any call.

        Totals have `calls`, `fallbacks`, `launches`, `waits`, `bytes_moved` and `host_ns`.
        """
        from .trace_report import summarise

        return summarise(entry.event for entry in list(self._entries))

    def export_chrome(self, path: str | os.PathLike[str]) -> None:
        """Write Chrome trace JSON, for Perfetto: a lane for each host thread and each device."""
        from .trace_chrome import write

        write(os.fspath(path), self._timed_entries(), self._dropped())

    def __str__(self) -> str:
        from .trace_report import format_events

        return format_events(self._timed_entries())

    def __repr__(self) -> str:
        return f"<phi_lite.Trace of {len(self._entries)} events>"

    def _timed_entries(self) -> list[Entry]:
        entries = list(self._entries)
        failure = None
        for entry in entries:
            if (timing := entry.timing) is not None:
                try:
                    entry.event.start_ns, entry.event.duration_ns = timing()
                except Exception as error:  # the trace of a broken device is the most wanted
                    failure = f"{entry.event.place} gave no times for some events: {error}"
                entry.timing = None
        if failure is not None:
            warnings.warn(failure, RuntimeWarning, stacklevel=3)
        return entries

    def _dropped(self) -> int:
        return max(0, self._recorded - len(self._entries))

    def _clear(self) -> None:
        self._entries.clear()
        self._recorded = 0


def _process_traces() -> tuple[Trace, ...]:
    if not os.environ.get("PHI_LITE_TRACE"):
        return ()
    from . import trace_process

    whole = Trace(trace_process.MOST_EVENTS)
    return (whole,) if trace_process.start(whole) else ()


# A variable's default reaches every thread and task, the native fast path's too.
_EVERYWHERE = _process_traces()
open_traces: ContextVar[tuple[Trace, ...]] = ContextVar("phi_lite_traces", default=_EVERYWHERE)
_current_call: ContextVar[Event | None] = ContextVar("phi_lite_call", default=None)
_depth: ContextVar[int] = ContextVar("phi_lite_depth", default=0)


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
    entry = Entry(event, _depth.get(), timing)
    for opened in open_traces.get():
        opened._entries.append(entry)
        opened._recorded += 1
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
        call_token, depth_token = _current_call.set(event), _depth.set(_depth.get() + 1)
        try:
            yield
        finally:
            _depth.reset(depth_token)
            _current_call.reset(call_token)


def note_kernel(kernel: Kernel) -> None:
    """Name the kernel of the call under way, once it is known."""
    if (call := _current_call.get()) is not None and is_on():
        call.kernel = kernel
