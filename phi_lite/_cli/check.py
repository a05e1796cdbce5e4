"""`phi-lite check`: the conformance kit as a scoreboard.

The exit status is 0, 1 if anything failed or nothing was checked, or 2 for a mistake in the command
or a backend that cannot run here. `--quick` suits a backend whose calls are slow. `--large` adds
its cases for each kernel's first dtype; allow 13 GB on the host for each byte of that dtype.

The table counts each kernel once for each dtype:

- passed: every case that the kernel took was right.
- failed: a case was not.
- falls back: there is no kernel. A few cases went through the CPU and came back right, which tests
  the backend's copies. It is not a pass.
- unsupported: there is no kernel, and the backend allows no fallback or refuses the dtype.
- unchecked: there is a kernel, but it declined every case or there was nothing to compare it with.

A case that a kernel's `when` or `arg_dtypes` declines is neither a pass nor a failure. Nor is one
whose rank, past 6, the device's arrays cannot have. Lines under the table say what was left out.

JSON keys:

- `place`, `seed`: what was checked.
- `ok`: whether something was checked and nothing failed.
- `views`: which of `"slice"`, `"transpose"` and `"broadcast"` the device's arrays can do.
- `summary`: the number of results with each status.
- `results`: for each kernel and dtype, `op`, `dtype`, `kernel`, `status`, `note`, `worst_error`,
  `cases` (the counts `passed`, `failed`, `declined` and `skipped`) and `rules` (the cases that
  `infer` and `gradient` passed). A `kernel` has `variant`, `priority` and `source`, or is null.
- `failures`: for each kernel and kind of case, `op`, `kernel`, `dtypes`, `kind`, `problem` and
  `code`.
"""

from __future__ import annotations

import argparse
import faulthandler
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from . import output

if TYPE_CHECKING:
    from phi_lite.testing._report import Report, Result
    from phi_lite.testing._runner import Unit

HELP = "check a backend's kernels against the reference"

_STYLES = {"passed": "green", "failed": "bold red", "falls back": "yellow"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("backend", metavar="BACKEND", help="a backend, or a place such as xpu:1")
    parser.add_argument("--op", action="append", help="check only this op; may be repeated")
    parser.add_argument("--dtype", action="append", help="check only this dtype; may be repeated")
    parser.add_argument("--seed", type=int, default=0, help="picks the random data (default: 0)")
    parser.add_argument("--quick", action="store_true", help="share the cases out among the dtypes")
    parser.add_argument(
        "--large", action="store_true", help="add cases past 2**31 elements; needs gigabytes"
    )


def main(args: argparse.Namespace) -> int:
    from phi_lite.testing._runner import Settings, check_units, units_of

    if sys.stderr is sys.__stderr__:
        faulthandler.enable()  # a kernel that crashes the process then shows where
    units = _with_progress(units_of(args.backend, args.op, args.dtype))
    report = check_units(args.backend, units, Settings(args.seed, args.quick, args.large))
    if args.json:
        output.print_json(report.to_json())
    else:
        _print_report(report)
    return 0 if report.ok else 1


def _with_progress(units: Sequence[Unit]) -> Iterator[Unit]:
    """Yield the units under a progress bar, or in a log with a line for each op."""
    if sys.stderr.isatty():
        yield from output.progress(units, lambda unit: f"{unit.op} {unit.dtype}")
        return
    announced = None
    for done, unit in enumerate(units):
        if unit.kernel is not None and unit.op != announced:
            announced = unit.op
            output.say(f"[{100 * done // len(units):2}%] checking {unit.op}", stderr=True)
        yield unit


def _print_report(report: Report) -> None:
    from phi_lite.testing._report import STATUSES

    if not report.ok:
        for line in str(report).split("\n"):
            if line.startswith("    "):  # code, which must run when it is pasted
                print(line)
            else:
                output.say(line, hang=2)
    statuses = Counter(result.status for result in report.results)
    columns = [status for status in STATUSES if status in _STYLES or statuses[status]]
    by_op: dict[str, list[Result]] = {}
    for result in report.results:
        by_op.setdefault(result.trial.op, []).append(result)
    output.print_table(
        ([op, *_cells(results, columns)] for op, results in by_op.items()),
        headers=["op", *columns, "cases"],
        right=range(1, len(columns) + 2),
    )
    totals = ", ".join(f"{statuses[status]} {status}" for status in columns)
    output.say()
    output.say(f"{report.place}: {totals}, counting each kernel once for each dtype.", "bold")
    for note in _notes(report):
        output.say(note)


def _cells(results: Sequence[Result], columns: Sequence[str]) -> Iterator[output.Cell]:
    counts = Counter(result.status for result in results)
    for status in columns:
        yield (str(counts[status]), _STYLES.get(status, "")) if counts[status] else "-"
    ran = [r.counts["passed"] + r.counts["failed"] for r in results if r.trial.kernel is not None]
    yield str(sum(ran) or "-")


def _notes(report: Report) -> Iterator[str]:
    """Yield what was not checked, so that a pass is not taken for more than it is."""
    own = [result for result in report.results if result.trial.kernel is not None]
    if declined := sum(result.counts["declined"] for result in own):
        yield f"{declined} cases were declined by a kernel's `when` or `arg_dtypes`."
    for op, note in dict.fromkeys((result.trial.op, result.note) for result in own if result.note):
        yield f"Not all of {op} was checked: {note}."
    yield from report.notes()
    missing = [view for view in ("slice", "transpose", "broadcast") if view not in report.views]
    if own and missing:
        yield f"Copies stood in for the views that its arrays cannot make: {', '.join(missing)}."
