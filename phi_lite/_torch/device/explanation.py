"""`explain` for an ATen op on a device."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from phi_lite_registry.catalog.options import current_options
from phi_lite_registry.dispatch import selection
from phi_lite_registry.dispatch.explanation import Explanation, explain_choice
from phi_lite_registry.model.kernel import Kernel
from phi_lite_registry.trace import tracing

from ..aten.operators import Operator, dtype_name
from ..aten.selection import objection
from .copies import BY_VIEWS
from .kernels import kernel_choices
from .ops import DeviceCall, op_of
from .placement import call_of
from .serving import choices_for
from .storage_ops import is_built_in


def explain(operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Explanation:
    call, options = call_of(op_of(operator.overload), args, kwargs), current_options()
    place, dtype = call.device.place, dtype_name(call.dtype)
    with tracing.paused():
        kernel, note = _first_choice(call)
    is_own = kernel is not None and kernel.op == operator.name

    def pick(backend: str, tiers: selection.Tiers) -> Kernel | None:
        if backend == place.backend:
            return kernel if is_own else None
        return None if note or not tiers else tiers[-1][0]  # a fallback runs PyTorch's kernel

    def objection_to(one: Kernel) -> str | None:
        arguments = operator.by_name(call.args, call.kwargs)
        return None if one == kernel else objection(operator, one, dtype, options, arguments)

    backend = call.device.backend
    found = explain_choice(operator.name, backend, str(place), dtype, options, objection_to, pick)
    if not note:
        return found
    here = tuple(one for one in found._candidates if one.kernel.backend == place.backend)
    return replace(found, kernel=kernel, fallback=False, _candidates=here, _note=note)


def _first_choice(call: DeviceCall) -> tuple[Kernel | None, str | None]:
    """Return the kernel that does the work, and a note unless it is the op's own or a fallback."""
    if is_built_in(call.op):
        return None, BY_VIEWS
    is_composite = call.op.composite_key is not None
    for kernel, _, note in kernel_choices(call) if is_composite else choices_for(call):
        return kernel, note or None
    split = "PyTorch splits it into other ops, and each of those is served in turn."
    return None, split if is_composite else None
