"""The command line: plan the jobs, run them, and keep each row as soon as it exists."""

from __future__ import annotations

import argparse
import itertools
import os
import platform
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from time import perf_counter

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

import phi_lite as phi

from . import machine, tables
from .devices import Cpu, Cuda, Device, Skip
from .results import PUBLISHED, ROOT, Results, Row
from .suites import APART, SUITES, Job, Planner

_PEERS = ("PyTorch", "Paddle")
_WITHOUT_PADDLE = ("grouping", "calls", "growth", "tenfold", "threads", *APART)


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 1 if a row raised or gave a wrong result. A missed target is only marked."""
    args = _parse(argv)
    if args.threads:
        os.environ["PHI_LITE_NUM_THREADS"] = str(args.threads)
    try:
        phi.count_nonzero([True])  # a bad PHI_LITE_ variable would otherwise fail every row
    except phi.PhiError as error:
        print(error, file=sys.stderr)
        return 2
    started, described = perf_counter(), machine.describe()
    is_partial = args.quick or args.k or args.max_size or args.without
    folder = args.out or (ROOT / "build" / "benchmarks" if is_partial else PUBLISHED)
    path = folder / machine.file_name(described)
    results = Results.load(path) if path.exists() else Results(described)

    skipped: dict[str, None] = {}
    devices = list(_open_devices(args, results, skipped.setdefault))
    planner = Planner(skipped.setdefault, args.quick, args.max_size or 64)
    jobs = [
        job
        for suite, device in itertools.product(args.suites, devices)
        for job in planner.jobs(suite, device)
        if not args.k or any(text in job.label for text in args.k)
    ]
    for reason in skipped:
        print(f"skipped {reason}", flush=True)
    if args.k and not jobs:
        print(f"No row matches {args.k}. --list shows the rows.", file=sys.stderr)
        return 2
    if args.list:
        print("\n".join(job.label for job in jobs))
        return 0

    replaces_all = len(args.suites) == len(SUITES) and not (args.k or args.device)
    results.skipped = list(dict.fromkeys(skipped if replaces_all else [*results.skipped, *skipped]))
    if not args.k:
        measured = {(job.suite, job.device.name) for job in jobs}
        results.discard(lambda row: (row.suite, row.device) in measured)
    rows: list[Row] = []
    try:
        for row in run_jobs(jobs, results, path):
            rows.append(row)
    finally:
        _print_summary(rows, results)
    if rows:
        print(f"{perf_counter() - started:.0f} s; written to {path}")
    return int(any(row.error for row in rows))


def run_jobs(jobs: Sequence[Job], results: Results, path: Path) -> Iterator[Row]:
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn())
    # No refresh thread: it would take the GIL in the middle of a timing.
    with Progress(*columns, console=console, auto_refresh=False, transient=True) as progress:
        task = progress.add_task("compiling", total=len(jobs))
        started = perf_counter()
        for done, job in enumerate(jobs):
            progress.update(task, description=f"{job.label:70.70}", completed=done, refresh=True)
            if not console.is_terminal and done % 10 == 0:
                elapsed = perf_counter() - started
                print(f"[{done}/{len(jobs)}, {elapsed:.0f} s] {job.label}", file=sys.stderr)
            rows = _measure(job)
            for row in rows:
                results.put(row)
            if any(row.floor_seconds for row in rows):
                results.bandwidth[job.device.name] = round(job.device.bandwidth)
            results.save(path)
            yield from rows


def _measure(job: Job) -> list[Row]:
    try:
        job.device.make_room()
        rows = job.measure()
    except Exception as error:
        rows = [Row.failure(job.name, error, group=job.group)]
    for row in rows:
        row.suite, row.device = job.suite, job.device.name
    return rows


def _open_devices(args: argparse.Namespace, results: Results, skip: Skip) -> Iterator[Device]:
    # Paddle takes seconds to import, and has no row in these suites.
    without_paddle = args.quick or set(args.suites) <= {*_WITHOUT_PADDLE}
    left_out = {*args.without, *(["Paddle"] if without_paddle else [])}
    peers = [peer for peer in _PEERS if peer not in left_out]
    if peers and args.device != "cuda" and {"cpu", "kernels", "grouping"} & set(args.suites):
        # These race large NumPy arrays, on our threads, against a peer whose idle threads would
        # spin through our turn. OpenMP reads this when the peer loads it.
        os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    results.versions |= {"phi-lite": phi.__version__, "Python": platform.python_version()}
    for kind, foreign_suites in (Cpu, {"cuda"}), (Cuda, {"cpu", "threads"}):
        if args.device not in (None, kind.name) or set(args.suites) <= foreign_suites:
            continue
        if kind is Cuda and results.machine["gpu"] is None:
            skip("cuda: CuPy is not installed, or finds no GPU")
            continue
        only_numpy = kind is Cpu and set(args.suites) <= {"cuda", "growth"}
        device = kind(results.machine["threads"], [] if only_numpy else peers, skip)
        results.versions |= {peer.name: peer.version for peer in device.peers}
        yield device


def _print_summary(rows: Sequence[Row], results: Results) -> None:
    for (suite, device), section in itertools.groupby(rows, lambda row: (row.suite, row.device)):
        print(f"\n{suite}: {machine.title(results.machine, device)}")
        print(tables.plain(tables.tabulate([tables.cells_of(row) for row in section])))
    for row in rows:
        if row.error:
            print(f"FAILED {row.device} {row.name}: {row.error}")
    if on_gpu := [row for row in rows if (row.suite, row.device) == ("calls", "cuda")]:
        print("\ncalls on cuda, by size; a missed target follows its ratio")
        print(tables.plain(tables.size_grid(on_gpu, _ratio_and_missed_target)))
    marks = ("MISSED", "SLOWER", "FAILED")
    counts = (f"{sum(mark in row.verdict for row in rows)} {mark.lower()}" for mark in marks)
    print(f"\n{len(rows)} rows: {', '.join(counts)}")


def _ratio_and_missed_target(row: Row) -> str:
    text = tables.times(row.ratio) if row.ratio else row.verdict
    return f"{text} < {tables.times(row.target)}" if row.missed and row.target else text


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description="Time phi-lite beside its peers and the memory floor."
    )
    add = parser.add_argument
    add(
        "suites",
        nargs="*",
        metavar="SUITE",
        help=f"{' and '.join(APART)}, or any of {', '.join(SUITES)}; by default all of those",
    )
    add("-k", action="append", metavar="TEXT", help="only rows that contain TEXT; may be repeated")
    add("--list", action="store_true", help="print the rows' names, and measure nothing")
    add("--device", choices=("cpu", "cuda"), help="only this device")
    add("--quick", action="store_true", help="fewer repeats, no Paddle, no 2^26 in the size sweep")
    add("--max-size", type=int, metavar="N", help="shrink larger inputs to 2^N elements")
    add("--threads", type=int, metavar="N", help="for every library; by default the usable CPUs")
    add("--without", action="append", default=[], choices=_PEERS, help="leave a peer out")
    add(
        "--out",
        type=Path,
        metavar="FOLDER",
        help="for the JSON; by default benchmarks/results, or build/benchmarks for a partial run",
    )
    args = parser.parse_args(argv)
    known, apart = (*SUITES, *APART), [suite for suite in APART if suite in args.suites]
    if unknown := [suite for suite in args.suites if suite not in known]:
        parser.error(f"there is no suite {unknown[0]!r}; choose from {', '.join(known)}")
    if apart and set(args.suites) & {*SUITES}:
        parser.error(f"{apart[0]} needs a process of its own; run the other suites apart")
    for option, value, least in ("--max-size", args.max_size, 8), ("--threads", args.threads, 1):
        if value is not None and value < least:
            parser.error(f"{option} must be {least} or more, not {value}")
    args.suites = [suite for suite in known if suite in (args.suites or SUITES)]
    return args
