"""Moves tensors between a device and the CPU, and runs PyTorch's CPU kernels on such copies."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch._C import _DisableAutocast

from phi_lite_registry.dispatch.inputs.writes import write_lock
from phi_lite_registry.plugin import transfer
from phi_lite_registry.trace import tracing

from ..aten.operators import map_tensors, tensors_in
from . import memory
from .devices import Device, bridge, is_on_device, only_dense
from .layouts import is_plain, memory_order, span_of
from .memory import OFFSET_BITS, OFFSET_MASK
from .ops import DeviceCall, Op

_CPU = torch.device("cpu")
#: A copy starts at a multiple of this, so that it can be viewed as any dtype.
_ALIGNMENT = 64
_WIDEST = {float: torch.float64, complex: torch.complex128}
#: Below the limit, NumPy converts a number to these as PyTorch does, in a tenth of the time.
_QUICK_DTYPES = {torch.float32: np.float32, torch.float64: np.float64, torch.int64: np.int64}
_QUICK_LIMIT = 2**53
#: By op, the dtypes that CUDA takes and the CPU does not. Libraries pass them on any accelerator.
_ONLY_ON_GPUS = {
    "histc": (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    **dict.fromkeys(
        ("avg_pool3d", "_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa", "multi_margin_loss"),
        (torch.float16, torch.bfloat16),
    ),
}


class HostCopies:
    """CPU copies of some tensors of one device, with the same strides and the same aliasing."""

    def __init__(
        self,
        device: Device,
        tensors: Iterable[Any],
        written: Iterable[Any] = (),
        unread: Iterable[Any] = (),
    ) -> None:
        """The copies of `written` may be changed. Those of `unread` need not hold the values."""
        self._copies: dict[int, Any] = {}
        by_storage: dict[int, list[Any]] = {}
        for tensor in tensors:
            if not tensor.is_cpu:
                by_storage.setdefault(tensor.data_ptr() >> OFFSET_BITS, []).append(tensor)
        for tensor in by_storage.pop(0, ()):
            self._copies[id(tensor)] = torch.empty_strided(
                tensor.shape, tensor.stride(), dtype=tensor.dtype, device=_CPU
            )
        changed, skipped = set(map(memory.number_of, written)), set(map(id, unread))
        for number, views in by_storage.items():
            starts = [view.data_ptr() & OFFSET_MASK for view in views]
            first = min(starts) // _ALIGNMENT * _ALIGNMENT
            stop = max(at + span_of(v) * v.itemsize for at, v in zip(starts, views, strict=True))
            if skipped.issuperset(map(id, views)):
                storage = torch.zeros(stop - first, dtype=torch.uint8, device=_CPU)
            else:
                storage = _as_tensor(
                    memory.read_bytes(device, number, first, stop), number in changed
                )
            for start, view in zip(starts, views, strict=True):
                self._copies[id(view)] = _view_like(view, storage.untyped_storage(), start - first)

    def __call__(self, tensor: Any) -> Any:
        return self._copies.get(id(tensor), tensor)


def _as_tensor(values: NDArray[np.uint8], is_written: bool) -> Any:
    if not is_written and values.flags.writeable:
        return torch.from_numpy(values)
    return torch.tensor(values, device=_CPU)


def _view_like(tensor: Any, storage: Any, start: int) -> Any:
    view = torch.empty(0, dtype=tensor.dtype, device=_CPU)
    view.set_(storage, start // tensor.itemsize, tensor.shape, tensor.stride())
    if tensor.is_conj():
        torch._C._set_conj(view, True)
    if tensor.is_neg():
        torch._C._set_neg(view, True)
    return view


def download(device: Device, tensor: Any) -> Any:
    """Return a CPU tensor to read. It may be the backend's own memory."""
    return HostCopies(device, [tensor])(tensor)


def upload(device: Device, values: Any) -> Any:
    """Return a tensor on the device with the strides of a CPU tensor, which it may take over."""
    if not is_plain(values) or values._is_zerotensor() or memory_order(values) is None:
        values = torch.empty_like(values).copy_(values)
    tensor = memory.empty(values.shape, values.stride(), values.dtype, device.index)
    if values.numel():
        memory.buffers[memory.number_of(tensor)] = _buffer_of(device, values)
    return tensor


def upload_array(device: Device, values: Any, dtype: Any) -> Any:
    """Return a copy of a CPU tensor as a C-order array of the backend."""
    copy = torch.empty(values.shape, dtype=dtype, device=_CPU).copy_(values)
    return _buffer_of(device, copy).array


def upload_number(device: Device, number: Any, dtype: Any) -> Any:
    """Return a Python number as a 0-d array of the backend."""
    if dtype in _QUICK_DTYPES and type(number) is not complex and abs(number) < _QUICK_LIMIT:
        return transfer.from_host(
            device.backend, device.place, np.array(number, _QUICK_DTYPES[dtype])
        )
    exact = torch.tensor(number, dtype=_WIDEST.get(type(number)), device=_CPU)
    return upload_array(device, exact, dtype)


