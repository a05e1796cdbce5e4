"""`accelerate`: serves PyTorch's ops with the registry's kernels, in an unchanged program."""

from __future__ import annotations

import contextlib
import importlib
import math
import sys
import time
import warnings
from collections.abc import Iterable
from functools import cache, partial
from types import TracebackType
from typing import TYPE_CHECKING, Self

from phi_lite_registry.catalog import discovery, table
from phi_lite_registry.catalog.options import default_options
from phi_lite_registry.dispatch.selection import kernels_on
from phi_lite_registry.model.errors import (
    BackendUnavailableError,
    InvalidArgumentError,
    KernelNotFoundError,
    did_you_mean,
)
from phi_lite_registry.trace import tracing

from .. import tally
from ..bridge import build
from ..report import CHECKS_ARE_TIMED, FAILED_STARTS, POOL_LABELS, calls_of, report
from ..version import require_torch

if TYPE_CHECKING:
    from .gates import Gate, Rules
    from .operators import Operator

_NO_EXTENSIONS = (
    "phi-lite was installed without its C++ extensions, so accelerate uses only plugins' kernels. "
    "Install a C++17 compiler, then reinstall phi-lite."
)
#: The accelerations that have not been stopped. The last one decides which calls are taken.
_running: list[Acceleration] = []
#: By op and backend, each gate that was ever opened.
_gates: dict[tuple[str, str], Gate] = {}


class Acceleration:
    """What `accelerate` returns. It prints as a report of what was taken, and the time in it.

    As a context manager, it stops when the block ends.
    """

    def __init__(self, ops: frozenset[str] | None, always: bool, verify: bool) -> None:
        self._covers_all, self._always, self._verify = ops is None, always, verify
        self._ops = ops or frozenset()
        self._at_start = _now()
        self._at_stop: tuple[tally.Totals, float] | None = None

    @staticmethod
    def running() -> list[Acceleration]:
        """Return each `accelerate` of this process that is still on, the earliest first.

        That includes one whose handle was lost, as when a notebook's cell ran twice.
        """
        return [*_running]

    @property
    def counts(self) -> dict[str, dict[str, int]]:
        """By op, such as `"aten::index_select"`, the number of calls `"taken"` and `"declined"`."""
        calls = calls_of(self._so_far()[0], tally.CALLS)
        return {
            op: {"taken": (taken := calls[op][tally.TAKEN]), "declined": calls[op].total() - taken}
            for op in sorted(self._ops)
        }

    def stop(self) -> None:
        """Give the ops back to PyTorch, or to an earlier `accelerate` that is still running."""
        with table.lock:
            self._at_stop = self._at_stop or _now()
            if self in _running:
                _running.remove(self)
            if build.loaded():
                _set_gates()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.stop()

    def __str__(self) -> str:
        totals, seconds = self._so_far()
        if self in _running and not totals:  # as when a cell ends in `phi.accelerate()`
            return "phi-lite: accelerate is on, and has seen no call yet in this process."
        notes = [CHECKS_ARE_TIMED] * self._verify
        if _running and self not in _running:
            notes.append("Another accelerate is still on: see phi.Acceleration.running().")
        return report(totals, seconds, notes=notes)

    __repr__ = __str__

    def _so_far(self) -> tuple[tally.Totals, float]:
        """Return what was counted while this ran, and for how many seconds it did."""
        (first, start), (last, end) = self._at_start, self._at_stop or _now()
        totals = last - first
        for kind, subject, label in [*totals]:
            is_covered = self._covers_all if kind == tally.LAYERS else subject in self._ops
            if subject and not is_covered:
                del totals[kind, subject, label]
        return totals, end - start


def accelerate(
    *, ops: str | Iterable[str] | None = None, always: bool = False, verify: bool = False
) -> Acceleration:
    """Put each `aten::` kernel for the CPU and CUDA in front of PyTorch's, in the whole process.

    It lasts until `.stop()`, the end of a `with` block, or the end of the process.

    Args:
        ops: the ops to cover, such as `"aten::index_select"`; by default, all that have a kernel.
            A name without an overload also covers the op's overloads and in-place forms.
        always: take every call that a kernel can, even where PyTorch is faster.
        verify: compare each call that is taken with PyTorch, and raise `VerificationError` on a
            difference.
    """
    for name, value in ("always", always), ("verify", verify):
        if not isinstance(value, bool):
            raise InvalidArgumentError(f"accelerate: {name} must be True or False, not {value!r}.")
    require_torch("accelerate")
    from .selection import warn_of_problems
    from .translations import connected_bridge

    warn_of_problems()
    chosen = None if ops is None else _chosen_ops(ops)
    try:
        connected_bridge()
    except BackendUnavailableError as error:
        acceleration = Acceleration(chosen or frozenset(_covered_ops()), always, verify)
        tally.count(*FAILED_STARTS)
        warnings.warn(f"{error} PyTorch runs on its own.", RuntimeWarning, stacklevel=2)
        return acceleration
    acceleration = Acceleration(chosen, always, verify)  # its clock leaves out the bridge's build
    if not (always or _has_extensions()):
        warnings.warn(_NO_EXTENSIONS, RuntimeWarning, stacklevel=2)
    with table.lock:
        try:
            _running.append(acceleration)
            _set_gates()
        except BaseException:
            acceleration.stop()
            raise
    return acceleration


