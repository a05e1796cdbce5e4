"""Repeats the plan of an earlier call that had one kernel, and nothing to cast, trace or verify.

Most of a model's calls are such, and this takes about two thirds of the time of planning each one.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

import torch

from phi_lite_registry.catalog import table
from phi_lite_registry.catalog.options import current_options
from phi_lite_registry.plugin.backend import Context, c_strides

from ..adapter.tensors import torch_dtype
from . import memory
from .devices import bridge
from .host import upload_number
from .kernels import Plan, kernels_of, plans_for, results_of
from .ops import DECLINED, DeviceCall, Op
from .placement import call_of
from .results import Layout, TensorSpec, expected_of

_LIMIT = 4096


class Direct(NamedTuple):
    #: It has no tensors. For `add_` its op is `add`, whose result becomes the tensor's memory.
    call: DeviceCall
    plan: Plan
    #: The positions of the tensors, and those of numbers that become arrays, with their dtypes.
    tensors: list[int]
    numbers: list[tuple[int, Any]]
    #: That of the result, unless the op is pointwise, and the key so holds no sizes.
    layout: Layout | None


#: The options, whose `id` is in the key, are kept alive by the value.
_directs: dict[Hashable, tuple[Direct | None, object]] = {}
table.on_change(_directs.clear)


def serve_directly(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if op.name not in table.kernels and not op.functional and not op.with_tensors:
        return DECLINED
    options = current_options()
    values = (*args, *kwargs.items()) if kwargs else args
    signature, layout = bridge.signature(values, not op.is_pointwise, op.is_pointwise)
    if op.is_pointwise and layout is None:
        return DECLINED
    key = op, signature, torch.get_default_dtype(), id(options)
    if (found := _directs.get(key)) is None:
        generation, found = table.generation, (_direct_for(op, args, kwargs), options)
        table.remember(_directs, key, found, generation, _LIMIT)
    if found[0] is None:
        return DECLINED
    call, plan, tensors, numbers, own_layout = found[0]
    (_, device, defaults, keywords), kernel, dtype = call, plan.certain, plan.dtype
    (shape, strides), backend = own_layout or layout, device.backend
    if op.is_in_place and not _may_replace_memory(args, tensors, shape):
        return DECLINED

    arrays = [*args, *defaults]
    for at in tensors:
        arrays[at] = memory.array_of(device, args[at])
    for at, number_dtype in numbers:
        arrays[at] = upload_number(device, arrays[at], number_dtype)
    assert kernel is not None
    result = kernel._function(plan.candidates.ctx, *arrays, **{**keywords, **kwargs})

    is_new = backend.owns(result)
    for at in tensors:
        is_new = is_new and not backend.may_share_memory(result, arrays[at])
    if is_new and (backend.shape_of(result), torch_dtype(backend.dtype_of(result))) == (
        shape,
        dtype,
    ):
        out = args[0] if op.is_in_place else memory.empty(shape, strides, dtype, device.index)
        buffer = memory.Buffer(backend.contiguous(result), shape, dtype)
        memory.buffers[out.data_ptr() >> memory.OFFSET_BITS] = buffer
        return out
    call = call._replace(args=(*args, *defaults), kwargs={**keywords, **kwargs})
    result = results_of(call, kernel, result, TensorSpec(shape, strides, dtype), arrays)
    return args[0].copy_(result) if op.is_in_place else result


def _may_replace_memory(args: tuple[Any, ...], tensors: list[int], shape: tuple[int, ...]) -> bool:
    number = memory.number_of(args[0])
    for at in tensors[1:]:
        if memory.number_of(args[at]) == number:  # PyTorch has rules for that
            return False
    return args[0].shape == shape and memory.is_whole_buffer(args[0])


def _direct_for(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Direct | None:
    call = call_of(op, args, kwargs)
    if op.is_in_place and op.functional and not kernels_of(op, call.device):
        call = call.as_functional()
    plans, _ = plans_for(call)
    if not plans or call.op.changed or "memory_format" in kwargs:
        return None
    plan, options = plans[0], current_options()
    kernel, dtypes, spec = plan.certain, plan.promotion.dtypes, expected_of(call)
    tensors = [at for at in dtypes if isinstance(call.args[at], torch.Tensor)]
    is_direct = (
        kernel is not None
        and not (kernel._arrays or kernel._contiguous or options["verify"] or options["kernel"])
        and not plan.promotion.narrowed
        and type(plan.candidates.ctx).activate is Context.activate
        and len(tensors) == len(call.tensors())  # none is in a list, or passed by keyword
        and all(not args[at].is_cpu and args[at].dtype is dtypes[at] for at in tensors)
        and isinstance(spec, TensorSpec)
        and 0 not in spec.shape
        and spec.strides == c_strides(spec.shape)
        and (not op.is_in_place or spec.dtype is args[0].dtype)
    )
    if not is_direct:
        return None
    numbers = [(at, dtype) for at, dtype in dtypes.items() if at not in tensors]
    layout = None if op.is_pointwise else (spec.shape, spec.strides)
    template = DeviceCall(plan.op, call.device, call.args[len(args) :], call.kwargs)
    return Direct(template, plan, tensors, numbers, layout)
