"""Checks a call before a backend's code sees it, and works out its results' shapes and dtypes."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import torch

from phi_lite_registry.catalog import table

from ..aten.operators import map_tensors
from . import host
from .devices import bridge
from .ops import DeviceCall

#: What `expected_of` gives for an op whose results depend on the data, such as `nonzero`.
UNKNOWN: Any = object()

_DATA_DEPENDENT = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
_LIMIT = 4096
_expected: dict[Hashable, Any] = {}


#: A shape and its strides.
Layout = tuple[tuple[int, ...], tuple[int, ...]]


@dataclass(slots=True)
class TensorSpec:
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: Any

    @classmethod
    def of(cls, tensor: Any) -> TensorSpec:
        return cls(tuple(tensor.shape), tensor.stride(), tensor.dtype)


def signature_of(call: DeviceCall, has_sizes: bool = False) -> tuple[Hashable, Layout | None]:
    """Return a key that calls share if they get the same kernel and the same result dtypes.

    With `has_sizes`, they are also equally valid, and their results have the same shapes. PyTorch's
    shape functions take 100 us or more, so this also returns the layout of a pointwise result.
    """
    op, device, args, kwargs = call
    key, layout = bridge.signature((*args, *kwargs.values()), has_sizes, op.is_pointwise)
    is_plain = op.is_pointwise and not op.changed and "memory_format" not in kwargs
    return (op, device, torch.get_default_dtype(), key), layout if is_plain else None


def expected_of(call: DeviceCall) -> Any:
    """Return the results, with a spec for each tensor, or raise PyTorch's error for the call."""
    key, layout = signature_of(call, has_sizes=not call.op.is_pointwise)
    if call.op.is_pointwise and layout is None:
        key, _ = signature_of(call, has_sizes=True)
    if (found := _expected.get(key)) is None:
        table.remember(_expected, key, found := _infer(call), table.generation, _LIMIT)
    return (
        map_tensors(lambda spec: TensorSpec(*layout, spec.dtype), found, TensorSpec)
        if layout
        else found
    )


def expected_on_host(call: DeviceCall) -> Any:
    if not torch._C._dispatch_has_computed_kernel_for_dispatch_key(call.op.name, "CPU"):
        return UNKNOWN
    return map_tensors(TensorSpec.of, host.try_on_host(call))


def as_meta(call: DeviceCall) -> tuple[tuple[Any, ...], dict[str, Any]]:
    args, kwargs = map_tensors(_meta_like, (call.args, dict(call.kwargs)))
    if kwargs.get("device") is not None:
        kwargs["device"] = torch.device("meta")
    return call.op.with_numbers_as_tensors(args), kwargs


def _meta_like(tensor: Any) -> Any:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def _infer(call: DeviceCall) -> Any:
    op = call.op
    is_data_dependent = not _DATA_DEPENDENT.isdisjoint(op.overload.tags)
    # The shape functions let through mixtures of dtypes that the CPU's kernels refuse.
    inexact = {t.dtype for t in call.tensors() if t.is_floating_point() or t.is_complex()}
    if op.is_pointwise or len(inexact) < 2:
        try:
            args, kwargs = as_meta(call)
            return map_tensors(TensorSpec.of, op.overload(*args, **kwargs))
        except NotImplementedError:
            if is_data_dependent:
                return UNKNOWN
        except Exception:  # the CPU raises the error that users know, or shows that there is none
            pass
    found = expected_on_host(call)
    return UNKNOWN if is_data_dependent else found


def with_strides(tensor: Any, spec: Any) -> Any:
    """Return `tensor`, or a copy of it that is laid out as the CPU's result would be."""
    if (
        not isinstance(spec, TensorSpec)
        or tensor.shape != spec.shape
        or tensor.stride() == spec.strides
    ):
        return tensor
    copy = tensor.new_empty_strided(spec.shape, spec.strides)
    return copy.copy_(tensor)
