"""Each op as a `torch.library` operator, for whatever traces PyTorch. Eager calls skip this.

An operator takes the op's tensors, a fill value that the compiler holds in a tensor, its other
arguments as text, and the symbolic sizes among those. So one form fits every schema, and
numbers keep the scalar rule. An op with optional, list or written inputs takes lists of tensors.
"""

from __future__ import annotations

import itertools
import re
import sys
import threading
import zlib
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from phi_lite_registry.dispatch.inputs.call import require_op
from phi_lite_registry.dispatch.inputs.operands import map_outputs
from phi_lite_registry.dispatch.inputs.writes import gradient_error, require_fit, split_out
from phi_lite_registry.dispatch.resolution import schema_of
from phi_lite_registry.model.errors import InvalidArgumentError
from phi_lite_registry.model.schema import Schema, schema_named

from .arguments import TracedNumber, decode, encode, flat_name, has_tensor, number_in, takes_lists
from .autograd import first_with_gradient, require_no_gradient_is_lost, start_recording
from .calls import profiler_range, run_unseen
from .fakes import checked, comparable_shape, fake_result
from .tensors import numpy_dtype
from .transforms import run_as_function


class Operators(NamedTuple):
    """The two overloads of an op."""

    #: Its tag keeps a call that may synchronize with the host out of the compiler's CUDA graphs.
    waiting: Any
    capturable: Any


_library = torch.library.Library("phi_lite", "FRAGMENT")
_operators: dict[tuple[str, str], Operators] = {}
_lock = threading.Lock()


def run_through_library(op: str, inputs: tuple[Any, ...], attrs: dict[str, Any]) -> Any:
    attrs, out = split_out(schema_of(op), attrs)
    if out is not None:
        return copy_to_out(require_op(op), inputs, run_through_library(op, inputs, attrs), out)
    if torch._C._are_functorch_transforms_active():
        return run_as_function(op, inputs, attrs)
    schema = _traceable_schema(op)
    for name, value in zip(schema.inputs, inputs, strict=False):
        if name in schema.mutates and not isinstance(value, torch.Tensor):
            raise InvalidArgumentError(
                f"{op}: PyTorch is tracing this call, so it would miss the write to {name}, which "
                "is no tensor. Make it one with torch.from_numpy, outside the traced function."
            )
    needs_gradient = any(getattr(value, "requires_grad", False) for value in inputs)
    if (schema.declared or schema).mutates and needs_gradient and torch.is_grad_enabled():
        return run_as_function(op, inputs, attrs)  # an operator that writes can have no backward
    operator, arguments = operator_call(op, inputs, attrs)
    result = operator(*arguments)
    if not schema.traits.has_variable_outputs:
        return result
    is_single = len(result) == 1 and (schema.traits.is_variadic or schema.traits.output_names)
    return result[0] if is_single else tuple(result)


def operator_call(
    op: str, inputs: tuple[Any, ...], attrs: dict[str, Any]
) -> tuple[Any, tuple[Any, ...]]:
    """Return the operator that stands for a call, and its arguments."""
    schema = _traceable_schema(op)
    schema.require_inputs(len(inputs))
    operators, arguments = operators_of(schema.declared or schema), encode(schema, inputs, attrs)
    may_wait = _may_wait(schema, inputs, attrs)
    return operators.waiting if may_wait else operators.capturable, arguments


def operators_of(schema: Schema) -> Operators:
    """Return the op's operators, which the first call defines."""
    with _lock:
        key = schema.name, _signature(schema)
        if key not in _operators:
            _operators[key] = _define(schema, key[1])
        return _operators[key]


def _traceable_schema(op: str) -> Schema:
    schema = schema_named(require_op(op))
    if schema is None:
        raise InvalidArgumentError(
            f"{op}: PyTorch is tracing this call, but the op has no schema. "
            "Give it one with define_op, with a shape rule as infer=."
        )
    return schema


def _may_wait(schema: Schema, inputs: Sequence[Any], attrs: dict[str, Any]) -> bool:
    # A list or a NumPy array is uploaded on each call, which a graph can hold only if it is tiny.
    if any(isinstance(value, list | tuple | range | np.ndarray) for value in inputs):
        return True
    if any(isinstance(value, TracedNumber) for value in (*inputs, *attrs.values())):
        return True  # a replay would not read its new value
    if by_shape := schema.traits.waits_by_shape:
        specs, attrs = checked(schema, inputs, attrs)
        return by_shape(*(spec.shape for spec in specs), **attrs)
    is_complete = attrs.keys() <= schema.attrs.keys()  # if not, the call is about to be refused
    return not is_complete or schema.may_wait(attrs)


def copy_to_out(op: str, inputs: Sequence[Any], result: Any, out: Any) -> Any:
    """Write with PyTorch's own op, which a tracer understands and a compiler can fuse."""
    if not isinstance(out, torch.Tensor) or out.device != result.device:
        found = f"on {out.device}" if isinstance(out, torch.Tensor) else f"a {type(out).__name__}"
        raise InvalidArgumentError(
            f"{op}: out is {found}, but the result is a tensor on {result.device}. "
            "Pass one of those, or leave out= away."
        )
    if result.requires_grad or (out.requires_grad and torch.is_grad_enabled()):
        raise gradient_error(op, first_with_gradient(op, inputs) if result.requires_grad else "out")
    shape, out_shape = comparable_shape(result), comparable_shape(out)
    require_fit(op, shape, numpy_dtype(result.dtype), out_shape, numpy_dtype(out.dtype))
    return out.copy_(result)


