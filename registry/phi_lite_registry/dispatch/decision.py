"""Decides how to run a call, after a miss in the native path's cache."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

from ..catalog.namespaces import namespace_of
from ..model.dtypes import DType
from ..model.place import HOST
from ..model.schema import Schema, table_name
from ..plugin.adapter import Adapter
from ..plugin.backend import Backend, Context
from .inputs.call import Call
from .inputs.containers import flatten
from .inputs.operands import (
    CONTAINERS,
    PLAIN,
    adapter_of,
    is_library_array,
    owner_of,
    require_no_gradient,
    unwrap,
)
from .inputs.writes import OUT, split_out
from .launch import Launch
from .resolution import MeasuringRoute, resolve, schema_of
from .route import MOST_NATIVE_INPUTS


class Decision(NamedTuple):
    """How to carry out all calls that have one key. decision.hpp reads it."""

    #: The op's native check, if it has one.
    check: object | None
    #: The dtype in which the kernel takes each input.
    dtypes: tuple[DType, ...]
    #: The kernel's attributes, and the value of each that a call leaves out.
    names: tuple[str, ...]
    values: tuple[Any, ...]
    #: Whether `values` came from a Python check, and so replace those of the call.
    has_fixed_values: bool
    #: A native kernel, or else a Python one, if an untraced call needs nothing but the kernel.
    launch: Launch | None
    function: Callable[..., Any] | None
    ctx: Context
    #: `unshared(result, inputs)` follows `function`, unless results.hpp finds the result new. It
    #: cannot tell for a backend with its own `may_share_memory`.
    unshared: Callable[..., Any]
    has_opaque_views: bool
    #: `run(inputs, attrs)` takes every other checked call.
    run: Callable[..., Any]
    #: `record(inputs, attrs, shapes)` takes those that need a gradient.
    record: Callable[..., Any] | None
    #: The keyword of `out=`, if the call has one. `run_into(inputs, attrs, out)` then stands for
    #: `run`, and `copy_into(result, out)` follows a native kernel that made a new result.
    out_name: str | None
    run_into: Callable[..., Any]
    copy_into: Callable[..., Any]
    #: Whether the op is tuned, so that each size class needs a decision of its own.
    is_by_size: bool


def decide(
    is_refined: bool, op: str, /, *inputs: Any, **attrs: Any
) -> Decision | Literal["by shape", "by attributes"] | None:
    """Return the decision for calls like this one, or `None` if Python is to take them.

    If the op's check is Python alone, a decision holds for one shape and one set of attributes.
    If the op is tuned, it holds for one set of attributes. The key has these if `is_refined`.
    """
    op = table_name(op)
    schema, input_count = schema_of(op), len(inputs)
    if namespace_of(op):
        return None
    if schema is not None and not attrs.keys().isdisjoint(schema.inputs):
        return None
    if schema is not None and schema.traits.default_size and attrs.get("size") is None:
        return None
    check = None if schema is None else schema.traits.native_check
    is_by_shape = schema is not None and schema.check is not None and check is None
    if check is None and any(map(is_library_array, split_out(schema, attrs)[0].values())):
        return None  # whether it needs a gradient is not in the key
    if is_by_shape and not is_refined:
        return "by shape"

    given_count = len(inputs)
    op, inputs = flatten(schema, op, inputs)
    if any(value is None for value in inputs):
        return None
    adapter = adapter_of(inputs)
    if adapter is not None and adapter._prepared(schema, inputs) is not inputs:
        return None  # the cast depends on the library's state, which is no part of the key
    route, checked, _, _, out = resolve(op, unwrap(op, adapter, inputs), attrs, adapter)
    is_by_size = route.size_class is not None
    if is_by_size and checked and not is_refined:
        return "by attributes"
    if isinstance(route, MeasuringRoute) or (is_by_size and input_count > MOST_NATIVE_INPUTS):
        return None
    if is_by_shape:
        values = checked
    else:
        values = dict.fromkeys(attrs) if schema is None else dict(schema.attrs)
    # A native kernel reads the attributes that a native check has converted.
    can_launch = (check is not None or not values) and not route.options["verify"]
    decision = Decision(
        check=check,
        dtypes=route.call.dtypes,
        names=tuple(values),
        values=tuple(values.values()),
        has_fixed_values=is_by_shape,
        launch=route.launch if can_launch else None,
        function=route.function,
        ctx=route.ctx,
        unshared=route.unshared,
        has_opaque_views=_has_opaque_views(route.call.backend),
        run=route.run,
        record=None if adapter is None else partial(adapter._record, route),
        out_name=None if out is None else OUT,
        run_into=route.run_into,
        copy_into=route.copy_into,
        is_by_size=is_by_size,
    )
    containers = [name for name, value in attrs.items() if isinstance(value, CONTAINERS)]
    if containers and adapter is not None and schema is not None and schema.check is None:
        decision = _with_search_of_attrs(schema, containers, decision)
    if schema is None or not (schema.optional or schema.lists):
        return decision
    return _with_absent_inputs(decision, route.call, given_count)


def _has_opaque_views(backend: Backend) -> bool:
    is_default = getattr(backend.may_share_memory, "__func__", None) is Backend.may_share_memory
    return backend.name != HOST and not is_default


def _with_search_of_attrs(schema: Schema, names: Sequence[str], decision: Decision) -> Decision:
    """Look into these attributes on each call, as the key holds only their types."""
    run, record = decision.run, decision.record

    def search_and_run(inputs: tuple[Any, ...], attrs: dict[str, Any]) -> Any:
        for name in names:
            value = attrs[name]
            for item in value.values() if isinstance(value, dict) else value:
                if type(item) not in PLAIN:  # a call for each would slow a small op by a tenth
                    require_no_gradient(schema, attrs, looks_inside=True)
                    return run(inputs, attrs)
        return run(inputs, attrs)

    def search_and_record(inputs: tuple[Any, ...], attrs: dict[str, Any], shapes: Any) -> Any:
        require_no_gradient(schema, attrs, looks_inside=True)
        return record(inputs, attrs, shapes)  # type: ignore[misc]

    return decision._replace(run=search_and_run, record=search_and_record)


def _with_absent_inputs(flat: Decision, call: Call, given_count: int) -> Decision:
    """Adapt the decision for a flat call to the caller's inputs, of which some may be `None`."""
    assert call.schema is not None and call.schema.arrangement is not None
    arrangement = call.schema.arrangement
    present = [position for position, count in enumerate(arrangement.counts) if count is not None]
    omitted = (None,) * (len(arrangement.counts) - given_count)
    function, run, record = flat.function, flat.run, flat.record

    def pick(values: Sequence[Any]) -> tuple[Any, ...]:
        return tuple([values[position] for position in present])

    def with_omitted(*arguments: Any, **attrs: Any) -> Any:
        return function(*arguments, *omitted, **attrs)  # type: ignore[misc]

    return flat._replace(
        dtypes=tuple(arrangement.grouped(flat.dtypes, absent=call.key_dtype)),
        function=with_omitted if function and omitted else function,
        run=lambda inputs, attrs: run(pick(inputs), attrs),
        record=record and (lambda inputs, attrs, shapes: record(pick(inputs), attrs, pick(shapes))),
    )


def find_reader(value: object) -> object:
    """Return how the native path reads arrays of this type.

    That is the capsule of a native library, a backend whose methods describe them, or `None`.
    """
    owner = owner_of(value)
    if isinstance(owner, Adapter):
        return owner._native_library()
    if not isinstance(owner, Backend) or owner.name == HOST:
        return None
    return owner._native_library(type(value)) or owner
