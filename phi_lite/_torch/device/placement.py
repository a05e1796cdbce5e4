"""Finds the device of a call."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from ..aten.operators import tensors_in
from .devices import DEVICE_TYPE, Device, device_at, mixed_devices
from .ops import DeviceCall, Op

#: By op, the arguments that may stay on the CPU, as on CUDA. So may any 0-d tensor that is read.
_MAY_BE_ON_HOST = {
    "indices": ("index", "_index_put_impl_", "_unsafe_index", "index_put", "index_put_"),
    "input_lengths": ("_ctc_loss", "_ctc_loss_backward"),
    "target_lengths": ("_ctc_loss", "_ctc_loss_backward"),
    "targets": ("_ctc_loss", "_ctc_loss_backward"),
}
_BY_TORCH_DEVICE: dict[Any, Device] = {}


def call_of(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> DeviceCall:
    """Fill in the defaults and find the device, or raise if the tensors are on several."""
    args, kwargs = op.filled(args, kwargs)
    index, is_simple = None, not op.has_tensor_keywords
    for value in args:
        if isinstance(value, Tensor):
            device = value.device
            is_simple = is_simple and (index is None or device == index)
            index = device
        elif type(value) is list and value and not isinstance(value[0], int):
            is_simple = False
    if is_simple and index is not None and (found := _BY_TORCH_DEVICE.get(index)):
        return DeviceCall(op, found, args, kwargs)
    return DeviceCall(op, _common_device(op, args, kwargs), args, kwargs)


def _common_device(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Device:
    placed = []
    for name, value in op.by_name(args, kwargs).items():
        may_stay = op.base in _MAY_BE_ON_HOST.get(name, ())
        for tensor in tensors_in([value]):
            if not tensor.is_cpu or not (may_stay or (not tensor.dim() and name not in op.changed)):
                placed.append(tensor)
    found = {tensor.device for tensor in placed}
    if not found:  # a factory
        return device_at(getattr(kwargs.get("device"), "index", None))
    if len(found) > 1 or placed[0].device.type != DEVICE_TYPE:
        raise mixed_devices(op.name, tensors_in((*args, *kwargs.values())))
    device = _BY_TORCH_DEVICE[placed[0].device] = device_at(placed[0].get_device())
    return device
