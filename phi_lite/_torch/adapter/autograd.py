"""Puts an op's `gradient` into PyTorch's graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._C import DisableTorchFunctionSubclass

from phi_lite_registry.catalog.options import overrides
from phi_lite_registry.dispatch.inputs.operands import unwrap
from phi_lite_registry.dispatch.inputs.writes import gradient_error, written_gradient_error
from phi_lite_registry.dispatch.resolution import resolve
from phi_lite_registry.dispatch.route import Route
from phi_lite_registry.model.dtypes import DType, cast_host_array
from phi_lite_registry.model.errors import InvalidArgumentError
from phi_lite_registry.model.literals import list_as, read_list, scalar_kind
from phi_lite_registry.model.schema import Schema, input_name
from phi_lite_registry.trace.tracing import open_traces, resume

from ..._ops.gradients import ForwardCall, backward_of, kept_names, one_for_each
from . import host, torch_adapter
from .batched_gradients import for_each_in_batch, is_batched
from .tensors import torch_dtype


def check_and_record(op: str, inputs: tuple[Any, ...], attrs: dict[str, Any]) -> Any:
    """Run a call in which some input needs a gradient, on the Python path."""
    unwrapped = unwrap(op, torch_adapter, inputs)
    route, attrs, arrays, shapes, out = resolve(op, unwrapped, attrs, torch_adapter)
    if out is not None and torch.is_inference_mode_enabled():
        return route.run_into(inputs, attrs, out, arrays)
    if out is not None:
        raise gradient_error(route.call.op, first_with_gradient(route.call.op, inputs))
    return record(route, inputs, attrs, shapes, arrays)


def record(
    route: Route,
    inputs: tuple[Any, ...],
    attrs: dict[str, Any],
    shapes: tuple[Any, ...],
    arrays: Sequence[Any] | None = None,
) -> Any:
    """Run a checked call in which some input needs a gradient."""
    if torch.is_inference_mode_enabled():  # which `enable_grad` does not undo
        return route.run(inputs, attrs, arrays)
    call = route.call
    recording = start_recording(call.schema, inputs, attrs, shapes, call.dtypes)
    if call.schema is not None and call.schema.mutates:
        require_writes_lose_no_gradient(call.op, call.schema, inputs, recording)
    if recording is not None:
        return _apply((recording, route, attrs, arrays), *inputs)
    result = route.run(inputs, attrs, arrays)
    require_no_gradient_is_lost(call.op, inputs, attrs, result)
    return result


def require_no_gradient_is_lost(
    op: str, inputs: Sequence[Any], attrs: Mapping[str, Any], result: Any
) -> None:
    """Raise if a call with no gradient gave floats. Indices, counts and masks lose none."""
    if any(map(_is_inexact, _as_tuple(result))):
        name = first_with_gradient(op, inputs)
        shown = ", ".join(f"{key}={value!r}" for key, value in attrs.items())
        raise InvalidArgumentError(
            f"{op}: {name} needs a gradient, but the op has none{shown and f' for {shown}'}. "
            f"Pass {name}.detach() if the gradient is not wanted."
        )


def require_writes_lose_no_gradient(
    op: str, schema: Schema, inputs: Sequence[Any], recording: Recording | None
) -> None:
    """Refuse a write that autograd would need to know of. Some input needs a gradient."""
    for name in schema.mutates:
        written = inputs[schema.inputs.index(name)]
        if not isinstance(written, Tensor):
            continue
        if written.requires_grad:
            raise written_gradient_error(op, name)
        if recording is None and _is_inexact(written):
            source = first_with_gradient(op, inputs)
            raise InvalidArgumentError(
                f"{op}: {source} needs a gradient, but none flows through the write to {name}. "
                f"Pass {source}.detach(), or call it where gradients are off."
            )


def first_with_gradient(op: str, inputs: Sequence[Any]) -> str:
    """Return the name of the first input that needs a gradient."""
    needs = [getattr(value, "requires_grad", False) for value in inputs]
    return input_name(op, needs.index(True))


def start_recording(
    schema: Schema | None,
    inputs: Sequence[Any],
    attrs: Mapping[str, Any],
    shapes: tuple[Any, ...],
    dtypes: Sequence[DType],
) -> Recording | None:
    """Return `None` if the op has no gradient for this checked call."""
    if schema is None or schema.gradient is None or not schema.outputs:
        return None
    needs, given = [], []
    for value in inputs:
        need = getattr(value, "requires_grad", False)
        needs.append(need)
        given.append(value.dtype if need else None)
    call = ForwardCall(tuple(needs), shapes, attrs, torch)
    backward = backward_of(schema, call)
    return None if backward is None else Recording(schema, backward, call.needs, given, dtypes)


class Recording:
    """What a forward call leaves for its backward pass. The tensors are kept in `ctx`.

    A small call spends most of its time here, so whatever can wait is left to `gradients`.
    """

    def __init__(
        self,
        schema: Schema,
        backward: Callable[..., Any],
        needs: tuple[bool, ...],
        given: Sequence[Any],
        dtypes: Sequence[DType],
    ) -> None:
        self._schema, self._backward, self._needs = schema, backward, needs
        # The dtype in which each input that needs a gradient came, and those that the kernel got.
        self._given, self._dtypes = given, dtypes
        self._names = kept_names(schema, backward)
        self._settings = overrides.get(), open_traces.get()

    def save(self, ctx: Any, inputs: Sequence[Any], result: Any) -> None:
        schema = self._schema
        kept = []
        for name in self._names:
            if name not in schema.inputs:
                kept.append(_as_tuple(result)[schema.outputs.index(name)])
            elif isinstance(value := inputs[position := schema.inputs.index(name)], Tensor):
                kept.append(value)
            else:
                device = inputs[self._needs.index(True)].device
                kept.append(_tensor_from(value, self._dtypes[position], device))
        ctx.save_for_backward(*kept)
        ctx.recording = self
        self._facts = None
        if type(result) is not Tensor:
            # Autograd would make up a gradient for each count and index too, and fill it.
            ctx.set_materialize_grads(False)
            self._facts = [
                (output.shape, output.dtype, output.device) if _is_inexact(output) else None
                for output in _as_tuple(result)
            ]

    def gradients(self, ctx: Any, douts: Sequence[Any]) -> list[Any]:
        """Return each input's gradient. Autograd itself sums over broadcast axes and casts back."""
        if self._facts is not None:
            douts = [
                _zeros(*facts) if dout is None and facts else dout
                for dout, facts in zip(douts, self._facts, strict=True)
            ]
        kept = dict(zip(self._names, ctx.saved_tensors, strict=True))
        if any(map(is_batched, douts)):
            found = for_each_in_batch(lambda each: self._run_backward(each, kept), douts)
        else:
            found = self._run_backward(douts, kept)
        if len(found) != len(self._needs):
            one_for_each(self._schema.name, self._schema.inputs, found)
        gradients = [one if need else None for one, need in zip(found, self._needs, strict=True)]
        for position, one in enumerate(gradients):
            if one is not None and one.is_complex() and not self._given[position].is_complex:
                gradients[position] = one.real
        return gradients

    def _run_backward(self, douts: Sequence[Any], kept: Mapping[str, Any]) -> Sequence[Any]:
        # On CUDA this is one of autograd's threads, which has neither options nor traces.
        options, traces = self._settings
        if any(name == "kernel" for name, _ in options):  # it pins the forward op alone
            options = tuple(option for option in options if option[0] != "kernel")
        options_token = overrides.set(options)
        traces_token = resume(traces)
        try:
            with DisableTorchFunctionSubclass():  # no subclass sees PyTorch's own backward passes
                return _as_tuple(self._backward(*douts, **kept))
        finally:
            open_traces.reset(traces_token)
            overrides.reset(options_token)