def write(device: Device, tensor: Any, values: Any) -> None:
    """Copy any tensor of PyTorch's own devices to `tensor`, with broadcasting and casts."""
    fills = memory.fills_storage(tensor)
    if fills:
        copy = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=_CPU)
    else:
        copy = torch.empty(tensor.shape, dtype=tensor.dtype, device=_CPU)
    # With the flags of `tensor`, the copy's memory gets what the memory of `tensor` must hold.
    target = copy if is_plain(tensor) else copy.detach()
    torch._C._set_conj(target, tensor.is_conj())
    torch._C._set_neg(target, tensor.is_neg())
    target.copy_(values)
    if not tensor.numel():
        return
    if fills:
        memory.buffers[memory.number_of(tensor)] = _buffer_of(device, copy)
    else:
        memory.write_part(device, tensor, _buffer_of(device, copy).array)


def _buffer_of(device: Device, dense: Any) -> memory.Buffer:
    shape = [dense.shape[axis] for axis in memory_order(dense) or ()]
    values = dense.detach().as_strided((dense.numel(),), (1,)).view(torch.uint8).numpy()
    return memory.upload_bytes(device, values, shape, dense.dtype)


def host_arguments(call: DeviceCall, copies: HostCopies) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Return the arguments for the CPU. A generator is copied, so that a check draws nothing."""
    args, kwargs = map_tensors(copies, (call.args, call.kwargs))
    args, kwargs = map_tensors(_copy_of_generator, (args, kwargs), torch.Generator)
    if kwargs.get("device") is not None:
        kwargs["device"] = _CPU
    return call.op.with_numbers_as_tensors(args), kwargs


def _copy_of_generator(generator: Any) -> Any:
    return bridge.host_generator(generator).clone_state()


def call_torch(call: DeviceCall, copies: HostCopies) -> Any:
    args, kwargs = host_arguments(call, copies)
    return call_cpu_kernel(call.op, *args, **kwargs)


def _call_random(call: DeviceCall, copies: HostCopies) -> Any:
    """Run a CPU kernel so that it draws from the call's generator, or else from the device's."""
    args, kwargs = host_arguments(call, copies)
    given = call.op.by_name(call.args, call.kwargs)
    generator = bridge.host_generator(given.get("generator") or call.device.generator)
    if "generator" in kwargs:
        return call_cpu_kernel(call.op, *args, **{**kwargs, "generator": generator})
    if "generator" in given:
        at = call.op.positional.index("generator")
        return call_cpu_kernel(call.op, *args[:at], generator, *args[at + 1 :], **kwargs)
    # A few ops, such as `native_dropout`, can only draw from the CPU's generator.
    with write_lock, torch.random.fork_rng(devices=[]):
        torch.set_rng_state(generator.get_state())
        result = call_cpu_kernel(call.op, *args, **kwargs)
        generator.set_state(torch.get_rng_state())
    return result


def call_cpu_kernel(op: Op, /, *args: Any, **kwargs: Any) -> Any:
    """Run PyTorch's kernel on CPU tensors, in float64 for a dtype that only its GPU kernel has."""
    dtypes = _ONLY_ON_GPUS.get(op.base.removesuffix("_backward"), ())
    with _DisableAutocast():
        if not dtypes or op.changed or (narrow := args[0].dtype) not in dtypes:
            return op.call_torch(*args, **kwargs)
        wide = map_tensors(lambda one: one.double() if one.dtype is narrow else one, args)
        return op.call_torch(*wide, **kwargs).to(narrow)


def try_on_host(call: DeviceCall) -> Any:
    """Return or raise what the CPU would, and leave the tensors and the random state alone."""
    with tracing.paused(), torch.random.fork_rng(devices=[]):
        return call_torch(call, HostCopies(call.device, call.tensors(), call.written()))


def run_on_host(call: DeviceCall) -> Any:
    """Run the call with PyTorch's CPU kernel, and bring its results and its writes back."""
    device, written = call.device, call.written()
    read = set(map(id, call.read()))
    copies = HostCopies(device, call.tensors(), written, [t for t in written if id(t) not in read])
    result = (_call_random if call.op.is_random else call_torch)(call, copies)
    for output in tensors_in([result]):
        if output.layout is not torch.strided or output.is_nested or output.is_quantized:
            raise only_dense(call.op.name)
    originals = {}
    for tensor in filter(is_on_device, written):
        copy = copies(tensor)
        originals[id(copy)] = tensor
        if copy.shape != tensor.shape or copy.stride() != tensor.stride():
            resize(tensor, copy.shape, copy.stride() if memory_order(copy) else None)
        write(device, tensor, copy)
    return map_tensors(
        lambda t: originals[id(t)] if id(t) in originals else upload(device, t), result
    )


def resize(out: Any, shape: Any, strides: Any) -> None:
    """Give an `out` argument the layout of a result."""
    out.resize_(shape)
    if strides is not None:
        out.as_strided_(shape, strides)
