"""The decision for one call signature, and how it is carried out."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any

import numpy as np

from . import selection, table, tracing, transfer
from .adapter import Adapter
from .call import Call, check_call
from .context import Context
from .dtypes import DType, name_of
from .errors import FallbackWarning, OutOfRangeError
from .kernel import Kernel
from .literals import list_as, scalar_as
from .operands import Description, describe, host_backend, input_name
from .options import overriding
from .place import HOST, Place
from .verification import run_verified


class Plan:
    """Everything about a call that does not depend on its data."""

    def __init__(
        self,
        call: Call,
        descriptions: Sequence[Description],
        options: Mapping[str, Any],
        adapter: Adapter | None,
    ) -> None:
        self.call = call
        self.options = options
        self.tiers = selection.contenders(call, call.backend.name, options)
        self.kernel = selection.certain_winner(self.tiers)
        self._descriptions = descriptions
        self._adapter = adapter
        # `kernel=` pins the caller's call, not the ones that the kernel makes in turn.
        self._is_pinned = options["kernel"] is not None
        inner = MappingProxyType({**options, "kernel": None}) if self._is_pinned else options
        library = None if call.backend.name == HOST else adapter
        self.ctx = call.backend.context_class(call.backend, call.place, inner, library)
        self._steps = [
            (position, step)
            for position, description in enumerate(descriptions)
            if (step := self._step_for(position, description))
        ]
        self._is_guarded = type(self.ctx).activate is not Context.activate
        #: The kernel's function, if calling it on the inputs is all that there is to do.
        self._function = None
        if self.kernel and not (
            self._steps or self.kernel._contiguous or self._is_pinned or options["verify"]
        ):
            self._function = self.kernel._function

    def shortcut(self) -> tuple[Callable[..., Any], object, dict[str, Any]]:
        """`(f, first, attrs)`: while nothing traces, `f(first, *inputs, **attrs)` is the call."""
        if self._function is not None and not self._is_guarded:
            return self._function, self.ctx, self.call.attrs
        return Plan.run, self, {}

    def run(self, *inputs: Any) -> Any:
        if tracing.open_traces.get():
            with tracing.dispatching(self.call.op, self.call.place, self.kernel):
                return self._run_guarded(inputs)
        return self._run_guarded(inputs)

    def prepare(self, inputs: Sequence[Any]) -> list[Any]:
        """The inputs as a kernel gets them."""
        arrays = list(inputs)
        for position, step in self._steps:
            arrays[position] = step(arrays[position])
        return arrays

    def on_host(self, inputs: Sequence[Any]) -> tuple[Plan, list[Any]]:
        """The same call on the host, with the inputs copied there."""
        values, descriptions = list(inputs), list(self._descriptions)
        for position, description in enumerate(descriptions):
            if description[0] is self.call.backend:
                copy = self.ctx.copy_to_host(values[position])
                (values[position],), (descriptions[position],) = describe("", [copy], None)
        call = self.call._replace(backend=host_backend(), place=Place(HOST))
        return Plan(call, descriptions, self.options, self._adapter), values

    def _run_guarded(self, inputs: Sequence[Any]) -> Any:
        if not self._is_guarded:
            return self._run(inputs)
        with self.ctx.activate():
            return self._run(inputs)

    def _run(self, inputs: Sequence[Any]) -> Any:
        if self._function is not None:
            return self._function(self.ctx, *inputs, **self.call.attrs)
        if self.tiers:
            arrays = self.prepare(inputs)
            kernel = self.kernel or selection.choose(self.tiers, arrays, self.call.attrs)
            if kernel is not None:
                try:
                    return self._launch(kernel, arrays)
                except OutOfRangeError as error:
                    self._raise_with_unsaturated_value(error, inputs)
                    raise
        return self._fall_back(inputs)

    def _launch(self, kernel: Kernel, arrays: list[Any]) -> Any:
        call = self.call
        tracing.note_kernel(kernel)
        if kernel._contiguous:
            arrays = [transfer.contiguous(call.backend, call.place, array) for array in arrays]
        if not (self._is_pinned or self.options["verify"]):
            return kernel._function(self.ctx, *arrays, **call.attrs)
        with overriding({"kernel": None}):
            if self.options["verify"]:
                return run_verified(kernel, self.ctx, call, arrays)
            return kernel._function(self.ctx, *arrays, **call.attrs)

    def _fall_back(self, inputs: Sequence[Any]) -> Any:
        call = self.call
        obstacle = selection.fallback_obstacle(call.backend, self.options)
        host_tiers = selection.contenders(call, HOST, self.options)
        if not host_tiers and call.backend.name != HOST and not self._is_pinned:
            obstacle = selection.NOTHING_TO_FALL_BACK_ON
        if obstacle is not None:
            raise selection.not_found(call, self.options, obstacle)
        if self.options["fallback"] == "warn":
            _warn_once(call)
        if tracing.is_on():
            if winner := selection.certain_winner(host_tiers):
                tracing.note_kernel(winner)
            tracing.record("fallback", call.op, call.place)
        host_plan, host_inputs = self.on_host(inputs)
        return map_outputs(
            lambda output: self.ctx.copy_from_host(np.asarray(output)),
            host_plan._run_guarded(host_inputs),
        )

    def _step_for(self, position: int, description: Description) -> Callable[[Any], Any] | None:
        """What turns this input into the array that a kernel gets, if anything."""
        owner, _, _, dtype, needs_copy = description
        call, wanted = self.call, self.call.specs[position].dtype
        convert: Callable[[Any], Any]
        if owner is call.backend:
            is_ready = dtype == wanted and not needs_copy
            return None if is_ready else partial(transfer.cast, owner, call.place, dtype=wanted)
        if isinstance(owner, str):
            rule = scalar_as if owner == "scalar" else list_as
            convert = partial(rule, call.op, input_name(call.op, position), dtype=wanted)
        else:
            convert = partial(_host_array_as, dtype=wanted)
        if call.backend.name == HOST:
            return convert
        copy_from_host = self.ctx.copy_from_host
        return lambda value: copy_from_host(convert(value))

    def _raise_with_unsaturated_value(self, error: OutOfRangeError, inputs: Sequence[Any]) -> None:
        """Report a huge uint64 index as the caller wrote it, not as the kernel saw it."""
        if error.value != np.iinfo(np.int64).max or error.op != self.call.op:
            return
        assert error.position is not None and error.axis is not None and error.size is not None
        for value, spec, (owner, _, _, dtype, _) in zip(
            inputs, self.call.specs, self._descriptions, strict=True
        ):
            if (name_of(dtype), name_of(spec.dtype)) == ("uint64", "int64"):
                index = self.ctx.copy_to_host(value) if owner is self.call.backend else value
                facts = error.position, index[error.position], error.axis, error.size
                raise OutOfRangeError.at(self.call.op, *facts) from None


def make_plan(
    op: str,
    descriptions: Sequence[Description],
    attrs: Mapping[str, Any],
    options: Mapping[str, Any],
    adapter: Adapter | None,
) -> Plan:
    return Plan(check_call(op, descriptions, attrs), descriptions, options, adapter)


def map_outputs(convert: Callable[[Any], Any], result: Any) -> Any:
    """Convert a kernel's one output, or each of its tuple; `None` stays."""
    if isinstance(result, tuple | list):
        return tuple(None if output is None else convert(output) for output in result)
    return None if result is None else convert(result)


def _host_array_as(array: Any, dtype: DType) -> Any:
    return array if array.dtype == dtype else transfer.cast_on_host(array, dtype)


def _warn_once(call: Call) -> None:
    key = call.op, call.backend.name, call.dtype_name
    if key in table.warned:
        return
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_OWN_MODULES):
        frame, level = frame.f_back, level + 1
    warnings.warn(
        f"{call.op} has no {call.backend.name} kernel for this {call.dtype_name} call, so it "
        f"goes through the CPU, copying its inputs and outputs. Silence this with "
        f'options(fallback="allow"), or refuse it with options(fallback="error").',
        FallbackWarning,
        stacklevel=level,
    )
    table.warned[key] = True


_OWN_MODULES = ("phi_lite.", f"{__package__}.")