class PhiLite(torch.autograd.Function):  # type: ignore[misc]
    """Shows in a graph as `PhiLiteBackward`."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Recording, Route, dict[str, Any], Any], *inputs: Any) -> Any:
        recording, route, attrs, arrays = call
        result = route.run(inputs, attrs, arrays)
        recording.save(ctx, inputs, result)
        return result

    @staticmethod
    def backward(ctx: Any, *douts: Any) -> Any:
        return None, *ctx.recording.gradients(ctx, douts)


# The C++ method itself. Its Python wrapper serves torch.func, which never gets this far.
_apply = super(torch.autograd.Function, PhiLite).apply


def _as_tuple(result: Any) -> Sequence[Any]:
    return result if isinstance(result, tuple | list) else (result,)


def _is_inexact(output: Any) -> bool:
    return output is not None and bool(output.is_floating_point() or output.is_complex())


def _zeros(shape: Any, dtype: Any, device: Any) -> Any:
    return torch.zeros((), dtype=dtype, device=device).expand(shape)


def _tensor_from(value: Any, dtype: DType, device: Any) -> Any:
    """Copy an input that is no tensor, since autograd could not see it change."""
    if scalar_kind(value) != "?" or isinstance(value, torch.SymInt):
        number = value.item() if isinstance(value, np.generic) else value
        return torch.full((), number, dtype=torch_dtype(dtype), device=device)
    if isinstance(value, np.ndarray):
        values = cast_host_array(np.asarray(value), dtype)
    else:
        values = list_as("", "", read_list("", "", value), dtype)
    return host.tensor_of(values).to(device)
