"""The order in which a call on a device is served."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from phi_lite_registry.catalog import table
from phi_lite_registry.catalog.options import current_options
from phi_lite_registry.dispatch.inputs.writes import write_lock
from phi_lite_registry.dispatch.selection import warn_once
from phi_lite_registry.model.dtypes import ALL_DTYPES
from phi_lite_registry.model.errors import KernelNotFoundError
from phi_lite_registry.plugin import transfer
from phi_lite_registry.trace import tracing

from ..aten.operators import PREFIX, dtype_name, tensors_in
from ..aten.selection import Choice, objection, warn_of_problems
from . import host, memory
from .copies import copy_choices, move
from .decompositions import decomposition_choices
from .direct import serve_directly
from .kernels import kernel_choices, kernels_of
from .layouts import is_expanded, overlap_in_part
from .ops import DECLINED, DeviceCall, Op, op_of, serving
from .placement import call_of
from .translations import translation_choices

#: A kernel with a wrong name or signature may be registered after its device has opened.
_warn_of_new_problems = cache(warn_of_problems)
table.on_change(_warn_of_new_problems.cache_clear)


def serve(op: Op, /, *args: Any, **kwargs: Any) -> Any:
    """The kernel that PyTorch calls for an op that computes."""
    if op.changed:  # most ways to serve it read all of a tensor, and write all of it back
        with write_lock:
            return _serve_traced(op, args, kwargs)
    return _serve_traced(op, args, kwargs)


def _serve_traced(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not tracing.open_traces.get():
        result = serve_directly(op, args, kwargs)
        return _serve(call_of(op, args, kwargs)) if result is DECLINED else result
    call = call_of(op, args, kwargs)
    with tracing.dispatching(_reported_name(call), call.device.place, None):
        return _serve(call)


def _serve(call: DeviceCall) -> Any:
    _warn_of_new_problems()
    if call.op.changed and _has_overlap(call):
        host.try_on_host(call)  # for PyTorch's error, if this op has one
    return first_result(choices_for(call), fall_back, call)


def choices_for(call: DeviceCall) -> Iterator[Choice]:
    """Yield each way to serve a call on its device, best first. `explain` names the first."""
    functional = call.as_functional() if call.op.functional else None
    for find in kernel_choices, translation_choices, copy_choices, decomposition_choices:
        yield from find(call)
        for kernel, run, note in find(functional) if functional else ():
            assert run is not None and functional is not None
            note = note or f"The kernel of {functional.op.name} serves it."
            yield Choice(kernel, partial(_store_results, call, run), note)
        if find is kernel_choices and call.is_upload():
            note = "It reads no tensor, so the CPU makes the values and uploads them."
            yield Choice(None, partial(host.run_on_host, call), note)


def first_result(
    choices: Iterable[Choice], otherwise: Callable[[DeviceCall], Any], call: DeviceCall
) -> Any:
    for kernel, run, _ in choices:
        assert run is not None
        if kernel is not None and tracing.open_traces.get() and kernel.op.startswith(PREFIX):
            tracing.note_kernel(kernel)
        if (result := run()) is not DECLINED:
            return result
    return otherwise(call)


def _reported_name(call: DeviceCall) -> str:
    """Count an in-place or `out` form under the op whose kernel serves it, or would."""
    op = call.op
    return op.name if op.functional is None or kernels_of(op, call.device) else op.functional.name


def cast(tensor: Any, dtype: Any) -> Any:
    """Serve `aten::_to_copy` for a change of dtype alone, which is all that a kernel of it sees."""
    call = call_of(op_of(torch.ops.aten._to_copy.default), (tensor,), {"dtype": dtype})
    with tracing.dispatching(call.op.name, call.device.place, None):
        return first_result(kernel_choices(call), _cast_by_backend, call)


def _cast_by_backend(call: DeviceCall) -> Any:
    """`Backend.cast` need only know the widening casts."""
    device, dtypes = call.device, (call.dtype, call.kwargs["dtype"])
    source, target = map(memory.array_dtype, dtypes)
    are_known = set(map(dtype_name, dtypes)) <= set(ALL_DTYPES)
    if not (device.has("cast") and are_known and np.can_cast(source, target)):
        return fall_back(call)
    array = memory.array_of(device, call.args[0])
    return memory.tensor_of(device, transfer.cast(device.backend, device.place, array, target))


def _has_overlap(call: DeviceCall) -> bool:
    tensors = call.tensors()
    for one in call.written():
        for other in tensors:
            if is_expanded(one) if one is other else overlap_in_part(one, other):
                return True
    return False


def _store_results(call: DeviceCall, run_functional: Callable[[], Any]) -> Any:
    """Serve an in-place or `out` form by computing new tensors, and then moving their values."""
    op, result = call.op, run_functional()
    if result is DECLINED:
        return DECLINED
    targets, values = call.written(), list(tensors_in([result]))
    pairs = list(zip(targets, values, strict=False))
    if len(targets) != len(values) or any(
        t.shape != v.shape or t.dtype != v.dtype for t, v in pairs
    ):
        if not all(t.dtype == v.dtype and op.outs and not t.numel() for t, v in pairs):
            host.try_on_host(call)  # for PyTorch's error or warning
        if len(targets) != len(values) or not (
            op.is_pointwise or all(t.dtype == v.dtype for t, v in pairs)
        ):
            return DECLINED  # the dtype of `out` may decide that of the computation
    for target, value in pairs:
        if target.shape != value.shape:
            host.resize(target, value.shape, value.stride())
        move(call.device, target, value)
    return op.returned(targets)


def fall_back(call: DeviceCall) -> Any:
    """Run PyTorch's CPU kernel by way of the host, if the options and the backend allow that."""
    op, device, options = call.op, call.device, current_options()
    if not torch._C._dispatch_has_computed_kernel_for_dispatch_key(op.name, "CPU"):
        raise _not_found(call, "PyTorch has no CPU kernel to fall back on. Register a kernel.")
    if options["kernel"] is not None and options["kernel"].op == op.name:
        raise _not_found(call, f"options(kernel=...) allows only {options['kernel']}.")
    if not device.backend.allows_fallback:
        raise _not_found(call, f"{device.backend.name} allows no CPU fallback. Register a kernel.")
    if options["fallback"] == "error":
        raise _not_found(
            call, 'Register one, or allow the CPU fallback with options(fallback="allow").'
        )
    if options["fallback"] == "warn":
        warn_once(_reported_name(call), device.backend.name, dtype_name(call.dtype))
    if tracing.is_on():
        serving.fallbacks += 1
        tracing.record("fallback", _reported_name(call), device.place)
    return host.run_on_host(call)


def _not_found(call: DeviceCall, advice: str) -> KernelNotFoundError:
    op, dtype = call.op, dtype_name(call.dtype)
    arguments = op.by_name(call.args, call.kwargs)
    options = {**current_options(), "kernel": None}
    lines = [f"{op.name} has no {call.device.place.backend} kernel for this {dtype} call."]
    for kernel in kernels_of(op, call.device):
        reason = objection(op, kernel, dtype, options, arguments)
        lines.append(f"{kernel}: {reason or 'it declined'}")
    if op.functional is not None:
        lines.append(f"A kernel of {op.functional.name} would serve it too.")
    return KernelNotFoundError("\n  ".join([*lines, advice]))
