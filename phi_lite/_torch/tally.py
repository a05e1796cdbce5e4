"""The counters behind the report of `accelerate`.

Under `--report` they are kept in mapped files, so they are complete however a process ends: workers
leave by `os._exit` or are terminated, and run no exit handler. A file holds rows, and a row is the
length of a header, the header in JSON, and a 64-bit counter for each label.
"""

from __future__ import annotations

import json
import mmap
import os
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from phi_lite_registry.model.errors import log_warning

#: The kinds of rows. CALLS and LAYERS are labelled by the reason for declining, or by TAKEN.
CALLS, TIMES, LAYERS, POOL = "calls", "times", "layers", "pool"
TAKEN = ""
#: By kind, subject (such as an op) and label.
Totals = Counter[tuple[str, str, str]]
#: Small, since each forked worker has a file. It holds the rows of about 35 gates.
_FILE_SIZE = 32 << 10


class Row:
    """Some counters of one subject. `on_move` is given their memory, now and whenever it moves."""

    def __init__(
        self,
        kind: str,
        subject: str,
        labels: Sequence[str],
        on_move: Callable[[memoryview], object] = lambda values: None,
    ) -> None:
        self.kind, self.subject, self.labels, self._on_move = kind, subject, labels, on_move
        with _lock:
            self._place()
            _rows.append(self)

    def _place(self) -> None:
        global _room
        header = json.dumps([self.kind, self.subject, self.labels]).encode()
        header += b" " * (-len(header) % 8)
        start = 8 + len(header)
        end = start + 8 * len(self.labels)
        if end > len(_room):
            _room = _new_memory(max(end, _FILE_SIZE))
        record, _room = _room[:end], _room[end:]
        record[8:start] = header
        record.cast("q")[0] = len(header)  # last, so that a reader never meets half a header
        self.values = record[start:].cast("q")
        self._on_move(self.values)


class Process(NamedTuple):
    totals: Totals
    is_running: bool


_lock = threading.RLock()
_rows: list[Row] = []
_single_rows: dict[tuple[str, str, str], Row] = {}
_room = memoryview(b"")
_folder: str | None = None
#: What was counted before the rows last moved, such as by the parent of a forked process.
_earlier = Totals()


def count(kind: str, subject: str, label: str) -> None:
    key = kind, subject, label
    if key not in _single_rows:
        _single_rows[key] = Row(kind, subject, [label])
    _single_rows[key].values[0] += 1


def totals() -> Totals:
    """Return what this process has counted, including what it inherited by `fork`."""
    found = _earlier.copy()
    for row in [*_rows]:
        for label, value in zip(row.labels, row.values, strict=True):
            if value:
                found[row.kind, row.subject, label] += value
    return found


def share_in(folder: str) -> None:
    """Count in new files of `folder` from now on. Each forked process gets files of its own."""
    global _folder, _earlier, _room
    with _lock:
        _folder, _earlier = folder, totals()
        _room = _new_memory(_FILE_SIZE)
        for row in _rows:
            row._place()


def read(folder: str) -> dict[int, Process]:
    """Return what each process has counted in `folder`, by its id."""
    found: dict[int, Process] = {}
    for path in Path(folder).glob("*.counts"):
        with path.open("r+b") as file:
            try:
                os.lockf(file.fileno(), os.F_TEST, 0)
                is_running = False
            except OSError:
                is_running = True
            data = memoryview(file.read())
        process = int(path.name.partition("-")[0])
        counted = found.setdefault(process, Process(Totals(), is_running)).totals
        while len(data) >= 8 and (size := data[:8].cast("q")[0]):
            kind, subject, labels = json.loads(bytes(data[8 : 8 + size]))
            end = 8 + size + 8 * len(labels)
            for label, value in zip(labels, data[8 + size : end].cast("q"), strict=True):
                if value:
                    counted[kind, subject, label] += value
            data = data[end:]
    return found


def _new_memory(size: int) -> memoryview:
    global _folder
    if _folder is not None:
        try:
            file, _ = tempfile.mkstemp(".counts", f"{os.getpid()}-", _folder)
            os.lockf(file, os.F_LOCK, 0)  # for as long as the process runs
            os.pwrite(file, bytes(size), 0)  # on a full disk, a sparse file would end in SIGBUS
            return memoryview(mmap.mmap(file, size))
        except FileNotFoundError:  # the command has ended, and the reporter removed the folder
            pass
        except (OSError, ValueError) as error:
            log_warning(f"the report leaves out process {os.getpid()}: {error}")
        _folder = None
    return memoryview(bytearray(size))


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    if _folder is not None:
        share_in(_folder)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