def collect_gpu_times() -> None:
    """Count the timed calls that a GPU has finished, without waiting for the others."""
    if bridge := build.loaded():
        bridge.collect_gpu_times()


def _has_extensions() -> bool:
    """Return whether our kernels are native. The NumPy ones are slower than PyTorch's."""
    return sys.modules.get("phi_lite_registry._dispatch") is not None


def _covered_ops() -> set[str]:
    """Return the ops for which there is a kernel other than PyTorch's."""
    from .operators import DISPATCH_KEYS, PREFIX, operator_named
    from .selection import is_built_in

    discovery.load()
    found = set(build.translated_ops())
    for kernel in table.all_kernels():
        if kernel.op.startswith(PREFIX) and kernel.backend in DISPATCH_KEYS:
            with contextlib.suppress(KernelNotFoundError):  # `warn_of_problems` reports it
                found |= set() if is_built_in(kernel) else {operator_named(kernel.op).name}
    return found


def _chosen_ops(ops: str | Iterable[str]) -> frozenset[str]:
    covered = _covered_ops()
    chosen: set[str] = set()
    for name in ops if isinstance(ops, Iterable) and not isinstance(ops, str) else [ops]:
        full = f"aten::{str(name).removeprefix('aten::')}"
        matches = {op for op in covered if {op, op.partition(".")[0]} & {full, f"{full}_"}}
        if not matches or not isinstance(name, str):
            names = sorted({op.partition(".")[0] for op in covered})
            raise InvalidArgumentError(
                f"accelerate: ops names {name!r}, which has no kernel."
                f"{did_you_mean(full, covered)} The ops are: {', '.join(names)}."
            )
        chosen |= matches
    return frozenset(chosen)


def _set_gates() -> None:
    """Make the gates follow what is running and registered, whatever state they were in."""
    from .. import graph_layers
    from .gates import gate_of
    from .operators import operator_named
    from .translations import connected_bridge

    covered = frozenset(_covered_ops() if _running else ())
    for one in _running:
        one._ops |= covered if one._covers_all else set()
    has_cuda = importlib.import_module("torch").version.cuda is not None
    wanted = {
        (op, backend): rules
        for op in {op for one in _running for op in one._ops} & covered
        for backend in (("cpu", "cuda") if has_cuda else ("cpu",))
        if (rules := _rules_for(operator_named(op), backend))
    }
    for op, backend in wanted.keys() - _gates.keys():
        _gates[op, backend] = gate_of(operator_named(op), backend)
    for key, gate in _gates.items():
        gate.set_rules(__name__, wanted.get(key))
    if wanted:
        connected_bridge().find_cpu_kernels()
    if sys.modules.get("phi_lite_registry._dispatch"):
        connected_bridge().use_pool(_counted_pool() if _running else None)
    layer_settings = None
    if covering := [one for one in _running if one._covers_all]:  # `ops=` leaves layers alone
        verify = any(one._verify for one in _running) or default_options()["verify"]
        layer_settings = graph_layers.Settings(covering[-1]._always, bool(verify))
    graph_layers.follow(layer_settings)


def _rules_for(operator: Operator, backend: str) -> Rules | None:
    """Return `None` if every call on the backend is PyTorch's."""
    from .gates import Rules
    from .selection import is_built_in
    from .serving import Settings, serve
    from .translations import failures
    from .tuning import tuned_buckets

    op, defaults = operator.name, default_options()
    always = next(one for one in reversed(_running) if op in one._ops)._always
    plugins = [kernel for kernel in kernels_on(op, backend) if not is_built_in(kernel)]
    translates = op in build.translated_ops() and backend not in failures
    translates &= always or _has_extensions()
    if backend not in table.backends or not (plugins or translates):
        return None
    verify = any(one._verify for one in _running)
    settings = Settings(always, verify, is_tunable=not always)
    count = partial(tally.count, tally.CALLS, op)
    return Rules(
        lambda args, kwargs: serve(operator, backend, args, kwargs, settings, count),
        translates=translates,
        at_any_size=always,
        wraps=bool(verify or defaults["verify"] or defaults["variant"] or tracing.EVERYWHERE),
        python_from=min((kernel._min_size for kernel in plugins), default=math.inf),
        tuned_buckets=0 if always else tuned_buckets(op, backend),
    )


def _follow_registrations() -> None:
    """Cover a kernel that comes or goes later, as when a script imports it after PyTorch."""
    if _running:
        from .selection import warn_of_problems

        _set_gates()
        warn_of_problems()


@cache
def _counted_pool() -> object:
    pool = sys.modules["phi_lite_registry._dispatch"].pool()
    tally.Row(tally.POOL, "", POOL_LABELS, partial(build.loaded().count_pool_in, pool))
    return pool


def _now() -> tuple[tally.Totals, float]:
    collect_gpu_times()
    return tally.totals(), time.perf_counter()


table.on_change(_follow_registrations, is_last=True)
