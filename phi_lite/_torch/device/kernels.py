"""Serves a call with a backend's `aten::` kernel."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from phi_lite_registry.catalog import table
from phi_lite_registry.catalog.options import current_options, overriding
from phi_lite_registry.dispatch import selection
from phi_lite_registry.model.errors import VerificationError
from phi_lite_registry.model.kernel import Kernel
from phi_lite_registry.plugin import transfer
from phi_lite_registry.trace import tracing

from ..adapter.tensors import torch_dtype
from ..aten.operators import NUMBERS, dtype_name, map_tensors, tensors_in
from ..aten.plugins import function_of
from ..aten.selection import Candidates, Choice, accepts, candidates_for
from ..aten.verification import run_verified
from . import host, memory
from .devices import Device
from .layouts import is_plain
from .ops import DeviceCall, Op, serving
from .promotion import Promotion, promotion_of
from .results import (
    UNKNOWN,
    Layout,
    TensorSpec,
    expected_of,
    expected_on_host,
    signature_of,
    with_strides,
)

_LIMIT = 4096


class Plan(NamedTuple):
    """What calls with one signature and set of options share, whatever their sizes."""

    #: The op of the kernels: the call's, or its overload that takes tensors for numbers.
    op: Op
    candidates: Candidates
    #: The kernel that wins whatever the data, if there is one.
    certain: Kernel | None
    promotion: Promotion
    #: That of the result, if the op has one.
    dtype: Any


#: The options, whose `id` is in the key, are kept alive by the value.
_plans: dict[Hashable, tuple[list[Plan], object]] = {}
table.on_change(_plans.clear)


def kernels_of(op: Op, device: Device) -> list[Kernel]:
    return selection.kernels_on(op.name, device.place.backend)


def plans_for(call: DeviceCall) -> tuple[list[Plan], Layout | None]:
    """Return a plan for each overload of the op that has kernels, and what `signature_of` knows."""
    op, options = call.op, current_options()
    overloads = [one for one in (op, op.with_tensors) if one and one.name in table.kernels]
    if not overloads:
        return [], None
    signature, layout = signature_of(call)
    if (found := _plans.get(key := (signature, id(options)))) is None:
        generation = table.generation
        found = [plan for one in overloads if (plan := _plan_for(call._replace(op=one)))], options
        table.remember(_plans, key, found, generation, _LIMIT)
    return found[0], layout


def kernel_choices(call: DeviceCall) -> Iterable[Choice]:
    """Return the backend's kernel that takes the call, if there is one."""
    op, (plans, layout) = call.op, plans_for(call)
    for plan in plans:
        if plan.op.name in serving.ops:  # a kernel has called the op that it serves
            continue
        own = call if plan.op is op else call._replace(op=plan.op)
        if kernel := plan.certain or _choose(own, plan):
            note = "" if plan.op is op else f"The kernel of {plan.op.name} serves it."
            run = _run_verified if plan.candidates.options["verify"] else _run
            return (Choice(kernel, partial(run, own, plan, kernel, layout), note),)
    return ()


def _plan_for(call: DeviceCall) -> Plan | None:
    """Return `None` if no kernel takes such calls."""
    op, place = call.op, call.device.place
    if not all(map(is_plain, call.tensors())) or not kernels_of(op, call.device):
        return None
    if not op.operands and not candidates_for(op, place, call.dtype).tiers:
        return None
    expected = expected_of(call)
    promotion = promotion_of(call, expected)
    candidates = candidates_for(op, place, promotion.on_meta(call).dtype)
    is_unfit = (op.outs and expected is UNKNOWN) or (op.changed and promotion.narrowed)
    if is_unfit or not candidates.tiers:
        return None
    winner = selection.certain_winner(candidates.tiers)
    certain = winner if winner and not winner._arg_dtypes else None
    return Plan(op, candidates, certain, promotion, getattr(expected, "dtype", None))


