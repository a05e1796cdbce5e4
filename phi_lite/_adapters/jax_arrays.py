"""JAX arrays on the host or on CUDA. Its tracers go to `jax_transforms`."""

from __future__ import annotations

import importlib
import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from phi_lite_registry.dispatch.inputs.float8 import float8_call
from phi_lite_registry.dispatch.inputs.operands import unwrap
from phi_lite_registry.dispatch.inputs.writes import OUT
from phi_lite_registry.dispatch.resolution import resolve, schema_of
from phi_lite_registry.dispatch.run import run
from phi_lite_registry.model.dtypes import DEFAULT_DTYPES, DType, kind_of
from phi_lite_registry.model.errors import InvalidArgumentError
from phi_lite_registry.model.literals import scalar_as
from phi_lite_registry.model.schema import Schema, Shape
from phi_lite_registry.plugin.adapter import Proceed

from .dlpack import RefusingAdapter, UnfitResultError, imported, synchronized, view_of

_INT32_MAX = 2**31 - 1
_ENABLE_X64 = 'Call jax.config.update("jax_enable_x64", True)'


class JaxAdapter(RefusingAdapter):
    name = "jax"
    interface_version = 1
    priority = -10

    def owns(self, value: object) -> bool:
        jax = sys.modules.get("jax")
        return hasattr(jax, "Array") and isinstance(value, (jax.Array, jax.core.Tracer))  # type: ignore[union-attr]

    def default_dtype(self, kind: str) -> DType:
        return held_as(DEFAULT_DTYPES[kind])

    def unwrap(self, array: Any) -> Any:
        import jax

        if isinstance(array, jax.core.Tracer):
            raise InvalidArgumentError(
                "It is a JAX tracer, which has no values to read yet. "
                "Return it from the transformed function first."
            )
        if not isinstance(array.dtype, np.dtype) or kind_of(array.dtype) == "?":
            raise InvalidArgumentError(
                f"No kernel computes with the JAX dtype {array.dtype}. Cast the array first."
            )
        if array.is_deleted():
            raise InvalidArgumentError(
                "The JAX array was deleted or donated. Pass the array that replaced it."
            )
        device, *others = array.devices()
        if others:
            raise InvalidArgumentError(
                f"The JAX array is spread over {1 + len(others)} devices. "
                "Bring it to one with jax.device_put."
            )
        if device.platform == "cpu":
            return np.asarray(array)
        if device.platform != "gpu":
            raise InvalidArgumentError(
                f"No backend can read a JAX array on {device}. Move it to the CPU or to CUDA."
            )
        return view_of(array)

    def wrap(self, array: Any, like: Any) -> Any:
        import jax

        (device,) = like.devices()
        array = synchronized(narrowed(array, held_as(array.dtype)))
        if device.platform != "cpu":
            # Into JAX's own memory: CuPy's pool would reuse the block without waiting for JAX.
            borrowed = imported(jax.dlpack.from_dlpack, array)
            return jax.block_until_ready(jax.device_put(borrowed, device, may_alias=False))
        with jax.default_device(device):
            return jax.device_put(array, device if like.committed else None)

    def _prepared(self, schema: Schema | None, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        """Follow JAX's rules for committed devices and for weak types."""
        import jax

        values = list(inputs)
        arrays = {
            position: value
            for position, value in enumerate(inputs)
            if self.owns(value) and self._viewable_dtype(value) is not None
        }
        committed = [one.devices() for one in arrays.values() if one.committed]
        if committed and len(committed[0]) == 1:
            for position, array in arrays.items():
                if not array.committed:
                    values[position] = jax.device_put(array, *committed[0])
        if schema is not None and any(map(_is_weak, values)):
            _promote_weak_types(schema, values)
        return tuple(values)

    def _stack_coordinates(self, parts: Sequence[Any]) -> Any:
        import jax.numpy as jnp

        is_uniform = all(self.owns(part) and part.dtype == parts[0].dtype for part in parts)
        dtype = parts[0].dtype if is_uniform else self.default_dtype("i")

        def saturated(part: Any) -> Any:
            own, wanted = np.iinfo(part.dtype), np.iinfo(dtype)
            if not np.can_cast(part.dtype, dtype):
                bounds = max(own.min, wanted.min), min(own.max, wanted.max)
                part = part.clip(*map(part.dtype.type, bounds))
            return part.astype(dtype)

        return jnp.stack(jnp.broadcast_arrays(*map(saturated, parts)), axis=-1)

    def _viewable_dtype(self, array: Any) -> DType | None:
        import jax

        is_concrete = not isinstance(array, jax.core.Tracer) and not array.is_deleted()
        return array.dtype if is_concrete and isinstance(array.dtype, np.dtype) else None

    def _view(self, array: Any, dtype: DType) -> Any:
        import jax

        device, *others = array.devices()
        if others or device.platform != "cpu":
            return jax.lax.bitcast_convert_type(array, dtype)
        with jax.default_device(device):  # a bitcast would be compiled anew for each shape
            return jax.device_put(
                np.asarray(array).view(dtype), device if array.committed else None
            )

    def _writable(self, array: Any) -> Any:
        raise InvalidArgumentError("A JAX array cannot be changed. Use the result instead.")

    def call(
        self, op: str, inputs: tuple[Any, ...], attrs: dict[str, Any], proceed: Proceed
    ) -> Any:
        for name, value in attrs.items():
            if is_tracer(value) and name != OUT:
                raise InvalidArgumentError(
                    f"{op}: {name} is a JAX tracer, but an attribute must be known while JAX "
                    "traces, and gets no gradient. Make it static, or an input of the op."
                )
        if op == "segment_reduce" and str(attrs.get("reduce")) == "mean" and inputs:
            values, *rest = inputs
            if self.owns(values) and getattr(values.dtype, "kind", None) in ("b", "i", "u"):
                # The op would give float64, which JAX may be unable to hold.
                inputs = values.astype(self.default_dtype("f")), *rest
        schema = schema_of(op)
        result = self._call_prepared(op, schema, self._prepared(schema, inputs), attrs, proceed)
        return _with_weak_types(schema, inputs, result)

    def _call_prepared(
        self,
        op: str,
        schema: Schema | None,
        inputs: tuple[Any, ...],
        attrs: dict[str, Any],
        proceed: Proceed,
    ) -> Any:
        if any(map(is_tracer, inputs)):
            return super().call(op, inputs, attrs, self._run_traced)
        if on_bytes := float8_call(schema, inputs, attrs):
            return on_bytes.run(run)
        is_large = math.prod(n for one in inputs for n in getattr(one, "shape", ())) > _INT32_MAX
        if is_large and schema is not None and schema.traits.largest_integer:
            _, checked, _, shapes, _ = resolve(op, unwrap(op, self, inputs), attrs, self)
            self.require_int32_suffices(op, shapes, checked)
        return super().call(op, inputs, attrs, proceed)

    def _run_traced(self, op: str, inputs: tuple[Any, ...], attrs: dict[str, Any]) -> Any:
        return importlib.import_module(".jax_transforms", __package__).run_traced(
            self, op, inputs, attrs
        )

    def require_int32_suffices(
        self, op: str, shapes: Sequence[Shape], attrs: Mapping[str, Any]
    ) -> None:
        """Refuse a checked call by its shapes, so that whether it works does not depend on data."""
        schema = schema_of(op)
        bound = None if schema is None else schema.traits.largest_integer
        if bound is None or not any(shapes) or self.default_dtype("i").itemsize > 4:
            return
        largest = bound(*shapes, **attrs)
        if largest > _INT32_MAX:
            shape = " and ".join(map(str, shapes))
            raise InvalidArgumentError(
                f"{op}: for shape {shape} the result may reach {largest}, past the int32 that JAX "
                f"holds it in while jax_enable_x64 is off. {_ENABLE_X64}, or work on pieces."
            )


def is_tracer(value: object) -> bool:
    return isinstance(value, sys.modules["jax"].core.Tracer)


def _is_weak(value: object) -> bool:
    return getattr(value, "weak_type", False) is True


def _may_be_weak(value: object) -> bool:
    return type(value) in (int, float, complex) or _is_weak(value)


def _promote_weak_types(schema: Schema, inputs: list[Any]) -> None:
    """Cast the inputs that meet in one dtype to JAX's choice, if one of them is weakly typed."""
    import jax

    if schema.traits.movement is None or len(inputs) != len(schema.inputs):
        return
    positions = [schema.inputs.index(name) for name in schema.traits.movement.data]
    data = [inputs[position] for position in positions]
    if len(data) < 2 or not any(map(_is_weak, data)) or (promoted := _promoted(data)) is None:
        return
    dtype, _ = promoted
    if schema.traits.written and dtype != jax.numpy.result_type(data[0]):
        return  # the target keeps its dtype, so the op's check refuses the values
    for position, value in zip(positions, data, strict=True):
        # A traced number follows the scalar rule, which also checks its range.
        if isinstance(value, jax.Array) and not is_traced_number(value):
            if dtype.kind in "iu" and not (value.shape or is_tracer(value)):  # `astype` would wrap
                scalar_as(schema.name, schema.inputs[position], value.item(), dtype)
            inputs[position] = value.astype(dtype)


def _promoted(values: Sequence[Any]) -> tuple[DType, bool] | None:
    """Return JAX's dtype for a mix and whether it is weak, or `None` where JAX has no rule."""
    if any(isinstance(value, Sequence) for value in values):
        return None
    try:
        dtypes = sys.modules["jax"].dtypes
        promoted: tuple[DType, bool] = dtypes.result_type(*values, return_weak_type_flag=True)
    except (TypeError, ValueError):
        return None
    return promoted


def is_traced_number(value: Any) -> bool:
    """Return whether `value` is what JAX makes of a Python number while it traces."""
    return is_tracer(value) and _is_weak(value) and not value.shape


def _with_weak_types(schema: Schema | None, inputs: Sequence[Any], result: Any) -> Any:
    """Make a result weakly typed if its elements were, so that it widens nothing later."""
    movement = None if schema is None else schema.traits.movement
    if schema is None or movement is None or not any(map(_may_be_weak, inputs)):
        return result
    if schema.traits.is_variadic:
        sources = list(map(_may_be_weak, inputs[len(schema.inputs) - 1 :]))
    else:
        names = [schema.key] if schema.traits.written else movement.data
        promoted = _promoted([inputs[schema.inputs.index(name)] for name in names])
        is_weak = promoted is not None and promoted[1]
        sources = [is_weak and name not in movement.counts for name in schema.outputs]
    if not any(sources):
        return result
    weakened = importlib.import_module(".jax_transforms", __package__).weakened
    outputs = result if isinstance(result, tuple) else (result,)
    outputs = tuple(
        weakened(one) if was_weak and one is not None else one
        for one, was_weak in zip(outputs, sources, strict=True)
    )
    return outputs if isinstance(result, tuple) else outputs[0]


def held_as(dtype: DType) -> DType:
    import jax

    held: DType = jax.dtypes.canonicalize_dtype(dtype)
    return held


def narrowed(array: Any, dtype: DType) -> Any:
    """Return the same values as `dtype`, to which JAX would otherwise silently narrow them."""
    if kind_of(array.dtype) == "?":
        raise UnfitResultError(
            f"has dtype {array.dtype}, which JAX lacks. Pass NumPy arrays alone."
        )
    if dtype == array.dtype:
        return array
    if dtype.kind not in "iu":
        raise too_wide(f"has dtype {array.dtype}")
    limits = np.iinfo(dtype)
    for value in (int(array.min()), int(array.max())) if array.size else ():
        if not limits.min <= value <= limits.max:
            raise too_wide(f"holds {value}")
    return array.astype(dtype)


def too_wide(fact: str) -> UnfitResultError:
    return UnfitResultError(
        f"{fact}, which JAX cannot hold while jax_enable_x64 is off. "
        f"{_ENABLE_X64}, or cast the inputs to 32 bits."
    )
