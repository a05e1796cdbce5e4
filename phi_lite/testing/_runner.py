"""Decides what to check on a backend, and checks it."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from phi_lite_registry.catalog import table
from phi_lite_registry.catalog.namespaces import namespace_of
from phi_lite_registry.dispatch.explanation import kernels
from phi_lite_registry.dispatch.inputs.call import require_op
from phi_lite_registry.dispatch.inputs.placement import find_backend, resolve_place
from phi_lite_registry.model.dtypes import as_dtype, canonical_names, kind_of
from phi_lite_registry.model.errors import InvalidArgumentError
from phi_lite_registry.model.kernel import REFERENCE, Kernel
from phi_lite_registry.model.place import HOST, Place

from .._torch.version import torch_version
from ._case import Case, is_huge
from ._cases import cases_for, has_only_guessed_cases, large_cases_for
from ._definition import judges_of
from ._hazards import hazards
from ._judge import Trial, Verdict, judge
from ._layouts import Device
from ._out import some_with_out
from ._report import Failure, Report, Result

#: A quick check runs one case in so many. Each dtype starts at another, so all still run.
_QUICK_STRIDE = 12
#: Enough to show that arrays survive the trip to the host and back.
_FALLBACK_CASES = 6
#: The slow kinds of case, which show nothing when the reference is compared with itself.
_SIZES = ("block edges", "row lengths", "threads")


_ATEN_FOLDER = str(Path(__file__).parents[1] / "_torch")


class Unit(NamedTuple):
    """One cell of the table. No kernel means that the backend has none for the dtype."""

    op: str
    kernel: Kernel | None
    dtype: str
    #: Whether it is the kernel's first, and so gets the checks that are too slow for each dtype.
    is_first: bool = False
    #: The rules of the op's definition to try here, since once is enough for all its kernels.
    rules: tuple[str, ...] = ()


class Settings(NamedTuple):
    seed: int = 0
    quick: bool = False
    large: bool = False


def check(
    place: str | Place,
    *,
    op: str | Sequence[str] | None = None,
    dtype: Any = None,
    seed: int = 0,
    quick: bool = False,
    large: bool = False,
) -> Report:
    """Check each kernel of the backend at `place`, for each dtype that it claims.

    Args:
        op, dtype: one or several, to check only those.
        seed: picks the random data.
        quick: share the cases out among the dtypes, for a backend whose calls are slow.
        large: add the cases past 2**31 elements; allow 13 GB for each byte of the dtype.

    Returns a report: `.ok` says that something was checked and nothing failed, `str()` shows each
    failure, and `.to_json()` is what `phi-lite check --json` prints.
    """
    return check_units(place, units_of(place, op, dtype), Settings(seed, quick, large))


def check_case(op: str, place: str | Place, case: Case) -> None:
    """Raise `AssertionError` unless the kernels at `place` that take `case` all get it right."""
    device = Device(*resolve_place(place))
    op = require_op(op)
    found = kernels(op, device.backend.name)
    verdicts = [(kernel, judge(Trial(op, kernel, device), case)) for kernel in found]
    if not verdicts or all(verdict.status == "declined" for _, verdict in verdicts):
        verdict = judge(Trial(op, None, device), case)
        problem = f", and by way of the CPU {verdict.problem}" if verdict.problem else ""
        raise AssertionError(f"{op}: no {device.backend.name} kernel takes this case{problem}.")
    for kernel, verdict in verdicts:
        if verdict.status == "failed":
            raise AssertionError(f"{op}: {verdict.problem}.\n  kernel: {kernel}")
    taking = next(kernel for kernel, verdict in verdicts if verdict.status != "declined")
    for rule, judge_rule in judges_of(op).items():
        if (verdict := judge_rule(Trial(op, taking, device), case)).status == "failed":
            raise AssertionError(f"{op}: {rule}: {verdict.problem}.")
    if not any(verdict.status == "passed" for _, verdict in verdicts):
        reason = max(verdict.problem for _, verdict in verdicts)
        raise AssertionError(f"{op}: the case could not be run: {reason}.")


def units_of(place: str | Place, op: str | Sequence[str] | None, dtype: Any) -> list[Unit]:
    """List what there is to check. This needs no device, so tests can be collected anywhere."""
    backend = find_backend(str(place).partition(":")[0]).name
    ops = [op] if isinstance(op, str) else list(op or _ops_to_check(backend))
    dtypes = canonical_names("all" if dtype is None else dtype)
    units = []
    for name in dict.fromkeys(map(require_op, ops)):
        own = [kernel for kernel in kernels(name, backend) if not _is_pytorchs(kernel)]
        for kernel in own:
            claimed = [d for d in kernel.dtypes if d in dtypes]
            units += [Unit(name, kernel, d, d == claimed[0]) for d in claimed]
        missing = {d for k in kernels(name, HOST) for d in k.dtypes if not _is_aten(name)}
        missing -= {d for kernel in own for d in kernel.dtypes}
        units += [Unit(name, None, d) for d in dtypes if d in missing]
    if not units:
        raise InvalidArgumentError(
            f"check: neither {backend} nor the CPU has a kernel of {', '.join(ops)} for "
            f"{'any dtype' if dtype is None else ', '.join(dtypes)}. `phi-lite list` shows them."
        )
    return _with_rules(units)


def _with_rules(units: list[Unit]) -> list[Unit]:
    """Give each op's `infer` to one unit of each dtype, and its `gradient` to one of each kind."""
    chosen: dict[tuple[str, str, str], Unit] = {}
    for unit in sorted(units, key=lambda unit: -as_dtype(unit.dtype).itemsize):
        for rule in judges_of(unit.op) if unit.kernel is not None else ():
            group = unit.dtype if rule == "infer" else kind_of(as_dtype(unit.dtype))
            chosen.setdefault((unit.op, rule, group), unit)
    rules: dict[Unit, tuple[str, ...]] = {}
    for (_, rule, _), unit in chosen.items():
        rules[unit] = *rules.get(unit, ()), rule
    return [unit._replace(rules=rules.get(unit, ())) for unit in units]