def _choose(call: DeviceCall, plan: Plan) -> Kernel | None:
    op, _, args, kwargs = plan.promotion.on_meta(call)
    return selection.first_accepting(
        plan.candidates.tiers,
        lambda kernel: accepts(op, kernel, args, kwargs, partial(_arguments, call, plan, kernel)),
    )


def _arguments(call: DeviceCall, plan: Plan, kernel: Kernel) -> tuple[list[Any], Mapping[str, Any]]:
    """Return the arguments with each tensor as the kernel wants it."""
    op, device, given, kwargs = call
    args, dtypes = list(given), plan.promotion.dtypes
    for position, value in enumerate(args):
        if position in dtypes:
            args[position] = _argument(device, kernel, value, dtypes[position])
        elif type(value) is list:
            args[position] = map_tensors(partial(_argument, device, kernel), value)
    if op.has_tensor_keywords:
        return args, map_tensors(partial(_argument, device, kernel), kwargs)
    return args, kwargs


def _argument(device: Device, kernel: Kernel, value: Any, dtype: Any = None) -> Any:
    is_tensor = isinstance(value, Tensor)
    if not is_tensor or value.is_cpu:
        upload = host.upload_array if is_tensor else host.upload_number
        array = upload(device, value, dtype or value.dtype)
        return array if kernel._arrays is None else memory.tensor_of(device, array)
    if dtype and value.dtype is not dtype:
        value = value.to(dtype)
    if kernel._arrays is not None:
        return (value.contiguous() if kernel._contiguous else value).detach()
    array = memory.array_of(device, value)
    return transfer.contiguous(device.backend, device.place, array) if kernel._contiguous else array


def _run(call: DeviceCall, plan: Plan, kernel: Kernel, layout: Layout | None) -> Any:
    op, ctx, narrowed = call.op, plan.candidates.ctx, plan.promotion.narrowed
    expected = TensorSpec(*layout, plan.dtype) if layout and plan.dtype else expected_of(call)
    if narrowed is not None:
        expected = replace(expected, dtype=torch.float32)
    for name, spec in zip(op.outs, _items(expected), strict=False) if op.outs else ():
        if isinstance(spec, TensorSpec) and call.kwargs[name].shape != spec.shape:
            host.resize(call.kwargs[name], spec.shape, spec.strides)
    args, kwargs = _arguments(call, plan, kernel)
    active, is_pinned = serving.ops, plan.candidates.options["kernel"]
    try:
        active.add(op.name)  # an interrupt may come as soon as this returns
        with overriding({"kernel": None}) if is_pinned else nullcontext(), ctx.activate():
            result = function_of(kernel)(ctx, *args, **kwargs)
    finally:
        active.discard(op.name)
    if op.changed:
        given, passed = op.by_name(call.args, call.kwargs), op.by_name(args, kwargs)
        for name in op.changed:
            for tensor, written in zip(_items(given[name]), _items(passed[name]), strict=True):
                _write_back(call.device, tensor, written)
        if op.written and op.output_count in (0, len(op.written)):
            return op.returned([given[name] for name in op.written])
    result = results_of(call, kernel, result, expected, args)
    return result if narrowed is None else result.to(narrowed)


def results_of(
    call: DeviceCall, kernel: Kernel, result: Any, expected: Any, args: list[Any]
) -> Any:
    """Return what a kernel gave as tensors that are laid out as the CPU's would be."""
    with suppress(_WrongResultError):
        return _converted(call, result, expected, list(args))
    try:  # PyTorch's shape functions differ from its CPU kernels in a few places
        return _converted(call, result, expected_on_host(call), list(args))
    except _WrongResultError as error:
        raise VerificationError(f"{call.op.name}: {error}.\n  kernel: {kernel}") from None


def _items(value: Any) -> list[Any]:
    return [] if value is None else [*value] if isinstance(value, list | tuple) else [value]


def _write_back(device: Device, tensor: Any, written: Any) -> None:
    """The kernel may have changed a copy of the tensor's elements."""
    if isinstance(written, Tensor):
        if written.data_ptr() != tensor.data_ptr():
            tensor.copy_(written)
    elif torch_dtype(device.backend.dtype_of(written)) is not tensor.dtype:
        tensor.copy_(memory.tensor_of(device, written))
    elif written is not getattr(memory.buffers.get(memory.number_of(tensor)), "array", None):
        memory.write(device, tensor, written, is_shared=True)


