"""Times whole PyTorch programs with and without `accelerate`, each contender in its own process."""

from __future__ import annotations

import argparse
import contextlib
import math
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from time import perf_counter
from typing import Any

from .. import machine
from ..results import PUBLISHED, ROOT, Results, Row
from ..tables import duration, noise
from ..timing import Timing
from .catalog import PROGRAMS, SMALL_CALLS, Program
from .contenders import OURS, PEERS, PLAIN, Contender, ContenderError, missing
from .table import gain, title

_ROUNDS_FOR_NOISE = 3


class SkippedError(Exception):
    pass


class Race:
    """One program. A contender that fails is left out, and the row fails if it needs that one."""

    def __init__(self, program: Program, contenders: Sequence[Contender], device: str) -> None:
        self.program, self.device = program, device
        self.running = {one.name: one for one in contenders}
        self.left_out: dict[str, str] = {}
        #: PyTorch's version and its number of threads, once the program is set up.
        self.pytorch: tuple[str, int] | None = None

    def run(self, seconds: float, profile: bool = False) -> Row:
        try:
            if reason := self._ask(self.program, together=True).get(PLAIN):
                self.running.clear()
                raise SkippedError(reason)
            self._require_both()
            return self._measure(seconds, profile)
        except ContenderError as error:
            return Row.failure(self.program.name, error, device=self.device)
        except KeyboardInterrupt:
            self.running.clear()  # one of them is in the middle of a request
            raise
        finally:
            self._ask("end", together=True)

    def _measure(self, seconds: float, profile: bool) -> Row:
        self.pytorch = self._ask("set_up", together=True).get(PLAIN)
        self._require_both()
        # On a CPU, two teams of spinning threads at once take far longer than one after the other.
        checksums = self._ask("first_step", together=self.device == "cuda")
        self._check(checksums, checksums.get(PLAIN, math.nan))
        rounds: list[dict[str, float]] = []
        start = perf_counter()
        while not rounds or (perf_counter() - start) * (1 + 1 / len(rounds)) < seconds:
            first = next(iter(self.running))
            self.running[first] = self.running.pop(first)  # each takes every place in the order
            turns = self._ask("turn")
            self._check({name: found for name, (_, found) in turns.items()}, checksums[PLAIN])
            rounds.append({name: time for name, (time, _) in turns.items()})
        peaks = self._ask("peak_bytes")
        self._require_both()
        if profile:
            self.running[OURS].send("profile")
            self._receive(OURS, {})
        calls = SMALL_CALLS if self.program.is_one_call else 1
        timings = {
            name: Timing.of([one[name] / calls for one in rounds])
            for name in checksums
            if name in peaks
        }
        row = Row.race(self.program.name, timings[OURS], PLAIN, timings[PLAIN], device=self.device)
        row.series = {name: timing.seconds for name, timing in timings.items()}
        row.peak_bytes, row.left_out, row.rounds = peaks, self.left_out, len(rounds)
        if len(rounds) < _ROUNDS_FOR_NOISE:
            row.noise = None
        return row

    def _ask(self, request: object, *, together: bool = False) -> dict[str, Any]:
        answers: dict[str, Any] = {}
        names = list(self.running)
        for group in [names] if together else [[name] for name in names]:
            for name in group:
                self.running[name].send(request)
            for name in group:
                self._receive(name, answers)
        return answers

    def _receive(self, name: str, answers: dict[str, Any]) -> None:
        try:
            answers[name] = self.running[name].receive()
        except ContenderError as error:
            self._leave_out(name, str(error))

    def _check(self, checksums: dict[str, float], expected: float) -> None:
        self._require_both()
        for name, found in checksums.items():
            if not math.isclose(found, expected, rel_tol=1e-3):
                self._leave_out(name, f"{name}: the checksum is {found}, not {expected}")
        self._require_both()

    def _leave_out(self, name: str, reason: str) -> None:
        self.running.pop(name).close()
        self.left_out[name] = reason

    def _require_both(self) -> None:
        if reason := self.left_out.get(PLAIN) or self.left_out.get(OURS):
            raise ContenderError(reason)


def main(argv: Sequence[str] | None = None) -> int:
    """Return 1 if a program raised or gave another checksum."""
    args = _parse(argv)
    contenders, has_failed, results = [], False, None
    with contextlib.ExitStack() as stack:
        for name in dict.fromkeys([PLAIN, OURS, *args.others]):
            if reason := missing(name):
                print(f"skipped {name}: {reason}", flush=True)
            else:
                contender = Contender(name, args.device, args.limit)
                contenders.append(stack.enter_context(contextlib.closing(contender)))
        for program in args.programs:
            race, start = Race(program, contenders, args.device), perf_counter()
            try:
                row = race.run(args.seconds, args.profile)
            except SkippedError as reason:
                print(f"skipped {program.name}: {reason}", flush=True)
                continue
            if results is None and race.pytorch:
                results, path = _open_results(args.out, *race.pytorch)
                print(f"{title(results, args.device)}; writing to {path}")
            print(f"{row.name:28}{_summary(program, row)}  [{perf_counter() - start:.1f} s]")
            print(*(f"  left out {why}\n" for why in row.left_out.values()), end="", flush=True)
            has_failed |= row.error is not None
            if results is not None:
                results.put(row)
                results.save(path)
    return int(has_failed)


def _open_results(folder: Path, version: str, threads: int) -> tuple[Results, Path]:
    described = machine.describe() | {"threads": threads, "torch_huge_pages": False}
    path = folder / machine.file_name(described, f"PyTorch {version.partition('+')[0]}")
    results = Results.load(path) if path.exists() else Results(described)
    results.versions = {"PyTorch": version}
    return results, path


def _summary(program: Program, row: Row) -> str:
    if row.error:
        return f"FAILED {row.error}"
    each = ", ".join(
        f"{name} {duration(time)} {row.peak_bytes[name] / 2**20:.0f} MiB"
        for name, time in row.series.items()
    )
    return f"{gain(program, row)}  {noise(row)} in {row.rounds} rounds  {each}"


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.programs",
        description=__doc__,
        epilog=f"The programs: {', '.join(program.name for program in PROGRAMS)}.",
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="a program, or a pattern such as 'pyg_*'")
    add("--device", choices=("cpu", "cuda"), default="cpu")
    add(
        "--with",
        dest="others",
        action="append",
        default=[],
        choices=[*PEERS, "tuned"],
        help="one more contender; may be repeated. `tuned` is accelerate after phi.tune",
    )
    add("--seconds", type=float, default=4, help="for all the turns of one program; by default 4")
    add("--limit", type=float, default=300, help="seconds after which a silent contender fails")
    add("--profile", action="store_true", help="print where the time goes under accelerate")
    add(
        "--out",
        type=Path,
        metavar="FOLDER",
        default=ROOT / "build" / "benchmarks" / "programs",
        help=f"for the JSON; the docs show those in {(PUBLISHED / 'programs').relative_to(ROOT)}",
    )
    args = parser.parse_args(argv)
    offered = [one for one in PROGRAMS if args.device == "cuda" or not one.needs_gpu]
    args.programs = []
    for pattern in args.names or ["*"]:
        if not (found := [one for one in offered if fnmatchcase(one.name, pattern)]):
            parser.error(f"no program on {args.device} matches {pattern!r}; --help lists them")
        args.programs += [one for one in found if one not in args.programs]
    return args
