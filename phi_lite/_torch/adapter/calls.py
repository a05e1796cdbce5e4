"""Sends a call on tensors from the Python path to its kernel, to autograd or to torch.library."""

from __future__ import annotations

from typing import Any

from torch import Tensor, is_grad_enabled
from torch._C import _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack
from torch._C._functorch import is_functorch_wrapped_tensor, unwrap_if_dead
from torch._C._profiler import _RecordFunctionFast
from torch.autograd import forward_ad, profiler
from torch.compiler import is_dynamo_compiling

from phi_lite_registry.dispatch.inputs.float8 import float8_call
from phi_lite_registry.dispatch.resolution import schema_of
from phi_lite_registry.dispatch.run import run, unseen_runner
from phi_lite_registry.model.errors import InvalidArgumentError
from phi_lite_registry.model.schema import input_name
from phi_lite_registry.plugin.adapter import Proceed

from . import torch_adapter
from .arguments import TracedNumber
from .autograd import check_and_record
from .native import is_compiling, is_tracing_before_dispatch
from .subclasses import grouped_variadic, overriding, run_override, with_items
from .tensors import FLOAT8_DTYPES, is_wrapper, why_refused

run_unseen = unseen_runner(torch_adapter)


def call(op: str, inputs: tuple[Any, ...], attrs: dict[str, Any], proceed: Proceed) -> Any:
    # After a graph break at `run`, torch.compile reads on to here, or skips to the next frame.
    if is_dynamo_compiling() or is_compiling():
        from .compiling import run_uncompiled

        return run_uncompiled(op, *inputs, **attrs)
    schema = schema_of(op)
    if tensors := overriding(with_items((*inputs, *attrs.values()))):
        if schema is not None and schema.arrangement is not None:
            inputs = tuple(schema.arrangement.grouped(inputs))
        elif schema is not None and schema.traits.is_variadic:
            inputs = grouped_variadic(schema.inputs, inputs)
        return run_override(op, tensors, inputs, attrs)
    inputs = torch_adapter._prepared(schema, inputs)
    has_float8 = any(isinstance(one, Tensor) and one.dtype in FLOAT8_DTYPES for one in inputs)
    if has_float8 and (on_bytes := float8_call(schema, inputs, attrs)):
        return on_bytes.run(run)
    is_intercepted = _len_torch_dispatch_stack() or _is_tracing() or is_tracing_before_dispatch()
    is_intercepted = is_intercepted or any(
        type(one) is TracedNumber for one in (*inputs, *attrs.values())
    )
    if _are_functorch_transforms_active():
        return _run_intercepted(op, inputs, attrs)
    if any(isinstance(one, Tensor) and is_functorch_wrapped_tensor(one) for one in inputs):
        # The function that `vjp` returns runs after its transform has ended.
        inputs = tuple(unwrap_if_dead(one) if isinstance(one, Tensor) else one for one in inputs)
    if forward_ad._current_level >= 0:
        _require_supported(op, inputs)
    needs_gradient = False
    for value in inputs:
        if type(value) is not Tensor:
            if not isinstance(value, Tensor):
                continue
            is_intercepted = is_intercepted or is_wrapper(value)
        if value.requires_grad:
            needs_gradient = is_grad_enabled()
    if is_intercepted:  # PyTorch must see the op, or a tracer would keep its result as a constant
        _require_supported(op, inputs)
        return _run_intercepted(op, inputs, attrs)
    if profiler._is_profiler_enabled:
        with profiler_range(op):
            if needs_gradient:
                return check_and_record(op, inputs, attrs)
            return run_unseen(op, *inputs, **attrs)  # so that the profile times the native path
    if needs_gradient:
        return check_and_record(op, inputs, attrs)
    return proceed(op, inputs, attrs)


def profiler_range(op: str) -> Any:
    """Return a range called `phi_lite::NAME`, unless the op's name has a namespace of its own."""
    return _RecordFunctionFast(str(op) if "::" in op else f"phi_lite::{op}")


def _run_intercepted(op: str, inputs: tuple[Any, ...], attrs: dict[str, Any]) -> Any:
    from .library import run_through_library

    try:
        return run_through_library(op, inputs, attrs)
    except Exception as error:
        # A subclass needs a rule for each operator, and says in its own way that it has none.
        if type(error) not in (AssertionError, NotImplementedError, RuntimeError, TypeError):
            raise
        _refuse_subclasses(op, inputs, attrs, error)
        raise


def _refuse_subclasses(
    op: str, inputs: tuple[Any, ...], attrs: dict[str, Any], cause: Exception
) -> None:
    named = [(input_name(op, at), one) for at, one in enumerate(inputs)]
    for name, value in [*named, *attrs.items()]:
        kind = type(value)
        is_of_tracer = kind.__module__.startswith("torch._subclasses")
        if isinstance(value, Tensor) and is_wrapper(value) and not is_of_tracer:
            methods = [one for one in ("full_tensor", "get_data") if hasattr(kind, one)]
            raise InvalidArgumentError(
                f"{op}: {name} is a {kind.__name__}, a tensor subclass that does not support "
                "phi-lite's ops. Pass ordinary tensors"
                + (f", such as {name}.{methods[0]}()." if methods else ".")
            ) from cause


def _require_supported(op: str, inputs: tuple[Any, ...]) -> None:
    for position, value in enumerate(inputs):
        if isinstance(value, Tensor) and (problem := why_refused(value)):
            raise InvalidArgumentError(f"{op}: cannot take {input_name(op, position)}. {problem}")