class _WrongResultError(Exception):
    pass


def _converted(call: DeviceCall, result: Any, expected: Any, taken: list[Any]) -> Any:
    """`taken` are the arrays that some tensor has already."""
    if type(expected) is TensorSpec or expected is UNKNOWN:
        return _as_tensor(call, result, expected, taken)
    if not isinstance(expected, tuple | list):
        return None if expected is None else result
    if not isinstance(result, tuple | list) or len(result) != len(expected):
        raise _WrongResultError(f"the kernel must return {len(expected)} outputs")
    pairs = zip(result, expected, strict=True)
    return type(expected)(_converted(call, one, spec, taken) for one, spec in pairs)


def _as_tensor(call: DeviceCall, result: Any, spec: Any, taken: list[Any]) -> Any:
    device = call.device
    backend = device.backend
    if backend.owns(result):
        shape, dtype = backend.shape_of(result), torch_dtype(backend.dtype_of(result))
    elif isinstance(result, Tensor) and result.device == device.torch:
        shape, dtype = tuple(result.shape), result.dtype
    elif spec is UNKNOWN and isinstance(result, tuple | list):
        return type(result)(_as_tensor(call, one, spec, taken) for one in result)
    elif spec is UNKNOWN and isinstance(result, NUMBERS):
        return result
    else:
        raise _WrongResultError(
            f"the kernel returned a {type(result).__name__}, not an array on {device.place}"
        )
    if spec is not UNKNOWN and (shape != spec.shape or dtype is not spec.dtype):
        raise _WrongResultError(
            f"the result is {dtype_name(dtype)}{list(shape)}, where PyTorch gives "
            f"{dtype_name(spec.dtype)}{list(spec.shape)}"
        )
    if isinstance(result, Tensor):
        taken.append(as_new_result(call, result, spec, *tensors_in(taken)))
        return taken[-1]
    for value in taken:
        for other in value if type(value) is list else (value,):
            if backend.owns(other) and backend.may_share_memory(result, other):
                result = memory.duplicate(device, result)
    taken.append(result)
    if spec is UNKNOWN:
        return memory.tensor_of(device, result)
    tensor = memory.empty(spec.shape, spec.strides, dtype, device.index)
    memory.adopt(device, tensor, result, spec.shape)
    return tensor


def as_new_result(call: DeviceCall, tensor: Any, spec: Any, *others: Any) -> Any:
    """Return a tensor with the strides of `spec`, in other memory than the call's or `others`."""
    tensor = with_strides(tensor, spec)
    is_alias = memory.number_of(tensor) in map(memory.number_of, (*call.tensors(), *others))
    return tensor.clone() if is_alias else tensor


def _run_verified(call: DeviceCall, plan: Plan, kernel: Kernel, layout: Layout | None) -> Any:
    """Compare the kernel with PyTorch's on CPU copies, which then take on what the kernel did."""
    device, tensors = call.device, [one for one in call.tensors() if not one.is_cpu]
    with tracing.paused():
        copies = host.HostCopies(device, tensors, tensors)
    args, kwargs = host.host_arguments(call, copies)
    results, random_state = [], torch.get_rng_state()

    def run_kernel() -> Any:
        torch.set_rng_state(random_state)  # which the reference has used
        results.append(_run(call, plan, kernel, layout))
        with tracing.paused():
            after = host.HostCopies(device, tensors, tensors)
            for tensor in tensors:
                copies(tensor).set_(after(tensor))
            outputs = [one for one in tensors_in(results) if copies(one) is one]
            downloaded = host.HostCopies(device, outputs)
        return map_tensors(lambda tensor: downloaded(copies(tensor)), results[0])

    reference = partial(host.call_cpu_kernel, call.op)
    run_verified(call.op, kernel, run_kernel, args, kwargs, reference, checks_strides=False)
    return results[0]