def _signature(schema: Schema) -> str:
    """Return the operator's arguments and results, in the language of PyTorch's schemas."""
    inputs = [f"Tensor? {name}" for name in schema.inputs]
    if takes_lists(schema):
        inputs = ["Tensor[] inputs", *["Tensor(a!)[] written"] * bool(schema.mutates)]
    elif schema.traits.is_variadic:
        inputs[-1] = f"Tensor[] {schema.inputs[-1]}"
    # The compiler can make a write functional only if no result is optional.
    results = ["Tensor" if schema.mutates else "Tensor?"] * len(schema.outputs)
    outputs = "Tensor" if len(results) == 1 else f"({', '.join(results)})"
    if schema.traits.has_variable_outputs:
        outputs = "Tensor[]"
    return f"({', '.join(inputs)}, Tensor? _fill, str _literals, SymInt[] _sizes) -> {outputs}"


def _define(schema: Schema, signature: str) -> Operators:
    op = schema.name
    name = re.sub(r"\W|^(?=\d)", "_", op, flags=re.ASCII)
    if not schema.traits.is_built_in:
        # Two ops may share `name`, and one may be defined again with other inputs. A saved program
        # must find the right one in any process, so the order of definition cannot tell them apart.
        # They cannot be overloads of one name, on which PyTorch 2.13 aborts at exit.
        name += f"_{zlib.crc32(ascii((op, signature)).encode()):08x}"
    for full_name, tags in (name, [torch.Tag.cudagraph_unsafe]), (f"{name}.capturable", []):
        _library.define(full_name + signature, tags=(torch.Tag.pt2_compliant_tag, *tags))
        _library.impl(full_name, partial(_run, op), "CompositeExplicitAutograd")
        qualified = f"phi_lite::{full_name}"
        torch.library.register_fake(qualified, partial(_run_fake, op), lib=_library)
        if schema.mutates:
            continue
        if schema.outputs:
            torch.library.register_autograd(
                qualified, _backward, setup_context=partial(_record, op), lib=_library
            )
        else:  # the compiler would drop a call that has no visible effect
            _library._register_effectful_op(qualified, torch.library.EffectType.ORDERED)
    packet = getattr(torch.ops.phi_lite, name)
    return Operators(packet.default, packet.capturable)


def _schema_of_call(op: str, arguments: Sequence[Any]) -> Schema:
    schema = _traceable_schema(op)
    return _traceable_schema(flat_name(schema, arguments)) if takes_lists(schema) else schema


def _run(op: str, *arguments: Any) -> Any:
    schema = _schema_of_call(op, arguments)
    inputs, attrs = decode(schema, arguments, number_in)
    if not schema.traits.is_built_in:
        return _run_plugin_op(schema, inputs, attrs)
    result = run_unseen(op, *inputs, **attrs)
    if not schema.traits.has_variable_outputs:
        return result
    # An operator's results may not share memory, and the compiler counts on their alignment.
    results = result if isinstance(result, tuple) else (result,)
    return [
        one.clone() if one._is_view() or one.storage_offset() or one.data_ptr() % 16 else one
        for one in results
    ]


def _run_plugin_op(schema: Schema, inputs: Sequence[Any], attrs: dict[str, Any]) -> Any:
    inputs = inputs if schema.arrangement is None else schema.arrangement.grouped(inputs)
    with profiler_range(schema.name):  # the operator's own name is mangled
        result = run_unseen(schema.name, *inputs, **attrs)
    # The compiler was promised C order, which a kernel that works on tensors may not keep.
    return map_outputs(torch.Tensor.contiguous, result) if schema.outputs else None


def _run_fake(op: str, *arguments: Any) -> Any:
    schema = _schema_of_call(op, arguments)
    result = fake_result(schema, *decode(schema, arguments))
    if not schema.traits.has_variable_outputs:
        return result
    return list(result) if isinstance(result, tuple) else [result]


def _record(op: str, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    _keep_out_of_autograd_cache()
    schema = ctx.schema = _schema_of_call(op, inputs)
    # Where an operator has a list of tensors, autograd takes an empty list for another one.
    has_list = schema.traits.is_variadic or takes_lists(schema)
    ctx.gradient_of_sizes = [] if has_list and not inputs[-1] else None
    ctx.has_tensor = [has_tensor(name, inputs) for name in schema.inputs]
    operands, attrs = decode(schema, inputs)
    specs, attrs = checked(schema, operands, attrs)
    shapes, dtypes = tuple(spec.shape for spec in specs), [spec.dtype for spec in specs]
    recording = start_recording(schema, operands, attrs, shapes, dtypes)
    if recording is None:
        require_no_gradient_is_lost(
            flat_name(schema.declared or schema, inputs), operands, attrs, output
        )
    else:
        recording.save(ctx, decode(schema, inputs, lambda tensor: tensor)[0], output)


def _keep_out_of_autograd_cache() -> None:
    """Stop Inductor from replaying the gradient that an op had in an earlier process.

    Its cache of backward graphs skips a graph that calls `run`. It takes one that holds the
    operator itself, as an exported program does, and knows the operator only by name. The cache of
    compiled code stays on, since its key is the traced gradient.
    """
    dynamo = sys.modules.get("torch._dynamo.utils")
    node = None if dynamo is None else dynamo.get_current_node()
    if node is not None and isinstance(node.target, torch._ops.OpOverload):
        torch._functorch.config.enable_autograd_cache = False
        torch._functorch.config.enable_remote_autograd_cache = False


def _backward(ctx: Any, *douts: Any) -> Any:
    schema = ctx.schema
    gradients = ctx.recording.gradients(
        ctx, douts[0] if schema.traits.has_variable_outputs else douts
    )
    if takes_lists(schema):
        gradients = [list(itertools.compress(gradients, ctx.has_tensor))]
    elif schema.traits.is_variadic:
        last = len(schema.inputs) - 1
        gradients[last:] = [gradients[last:]]
    return *gradients, None, None, ctx.gradient_of_sizes
