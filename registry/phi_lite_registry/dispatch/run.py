"""`run`, which is native, and its Python version.

`python_run` takes the calls that the native path declines, and all calls if phi-lite was installed
without a compiler.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..catalog import discovery, table
from ..catalog.namespaces import namespace_of
from ..catalog.options import overrides
from ..model.errors import InvalidArgumentError
from ..model.schema import table_name
from ..plugin.adapter import Adapter
from ..trace import tracing
from .decision import decide, find_reader
from .inputs.containers import coordinates_in, flatten, run_on_container
from .inputs.float8 import float8_call
from .inputs.operands import (
    adapter_of,
    first_of,
    map_outputs,
    require_no_gradient,
    respell,
    unwrap,
    with_plain_arrays,
)
from .inputs.raw_dtypes import is_costly_to_convert, raw_host_call
from .inputs.writes import OUT, require_arrays
from .resolution import MeasuringRoute, bind, has_container, resolve, schema_of


def python_run(op: str, /, *inputs: Any, **attrs: Any) -> Any:
    """Run `op` with the kernel that the place and dtype of `inputs` select.

    The result is the same kind of array as the inputs, on the same place.
    """
    discovery.load()
    op = table_name(op)
    if namespace := namespace_of(op):
        return namespace.run(op, inputs, attrs)
    if attrs:
        inputs, attrs = bind(op, inputs, attrs)
    if has_container(op, inputs):
        return run_on_container(run, op, inputs[:-1], inputs[-1], attrs)
    schema = schema_of(op)
    if schema is not None and schema.traits.default_size and attrs.get("size") is None:
        return run(op, *inputs, **{**attrs, "size": schema.traits.default_size(op, inputs)})
    if coordinates := coordinates_in(schema, inputs):
        return coordinates.run(run, attrs)
    if schema is not None and (schema.optional or schema.lists):
        op, inputs = flatten(schema, op, inputs)
        schema = schema_of(op)
    if schema is not None and schema.mutates:
        require_arrays(schema, inputs)
    if (plain := with_plain_arrays(op, inputs)) is not inputs:
        return run(op, *plain, **attrs)
    adapter = adapter_of(inputs)
    if attrs and schema is not None:
        require_no_gradient(schema, attrs, looks_inside=adapter is not None)
    if adapter is not None:
        return adapter.call(op, inputs, attrs, partial(run_adapted, adapter))
    if raw := raw_host_call(schema, inputs, attrs) or float8_call(schema, inputs, attrs):
        return raw.run(run)
    return resolve(op, inputs, attrs, None).run(inputs)


def run_adapted(adapter: Adapter, op: str, inputs: tuple[Any, ...], attrs: dict[str, Any]) -> Any:
    """Unwrap, dispatch and wrap: the `proceed` of `Adapter.call`."""
    unwrapped = unwrap(op, adapter, inputs)
    is_plain = adapter._native_library() is None or any(map(is_costly_to_convert, unwrapped))
    is_plain = is_plain and attrs.get(OUT) is None
    is_plain = is_plain and not ((schema := schema_of(op)) and schema.mutates)
    if is_plain and all(type(one) is np.ndarray for one in unwrapped):
        # A call on host arrays alone needs nothing from the library, so it can run natively.
        like = first_of(adapter, inputs)
        try:
            result = run(op, *unwrapped, **attrs)
        except InvalidArgumentError as error:
            respell(error, op, inputs, adapter)
            raise
        return map_outputs(lambda output: adapter.wrap(output, like), result)
    return resolve(op, unwrapped, attrs, adapter).run(inputs)


def unseen_runner(adapter: Adapter) -> Callable[..., Any]:
    """Return a `run` that skips `adapter.call`, for calls that the library has already seen."""

    def python_path(op: str, /, *inputs: Any, **attrs: Any) -> Any:
        return run_adapted(adapter, *flatten(schema_of(op), op, inputs), attrs)

    return python_path if run is python_run else partial(_dispatch.run_unseen, python_path)


if TYPE_CHECKING:
    from .. import _dispatch

    run = python_run
else:
    try:
        from .. import _dispatch
    except ImportError:  # installed without a compiler
        run = python_run
        run.__name__ = run.__qualname__ = "run"
    else:
        _dispatch.connect(python_run, decide, find_reader, overrides, tracing.open_traces)
        table.on_change(_dispatch.clear)
        run = _dispatch.run
MeasuringRoute.entry = run
