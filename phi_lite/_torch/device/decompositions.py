"""Serves a call with PyTorch's decomposition of the op, if the backend has all of its pieces."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

from phi_lite_registry.catalog import table

from ..aten.operators import PREFIX, dtype_name
from ..aten.selection import Choice
from .copies import copy_choices
from .devices import Device
from .kernels import as_new_result, kernels_of
from .ops import DECLINED, DeviceCall, Op, op_of, serving
from .results import UNKNOWN, as_meta, expected_of, signature_of
from .translations import translation_choices

_LIMIT = 4096
#: By a call's signature without its sizes.
_is_complete: dict[Hashable, bool] = {}
table.on_change(_is_complete.clear)


def decomposition_choices(call: DeviceCall) -> Iterator[Choice]:
    key = "decomposition of " + call.op.name
    if key not in serving.ops and _can_decompose(call):
        note = "PyTorch's decomposition serves it, since the backend has all the pieces."
        yield Choice(None, partial(_decompose, call, key), note)


def _decompose(call: DeviceCall, key: str) -> Any:
    expected = expected_of(call)
    if expected is UNKNOWN or any(tensor.is_cpu for tensor in call.tensors()):
        return DECLINED
    try:
        serving.ops.add(key)  # some decompositions end in their own op, for some shapes
        result = decomposition_table[call.op.overload](*call.args, **call.kwargs)
    finally:
        serving.ops.discard(key)
    if result is NotImplemented:
        return DECLINED
    if isinstance(result, torch.Tensor):
        return as_new_result(call, result, expected)
    pairs = zip(result, expected, strict=True)
    return tuple(one if one is None else as_new_result(call, one, spec) for one, spec in pairs)


def _decomposition_of(op: Op) -> Callable[..., Any] | None:
    # A decomposition draws other random numbers than the CPU's kernel.
    found: Callable[..., Any] | None = decomposition_table.get(op.overload)
    return None if op.changed or op.is_random or not op.name.startswith(PREFIX) else found


def _can_decompose(call: DeviceCall) -> bool:
    """Return whether the op has a decomposition, and the backend has all of its pieces."""
    if (decompose := _decomposition_of(call.op)) is None:
        return False
    key, _ = signature_of(call)
    is_complete = _is_complete.get(key)
    if is_complete is None:
        generation = table.generation
        is_complete = _has_aten_kernels(call.device) and _dry_run(call, decompose)
        table.remember(_is_complete, key, is_complete, generation, _LIMIT)
    return is_complete


def _has_aten_kernels(device: Device) -> bool:
    """Without any, few decompositions are complete, and finding them would import much."""
    backend = device.place.backend
    return any(k.backend == backend and k.op.startswith(PREFIX) for k in table.all_kernels())


def _dry_run(call: DeviceCall, decompose: Callable[..., Any]) -> bool:
    expected_of(call)  # a bad call raises here, and so does not settle the course of good ones
    args, kwargs = as_meta(call)
    try:
        with _Pieces(call.device, call.op):
            return decompose(*args, **kwargs) is not NotImplemented
    except Exception:  # a piece is missing, or the decomposition reads data or refuses the call
        return False


class _Pieces(TorchDispatchMode):  # type: ignore[misc]
    """Follows a decomposition on tensors with no data, and raises at an op that would fall back."""

    def __init__(self, device: Device, op: Op) -> None:
        super().__init__()
        self._device, self._open = device, [op]

    def __torch_dispatch__(
        self, overload: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        op, kwargs = op_of(overload), kwargs or {}
        call = DeviceCall(op, self._device, *op.filled(tuple(args), kwargs))
        if self._runs_on_device(call):
            return overload(*args, **kwargs)
        if op.composite_key is not None:
            key = getattr(torch._C.DispatchKey, op.composite_key)
            with self:
                return overload._op_dk(key, *op.with_numbers_as_tensors(call.args), **call.kwargs)
        whole = op.functional or op
        decompose = _decomposition_of(whole)
        if decompose is None or whole in self._open:
            raise NotImplementedError(op.name)
        self._open.append(whole)
        with self:
            decompose(*args, **{name: v for name, v in kwargs.items() if name not in op.outs})
        self._open.pop()
        return overload(*args, **kwargs)

    def _runs_on_device(self, call: DeviceCall) -> bool:
        op = call.op
        if op.overload.is_view or call.is_upload():
            return True
        if op.name == "aten::copy_" and call.args[0].dtype != call.args[1].dtype:  # a cast
            op, call = op_of(torch.ops.aten._to_copy.default), call._replace(args=call.args[1:2])
        elif op.name == "aten::copy_" or any(copy_choices(call)):
            return True
        elif op.name == "aten::_to_copy":
            return False  # it ends in copy_
        overloads = [overload for overload in (op, op.functional) if overload is not None]
        overloads += [overload.with_tensors for overload in overloads if overload.with_tensors]
        dtype = dtype_name(call.dtype)
        return any(
            any(translation_choices(call._replace(op=overload)))
            or any(dtype in kernel.dtypes for kernel in kernels_of(overload, self._device))
            for overload in overloads
        )
