"""The Python side of bridge/translations.cpp: its kernels, and the ops that it calls in turn."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch

from phi_lite_registry.catalog import table
from phi_lite_registry.catalog.options import (
    current_options,
    default_options,
    overrides,
    overriding,
)
from phi_lite_registry.dispatch import selection
from phi_lite_registry.dispatch.inputs.placement import resolve_place
from phi_lite_registry.dispatch.launch import Launch, Launchable
from phi_lite_registry.dispatch.run import unseen_runner
from phi_lite_registry.model.errors import (
    BackendUnavailableError,
    DeviceError,
    OutOfRangeError,
    PhiError,
)
from phi_lite_registry.model.place import HOST, Place
from phi_lite_registry.plugin.backend import Backend, Context
from phi_lite_registry.trace import tracing
from phi_lite_registry.tuning import store

from ..adapter import torch_adapter
from ..adapter.native import never_compile
from ..bridge import build
from .operators import DISPATCH_KEYS, Operator

TOO_SMALL = "PyTorch is faster at this size"
UNAVAILABLE = "the kernel cannot be compiled or loaded"
#: The backends on which our own kernels cannot run, and the sources of plugins' that cannot.
failures: set[str] = set()
#: Autograd and the tracers have already seen the ATen op.
run = unseen_runner(torch_adapter)


class DeclinedError(Exception):
    """Why a kernel leaves a call to PyTorch after all, in a few words for the report."""


class Plan(NamedTuple):
    """What a translation would do with a call. Making one reads no data and launches nothing."""

    #: Why it cannot take the call, or "".
    reason: str
    #: What the call does, and to which rows, such as `"add narrow rows"`.
    form: str = ""
    #: The elements that the mask covers, or else those that are read or written by index.
    size: int = 0
    reaches_threshold: bool = False


class Translation:
    """Our kernel of one ATen op, on any device."""

    def __init__(self, operator: Operator) -> None:
        self._operator = operator

    def __call__(self, ctx: Context | None, /, *args: Any, **kwargs: Any) -> Any:
        result, reason, *_ = self._call_bridge(args, kwargs, is_dry=False)
        if reason:
            raise DeclinedError(reason)
        return result

    def accepts(self, /, *args: Any, **kwargs: Any) -> bool:
        return not self.plan(args, kwargs).reason

    def plan(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Plan:
        try:
            return Plan(*self._call_bridge(args, kwargs, is_dry=True)[1:])
        except BackendUnavailableError as error:
            warn_once("bridge", f"phi-lite leaves calls to PyTorch. {error}")
            return Plan(UNAVAILABLE)

    def _call_bridge(self, args: Sequence[Any], kwargs: Mapping[str, Any], is_dry: bool) -> Any:
        connected_bridge()
        values = [*args, *[kwargs[name] for name in self._operator.keywords]]
        return self._operator.native.call_translation(values, is_dry, tracing.is_on())


@cache
def connected_bridge() -> Any:
    """Return the bridge, once it can reach the functions below."""
    bridge = build.load()
    bridge.connect(sys.modules[__name__], tracing.open_scopes)
    table.on_change(bridge.forget_kernels)
    return bridge


def warn_once(key: str, message: str) -> None:
    if key not in failures:
        failures.add(key)
        warnings.warn(message, RuntimeWarning, stacklevel=1)


def is_in_a_scope() -> bool:
    """Return whether this thread is inside `options` or `trace`."""
    return bool(overrides.get() or tracing.is_on())


def find_launch(op: str, device: Any, follows_options: bool) -> Launch | None:
    """Return the native kernel of one of our ops, unless the registry might choose another."""
    if device.type not in DISPATCH_KEYS:
        return None
    backend, place = resolve_place(str(device))
    options = current_options() if follows_options else default_options()
    tiers = selection.rank(selection.kernels_on(op, backend.name), options)
    function = getattr(selection.certain_winner(tiers), "_function", None)
    if options["variant"] or store.changes_of(op, backend.name):
        return None
    if not isinstance(function, Launchable):
        return None
    return _launch_of(function, backend, place, options["threads"])


@cache  # the bridge keeps each one for good
def _launch_of(kernel: Launchable, backend: Backend, place: Place, threads: int | None) -> Launch:
    options = {**default_options(), "threads": threads}
    lender = None if backend.name == HOST else torch_adapter
    return kernel.prepare(backend.context_class(backend, place, options, lender), None, ())


def run_op(
    op: str,
    inputs: list[Any],
    attrs: dict[str, Any],
    is_in_place: bool,
    refuses_negative: bool,
    is_checked: bool,
) -> Any:
    """Run one of our ops with any kernel, under PyTorch's rules for its index."""
    x = inputs[0]
    if x.is_cuda and is_checked:
        _assert_in_range(x, inputs[1], attrs, refuses_negative)
    elif refuses_negative and not is_checked:  # "fill" would wrap these, and they are to be skipped
        inputs[1] = inputs[1].masked_fill(inputs[1] < 0, x.shape[0])
    elif refuses_negative and inputs[1].cpu().min() < 0:
        raise OutOfRangeError("PyTorch raises the error for a negative index.")
    inputs = [one if one.device == x.device else one.item() for one in inputs]
    if is_in_place:
        attrs["out"] = x.data  # it has a version counter of its own; PyTorch counts this write
    with overriding({"kernel": None}):  # a pin names the kernel of the ATen op
        result = run(op, *inputs, **attrs)
    return torch.stack(result) if op == "nonzero" else result


def _assert_in_range(x: Any, index: Any, attrs: dict[str, Any], refuses_negative: bool) -> None:
    """Fail on the GPU as PyTorch's kernels do, so that the host need not wait."""
    columns = [index] if "axis" in attrs else index.unbind(-1)
    for axis, column in enumerate(columns, attrs.get("axis", attrs.get("batch_dims", 0))):
        least, most = column.aminmax()
        is_valid = (least >= (0 if refuses_negative else -x.shape[axis])) & (most < x.shape[axis])
        torch._assert_async(is_valid, "index out of bounds")


def is_unavailable(error: BaseException, device: Any) -> bool:
    """Return whether `error` says that our kernels cannot run on `device`.

    Any other error of ours is about the call. Our ops write nothing before they raise, so PyTorch
    then gives its own result or error.
    """
    is_lasting = isinstance(error, BackendUnavailableError | DeviceError)
    if not isinstance(error, PhiError) or (is_lasting and device.type not in DISPATCH_KEYS):
        raise error
    if is_lasting and device.type not in failures:
        warn_once(device.type, f"phi-lite leaves {device.type} calls to PyTorch, because: {error}")
        table.forget_decisions()  # which closes the gates
    return is_lasting


never_compile(is_in_a_scope, find_launch, run_op, is_unavailable)