def _is_aten(op: str) -> bool:
    namespace = namespace_of(op)
    return namespace is not None and namespace.signature(op) is not None


def _is_pytorchs(kernel: Kernel) -> bool:
    return kernel.variant == REFERENCE and kernel.priority < 0 and _is_aten(kernel.op)


def _ops_to_check(backend: str) -> list[str]:
    """Return every op, less the `aten::` ops that have only built-in kernels on this backend."""
    added = {k.op for k in kernels(None, backend) if not k.source.startswith(_ATEN_FOLDER)}
    return sorted(op for op in table.op_names() if op in added or not namespace_of(op))


def check_units(place: str | Place, units: Iterable[Unit], settings: Settings) -> Report:
    if isinstance(settings.seed, bool) or not isinstance(settings.seed, int) or settings.seed < 0:
        raise InvalidArgumentError(f"check: seed is {settings.seed!r}. Use an integer from 0 up.")
    device = Device(*resolve_place(place))
    second = _second_device(device) if ":" not in str(place) else None
    results = [_check_unit(unit, device, second, settings) for unit in units]
    return Report(str(device.place), settings.seed, device.views, results)


def _second_device(device: Device) -> Device | None:
    count = device.backend.device_count()
    if count < 2:
        return None
    return Device(*resolve_place(f"{device.backend.name}:{(device.place.device + 1) % count}"))


