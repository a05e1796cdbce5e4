"""The `run` that torch.compile reads in place of the native one.

The compiler turns a NumPy scalar into a 0-d array, and that into a tensor, which would lose the
scalar rule. So this module marks such values on their way into the graph.

After a graph break, the compiler may run any of these functions as plain Python, on real values.
"""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

from phi_lite_registry.catalog.namespaces import namespace_of
from phi_lite_registry.dispatch.decision import decide
from phi_lite_registry.dispatch.inputs.containers import is_container, run_on_container
from phi_lite_registry.dispatch.resolution import resolve, schema_of
from phi_lite_registry.dispatch.route import Route
from phi_lite_registry.dispatch.run import python_run, run
from phi_lite_registry.model.dtypes import kind_of
from phi_lite_registry.model.errors import InvalidArgumentError
from phi_lite_registry.model.literals import scalar_as

from .arguments import FILL, TracedNumber
from .native import never_compile
from .subclasses import grouped_variadic, overriding, run_override
from .tensors import FLOAT8_DTYPES


def _run_eagerly(op: str, /, *inputs: Any, **attrs: Any) -> Any:
    if not any(isinstance(value, torch.Tensor) for value in inputs):
        _require_no_overflow(op, inputs)
    attrs = {name: _as_before_the_graph(value) for name, value in attrs.items()}
    # The native path would check a traced fill as it is, before the adapter could read it.
    runner = python_run if isinstance(attrs.get(FILL), TracedNumber) else run
    return runner(op, *map(_as_before_the_graph, inputs), **attrs)


def _require_no_overflow(op: str, inputs: tuple[Any, ...]) -> None:
    """Refuse a value out of a graph that overflows as a scalar, and would not as a 0-d array.

    Only a call without tensors tells the two apart, and the graph has lost which one it was.
    """
    schema = schema_of(op)
    if schema is None or schema.traits.movement is None or len(inputs) != len(schema.inputs):
        return
    data = {name: inputs[schema.inputs.index(name)] for name in schema.traits.movement.data}
    for (name, value), (_, other) in itertools.permutations(data.items(), 2):
        number = _as_before_the_graph(value)
        is_inexact = isinstance(other, np.ndarray) and kind_of(other.dtype) in "fc"
        if number is value or not is_inexact or not np.isfinite(number):
            continue
        if not np.isfinite(scalar_as(op, name, number, other.dtype)):
            raise InvalidArgumentError(
                f"{op}: {name} holds {number}, which overflows {other.dtype} if it is a NumPy "
                "scalar, and torch.compile has lost whether it is one or a 0-d array. "
                f"Pass {name}.item() or {name}.reshape(1)."
            )


def _as_before_the_graph(value: Any) -> Any:
    """Restore a NumPy scalar, which comes out of a compiled graph as a 0-d view of a tensor."""
    return value[()] if _is_0d(value) and isinstance(value.base, torch.Tensor) else value


run_uncompiled = torch.compiler.disable(_run_eagerly)
# The compiler skips a typed function that has only numbers and lists for arguments. It would
# then compile the NumPy code below it, the kernel included.
never_compile(decide, resolve, Route.run, Route.run_into)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _facts_of(op: str) -> tuple[str, tuple[str, ...], tuple[str, ...], str]:
    """Return the kind of op, its inputs, those that are lists, and the one that is coordinates."""
    schema = schema_of(op)
    if schema is None:
        return "aten" if namespace_of(op) else "opaque", (), (), ""
    if schema.traits.is_built_in:
        kind = "variadic" if schema.traits.is_variadic else "built-in"
        kind = "sized" if schema.traits.default_size else kind
    else:
        kind = "plugin" if schema.infer or not schema.outputs else "opaque"
    return kind, schema.inputs, schema.lists, schema.traits.coordinates


