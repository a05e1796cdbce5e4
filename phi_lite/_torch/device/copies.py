"""Copies between tensors on one device."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

from phi_lite_registry.plugin import transfer
from phi_lite_registry.plugin.backend import c_strides

from ..aten.selection import Choice
from . import host, memory
from .devices import Device
from .layouts import is_plain
from .ops import DeviceCall
from .results import expected_of

BY_VIEWS = "phi-lite serves this op itself, with the backend's members for views."


def copy_within(device: Device, target: Any, source: Any) -> None:
    if not (device.has("write_strided") and is_plain(source) and is_plain(target)):
        with device.using("write_strided"):
            return host.write(device, target, host.download(device, source))
    number, source_number = memory.number_of(target), memory.number_of(source)
    if _have_one_layout(target, source):  # this keeps the dtype when a storage is copied as bytes
        if (buffer := memory.buffers.get(source_number)) is None:
            memory.buffers.pop(number, None)
        else:
            memory.buffers[number] = buffer._replace(array=memory.duplicate(device, buffer.array))
    elif number == source_number or memory.fills_storage(target):
        memory.write(device, target, memory.array_of(device, source), is_shared=True)
    else:
        memory.write_part(device, target, memory.array_of(device, source))


def copy_choices(call: DeviceCall) -> Iterator[Choice]:
    if (
        call.op.name == "aten::cat"
        and call.device.has("write_strided")
        and all(map(is_plain, call.args[0]))
    ):
        yield Choice(None, partial(_concatenate, call), BY_VIEWS)


def _concatenate(call: DeviceCall) -> Any:
    """Serve `cat`, and with it `stack` and `roll`, by writing each part to its place."""
    (parts, axis), device, spec = call.args, call.device, expected_of(call)
    backend, strides, offset = device.backend, c_strides(spec.shape), 0
    dtype = memory.array_dtype(spec.dtype)
    array = transfer.allocate(backend, device.place, spec.shape, dtype, None)
    for part in parts:
        if part.numel():
            values = memory.array_of(device, part.to(spec.dtype))
            array = memory.write_strided(device, array, values, strides, offset)
            offset += part.shape[axis] * strides[axis]
    result = memory.empty(spec.shape, spec.strides, spec.dtype, device.index)
    memory.adopt(device, result, array, spec.shape)
    return result


def _have_one_layout(first: Any, second: Any) -> bool:
    is_alike = first.stride() == second.stride()
    return is_alike and memory.fills_storage(first) and memory.fills_storage(second)


def move(device: Device, target: Any, value: Any) -> None:
    """Copy a result of the same shape that nobody else has, if possible by taking its array."""
    if target.dtype is not value.dtype or not (is_plain(target) and is_plain(value)):
        target.copy_(value)
    elif _have_one_layout(target, value) and (
        buffer := memory.buffers.get(memory.number_of(value))
    ):
        memory.buffers[memory.number_of(target)] = buffer
    elif target.numel():
        copy_within(device, target, value)
