"""Ops that PyTorch writes in terms of others, where a device needs another course than CUDA's."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch._C import DispatchKey, _AutoDispatchBelowAutograd
from torch.autograd import forward_ad

from phi_lite_registry.trace import tracing

from ..aten.operators import tensors_in
from .devices import MixedDevicesError, devices
from .kernels import kernel_choices, kernels_of
from .ops import DECLINED, IMPLICIT_KEY, DeviceCall, Op, op_of, serving
from .placement import call_of
from .serving import first_result

aten = torch.ops.aten
#: Ops of many pieces, which a trace names even before the backend has a kernel of them.
WORTH_A_KERNEL = {
    "aten::scaled_dot_product_attention",
    "aten::rms_norm",
    "aten::cross_entropy_loss",
}


def serve_composite(op: Op, /, *args: Any, **kwargs: Any) -> Any:
    """Try the backend's kernel, and then PyTorch's definition.

    An op such as `linear` has no derivative of its own. Autograd records its pieces, so the kernel
    is passed over when a gradient is needed. `jit.trace` records the pieces of `conv2d` too.
    """
    args, kwargs = op.filled(args, kwargs)
    try:
        call = call_of(op, args, kwargs)
    except MixedDevicesError:  # some of these ops allow that, and the pieces refuse it for the rest
        return _by_pieces(op, args, kwargs)
    if not tracing.open_traces.get():
        return _serve(call)
    place, before = call.device.place, serving.fallbacks
    with tracing.dispatching(op.name, place, None):
        result = _serve(call)
        if serving.fallbacks > before:  # so a summary names the one kernel that would end them
            tracing.record("fallback", op.name, place)
        return result


def _serve(call: DeviceCall) -> Any:
    op, device, args, kwargs = call
    stays = kwargs.get("device") in (None, device.torch)
    if stays and (op.composite_key != IMPLICIT_KEY or not _records_pieces(args)):
        with _AutoDispatchBelowAutograd():
            result = first_result(kernel_choices(call), lambda _: DECLINED, call)
        if result is not DECLINED:
            return result
    return _by_pieces(op, args, kwargs)


def _by_pieces(op: Op, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    key = getattr(DispatchKey, str(op.composite_key))
    return op.overload._op_dk(key, *op.with_numbers_as_tensors(args), **kwargs)


def _records_pieces(args: tuple[Any, ...]) -> bool:
    is_recorded = torch.is_grad_enabled() and any(one.requires_grad for one in tensors_in(args))
    return bool(is_recorded or forward_ad._current_level >= 0 or torch._C._is_tracing())


def _dropout(x: Any, p: float, train: bool) -> Any:
    """Without a fused kernel, do as the CPU does, so that a seed gives the same bits."""
    is_fused = kernels_of(op_of(aten.native_dropout.default), devices[x.get_device()])
    if is_fused or not (train and 0 < p < 1 and x.numel()):
        return aten.dropout.default._op_dk(DispatchKey.CompositeImplicitAutograd, x, p, train)
    return x * torch.empty_like(x).bernoulli_(1 - p).div_(1 - p)


def _with_bias(gates: Any, bias: Any) -> Any:
    return gates if bias is None else gates + bias


def _lstm_cell(
    input_gates: Any, hidden_gates: Any, cell: Any, input_bias: Any = None, hidden_bias: Any = None
) -> Any:
    gates = _with_bias(hidden_gates, hidden_bias) + _with_bias(input_gates, input_bias)
    admit, forget, candidate, emit = gates.chunk(4, 1)
    cell = forget.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * cell.tanh(), cell, cell.new_empty(0)


def _gru_cell(
    input_gates: Any, hidden_gates: Any, state: Any, input_bias: Any = None, hidden_bias: Any = None
) -> Any:
    ours = _with_bias(input_gates, input_bias).chunk(3, 1)
    carried = _with_bias(hidden_gates, hidden_bias).chunk(3, 1)
    reset, update = (carried[0] + ours[0]).sigmoid(), (carried[1] + ours[1]).sigmoid()
    candidate = (ours[2] + carried[2] * reset).tanh()
    return (state - candidate) * update + candidate, state.new_empty(0)


def _may_replace_data(tensor: Any, other: Any) -> bool:
    """Let `Module.to` move a parameter with `.data =`, which keeps tied weights tied."""
    return all(
        one.layout is torch.strided
        and not (one.is_meta or one.is_nested or one.is_quantized)
        and not torch._C._dispatch_keys(one).has(DispatchKey.Python)
        for one in (tensor, other)
    )


#: By op, a definition that runs above autograd, in place of PyTorch's.
DEFINITIONS: dict[str, Callable[..., Any]] = {
    "aten::dropout": _dropout,
    # PyTorch expects these two of every accelerator, and has no CPU kernels for them.
    "aten::_thnn_fused_lstm_cell": _lstm_cell,
    "aten::_thnn_fused_gru_cell": _gru_cell,
    "aten::_has_compatible_shallow_copy_type": _may_replace_data,
    # This keeps TransformerEncoder from its path for nested tensors.
    "aten::_nested_tensor_from_mask_left_aligned": lambda tensor, mask: False,
}