def traceable_run(op: str, /, *inputs: Any, **attrs: Any) -> Any:
    kind, names, lists, coordinates = _facts_of(op)
    if kind == "opaque":
        torch._dynamo.graph_break(f"{op} has no shape rule. Pass one to define_op as infer=.")
        return run_uncompiled(op, *inputs, **attrs)
    for name in names[len(inputs) :]:
        if name not in attrs:
            break
        inputs += (attrs.pop(name),)
    if kind == "variadic" and len(inputs) == len(names) and is_container(inputs[-1]):
        return run_on_container(traceable_run, op, inputs[:-1], inputs[-1], attrs)
    arguments = [*zip(names, inputs, strict=False), *attrs.items()]
    items = [item for name, one in arguments if name in lists and one is not None for item in one]
    by_name = [value for name, value in attrs.items() if name in names]
    for name, value in arguments:
        if name == coordinates and isinstance(value, tuple):  # the graph stacks its arrays
            lists, items = (name,), list(value)
    tensors = [value for value in (*inputs, *by_name, *items) if isinstance(value, torch.Tensor)]
    if subclassed := overriding([*tensors, *attrs.values()]):
        grouped = grouped_variadic(names, inputs) if kind == "variadic" else inputs
        return run_override(op, subclassed, grouped, attrs)
    if not tensors:
        return run_uncompiled(op, *inputs, **attrs)  # other libraries' arrays break the graph
    if kind == "sized" and attrs.get("size") is None:
        torch._dynamo.graph_break(f"{op} reads its size from the ids. Pass size.")
        return run_uncompiled(op, *inputs, **attrs)
    singles = [one for name, one in arguments if name in names and name not in lists]
    if _has_traced_items([*singles, *items]) or isinstance(attrs.get(FILL), torch.Tensor):
        return run_uncompiled(op, *inputs, **attrs)
    if kind == "plugin":
        for name, value in attrs.items():
            if name not in names and not _is_constant(value):
                torch._dynamo.graph_break(
                    f"{op}: the attribute {name} is no Python number, string or list of them. "
                    "Make an array, above all one that needs a gradient, an input of the op."
                )
                return run_uncompiled(op, *inputs, **attrs)
    numbers = [position for position, value in enumerate(inputs) if _is_0d(value)]
    if (numbers or _is_0d(attrs.get(FILL))) and any(t.dtype in FLOAT8_DTYPES for t in tensors):
        return run_uncompiled(op, *inputs, **attrs)  # its byte is worked out in Python
    if kind in ("built-in", "variadic", "sized"):
        kept = FILL, "out", *names
        attrs = {n: value if n in kept else _python(value) for n, value in attrs.items()}
    return _run_in_graph(op, tuple(numbers), _is_0d(attrs.get(FILL)), *inputs, **attrs)


def _run_in_graph(
    op: str, numbers: tuple[int, ...], is_fill_traced: bool, /, *inputs: Any, **attrs: Any
) -> Any:
    """Run on the compiler's fake tensors, which the adapter sends through torch.library."""
    values = [_marked(one, at in numbers) for at, one in enumerate(inputs)]
    if FILL in attrs:
        attrs[FILL] = _marked(attrs[FILL], is_fill_traced)
    return run_uncompiled(op, *values, **attrs)


def _marked(value: Any, is_number: bool) -> Any:
    if isinstance(value, torch.SymFloat) and has_free_unbacked_symbols(value):  # from `item()`
        return TracedNumber(torch.scalar_tensor(value, dtype=torch.float64))
    return TracedNumber(value) if is_number and isinstance(value, torch.Tensor) else value


torch.compiler.allow_in_graph(_run_in_graph)


def _has_traced_items(values: Any, depth: int = 0) -> bool:
    """Return whether a list among `values` holds what an operator's text cannot."""
    for value in values:
        if depth and isinstance(value, torch.Tensor | np.ndarray):
            return True
        if isinstance(value, list | tuple) and _has_traced_items(value, depth + 1):
            return True
    return False


def _is_0d(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.ndim == 0


def _is_constant(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all([_is_constant(item) for item in value])
    return value is None or isinstance(value, str | int | float | complex)


def _python(value: Any) -> Any:
    """Return an attribute as Python numbers, for which the compiler has symbols or breaks."""
    if isinstance(value, list | tuple):
        return tuple([_python(item) for item in value])
    if isinstance(value, np.generic):  # the compiler skipped this frame, and may read the next
        return value.item()
    is_0d_tensor = isinstance(value, torch.Tensor) and value.ndim == 0
    return torch.as_tensor(value).item() if is_0d_tensor or _is_0d(value) else value