def _check_unit(unit: Unit, device: Device, second: Device | None, settings: Settings) -> Result:
    trial = Trial(unit.op, unit.kernel, device)
    result = Result(trial, unit.dtype)

    def count(trial: Trial, kind: str, case: Case | None, verdict: Verdict) -> None:
        result.counts[verdict.status] += 1
        if verdict.error is not None:
            result.worst_error = max(verdict.error, result.worst_error or 0)
        if verdict.status == "skipped":
            result.note = verdict.problem
        elif verdict.status == "failed" and all(kind != old.kind for old in result.failures):
            rerun = _rerun_code(trial, unit.dtype, settings)
            result.failures.append(Failure(trial, kind, verdict, case, rerun))

    passed: dict[str, Case] = {}
    for kind, case, verdict in _verdicts(trial, unit.dtype, unit.is_first, settings):
        count(trial, kind, case, verdict)
        if case is not None and verdict.status == "passed" and not is_huge(case):
            passed.setdefault(kind, case)
    if second is not None and (unit.is_first or unit.kernel is None):
        elsewhere = trial._replace(device=second)
        for case in passed.values():
            count(elsewhere, "second device", case, judge(elsewhere, case))
    if not result.counts and _is_aten(unit.op):
        result.note = "none of PyTorch's OpInfo samples calls this op with this dtype"
    elif not result.counts:
        result.note = "the op has no cases; give it some with define_op(cases=...)"
    elif set(result.counts) == {"skipped"} and has_only_guessed_cases(unit.op):
        result.note += ". Its cases were guessed; give it some with define_op(cases=...)"
    elif set(result.counts) == {"declined"} and unit.kernel is not None:
        result.note = "the kernel declined every case"
    for rule in unit.rules:
        _check_rule(rule, result, settings)
    return result


def _check_rule(rule: str, result: Result, settings: Settings) -> None:
    trial, result.rules[rule] = result.trial, 0
    judge_rule = judges_of(trial.op)[rule]
    for case in cases_for(trial, result.dtype, settings.seed, in_each_layout=False):
        verdict = judge_rule(trial, case)
        if verdict.status == "failed":
            rerun = _rerun_code(trial, result.dtype, settings)
            result.failures.append(
                Failure(trial, rule, verdict, case, rerun, is_in_definition=True)
            )
            return
        result.rules[rule] += verdict.status == "passed"
        if verdict.problem:
            result.rule_notes[rule] = verdict.problem


def _rerun_code(trial: Trial, dtype: str, settings: Settings) -> str:
    chosen = "".join(f", {name}={value}" for name, value in settings._asdict().items() if value)
    return (
        "from phi_lite.testing import check\n\n"
        f"report = check({str(trial.device.place)!r}, op={trial.op!r}, dtype={dtype!r}{chosen})\n"
        "assert report.ok, report"
    )


def _verdicts(
    trial: Trial, dtype: str, is_first_dtype: bool, settings: Settings
) -> Iterator[tuple[str, Case | None, Verdict]]:
    if namespace_of(trial.op) and torch_version() and trial.kernel is not None:
        from . import _opinfo

        for kind, verdict in _opinfo.verdicts(trial, dtype, settings.seed, settings.quick):
            yield kind, None, verdict
        return
    cases = cases_for(trial, dtype, settings.seed)
    if trial.kernel is None:
        cases = itertools.islice(cases, _FALLBACK_CASES)
    elif settings.quick:
        cases = _share_of(cases, trial.kernel.dtypes, dtype)
    if trial.kernel is not None and trial.kernel.variant == REFERENCE and trial.device.is_host:
        cases = (case for case in cases if case.expected is not None or case.kind not in _SIZES)
    if settings.large and is_first_dtype:
        cases = itertools.chain(cases, large_cases_for(trial.op, dtype))
    has_passed = False
    for case in some_with_out(trial.op, trial.device, cases):
        verdict = judge(trial, case)
        has_passed |= verdict.status == "passed"
        yield case.kind, case, verdict
    if trial.device.is_host and is_first_dtype and has_passed:
        for kind, verdict in hazards(trial, dtype, settings.seed):
            yield kind, None, verdict


def _share_of(cases: Iterable[Case], dtypes: Sequence[str], dtype: str) -> Iterator[Case]:
    stride = min(_QUICK_STRIDE, len(dtypes))
    for position, case in enumerate(cases):
        is_about_dtype = case.kind in ("truth", "special values")
        if is_about_dtype or position % stride == dtypes.index(dtype) % stride:
            yield case
