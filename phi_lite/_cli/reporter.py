"""The process that prints the report of `accelerate --report` once the command has ended.

The command replaces the launcher, so that its signals and its exit status need no forwarding. The
reporter is therefore neither its parent nor its child, and learns of its end from a POSIX lock:
that survives `exec`, is not inherited by `fork`, and is released however the command ends. A
command that closes all its descriptors releases it early, so the reporter also asks /proc.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import phi_lite as phi
from phi_lite_startup import LOCK_NAME, REPORT_VARIABLE

from .._torch import tally
from .._torch.report import report

#: Shell scripts reuse the descriptors below this, which would release the lock.
_FIRST_SPARE_DESCRIPTOR = 100


def start(notes: Sequence[str]) -> str:
    """Start the reporter, and return the private folder in which processes are to count."""
    folder, lowest = None, min(_FIRST_SPARE_DESCRIPTOR, os.sysconf("SC_OPEN_MAX") // 2)
    try:
        folder = tempfile.mkdtemp(prefix="phi-lite-report-")
        with open(os.path.join(folder, LOCK_NAME), "wb") as file:
            lock = fcntl.fcntl(file, fcntl.F_DUPFD, lowest)
        os.lockf(lock, os.F_LOCK, 0)
    except OSError as error:
        if folder:
            shutil.rmtree(folder)
        raise phi.InvalidArgumentError(
            f"--report needs a temporary folder in which files can be locked: {error}. "
            "Name one in TMPDIR."
        ) from None
    command = os.getpid()
    if child := os.fork():
        with contextlib.suppress(ChildProcessError):  # raised if our parent ignores SIGCHLD
            os.waitpid(child, 0)
        os.environ[REPORT_VARIABLE] = f"{command}:{folder}"
        return folder
    try:
        _detach(lock)
        if not os.fork():
            _report_at_end(folder, lock, command, notes)
    except Exception as error:
        print(f"phi-lite: there is no report: {error}", file=sys.stderr, flush=True)
    finally:
        os._exit(0)


def _detach(lock: int) -> None:
    """Ignore the signals that end the command, and close all of its files but stderr."""
    os.setsid()
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.SIG_IGN)
    # One by one, since a container may allow a billion, and `closerange` may try them all.
    for descriptor in {*map(int, os.listdir("/dev/fd"))} - {2, lock}:
        os.closerange(descriptor, descriptor + 1)  # which, unlike `close`, allows a closed one


def _report_at_end(folder: str, lock: int, command: int, notes: Sequence[str]) -> None:
    try:
        started = time.perf_counter()
        os.lockf(lock, os.F_LOCK, 0)
        # Python writes a byte to the lock file when it exits, and then waits for the report.
        while not os.fstat(lock).st_size and _is_running(command):
            time.sleep(0.02)
        seconds = time.perf_counter() - started
        if os.path.exists(folder):  # or else the command could not be started
            print(_text(tally.read(folder), seconds, command, notes), file=sys.stderr, flush=True)
    finally:
        for _ in range(2):  # a process that is still running may add a file meanwhile
            shutil.rmtree(folder, ignore_errors=True)


def _is_running(process: int) -> bool:
    """A zombie has ended: its parent may not reap it until we close stderr."""
    try:
        state = Path(f"/proc/{process}/stat").read_bytes().rpartition(b") ")[2][:1]
    except OSError:
        return False
    return state not in (b"Z", b"X")


def _text(
    processes: dict[int, tally.Process], seconds: float, command: int, notes: Sequence[str]
) -> str:
    if not processes:
        return "phi-lite: no process imported PyTorch with accelerate on."
    active = {pid: one for pid, one in processes.items() if one.totals}
    if left := sum(one.is_running for pid, one in active.items() if pid != command):
        notes = [*notes, f"Processes that are still running, and counted only so far: {left}."]
    totals = sum((one.totals for one in active.values()), tally.Totals())
    return report(totals, seconds, len(active), notes)
