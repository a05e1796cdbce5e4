"""Answers "which kernels are there?" and "which would run, and why?"."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ..catalog import discovery, table
from ..catalog.namespaces import namespace_of
from ..catalog.options import current_options
from ..catalog.registration import backend_name
from ..model.kernel import Kernel, is_conditional
from ..model.place import HOST
from ..model.schema import table_name
from ..plugin.backend import Backend
from ..trace import tracing
from ..tuning import store
from ..tuning.choices import Choice
from ..tuning.report import describe_choice, describe_sizes
from . import selection
from .inputs import conversion
from .inputs.call import require_op
from .inputs.containers import coordinates_in, flatten, items_of, spread
from .inputs.float8 import float8_call
from .inputs.operands import adapter_of, unwrap, with_plain_arrays
from .inputs.raw_dtypes import raw_host_call
from .resolution import bind, has_container, resolve, schema_of


class Candidate(NamedTuple):
    kernel: Kernel
    #: Why it lost; `None` for the winner.
    reason: str | None


@dataclass(frozen=True)
class Explanation:
    """What `explain` found. Its `str` lists each candidate and why it lost."""

    #: The record that would run, or `None` if the call would raise `KernelNotFoundError`.
    kernel: Kernel | None
    #: Whether it would run by way of the CPU.
    fallback: bool
    _op: str
    _place: str
    _dtype: str
    _candidates: tuple[Candidate, ...]
    #: Advice if no kernel runs, or else the condition on which the winner runs.
    _note: str | None

    def __str__(self) -> str:
        outcome = "no kernel" if self.kernel is None else "runs"
        outcome = "falls back to the CPU" if self.fallback else outcome
        lines = [f"{self._op} on {self._place} for {self._dtype}: {outcome}"]
        for kernel, reason in self._candidates:
            lines.append(f"  wins  {kernel}" if reason is None else f"  loses {kernel}: {reason}")
        return "\n".join([*lines, f"  {self._note}"] if self._note else lines)

    __repr__ = __str__


def kernels(op: str | None = None, backend: str | None = None) -> list[Kernel]:
    """Return the registered kernels, by op, backend and falling priority."""
    discovery.load()
    op = None if op is None else table_name(op)
    if op is not None and (namespace := namespace_of(op)) and namespace.signature(op):
        namespace.load(op)
    name = None if backend is None else backend_name(str(backend))
    found = [k for k in table.all_kernels() if op in (None, k.op) and name in (None, k.backend)]
    return sorted(found, key=lambda k: (k.op, k.backend, -k.priority, k.source))


def explain(op: str, /, *inputs: Any, **attrs: Any) -> Explanation:
    """Say which kernel `run` would pick for this call, and why. No kernel runs."""
    discovery.load()
    op = table_name(op)
    if namespace := namespace_of(op):
        found: Explanation = namespace.explain(op, inputs, attrs)
        return found
    inputs, attrs = bind(op, inputs, attrs)
    if has_container(op, inputs):
        inputs, attrs = (*inputs[:-1], *items_of(inputs[-1])), spread(op, inputs[-1], attrs)
    if coordinates := coordinates_in(schema_of(op), inputs):
        inputs = coordinates.inputs
    op, inputs = flatten(schema_of(op), op, inputs)
    inputs, schema = with_plain_arrays(op, inputs), schema_of(op)
    if raw := raw_host_call(schema, inputs, attrs) or float8_call(schema, inputs, attrs):
        words, attrs = raw.first_call()
        inputs = tuple(words)
    adapter = adapter_of(inputs)
    inputs = inputs if adapter is None else adapter._prepared(schema, inputs)
    route, attrs, arrays, _, _ = resolve(op, unwrap(op, adapter, inputs), attrs, adapter)
    call, op = route.call, route.call.op

    def pick(backend: str, tiers: selection.Tiers) -> Kernel | None:
        is_here = backend == call.backend.name
        tiers = route.tiers if is_here else tiers
        is_known = is_here or not store.measurements_of(op, backend)
        if not tiers or (is_known and selection.certain_winner(tiers)):
            return selection.certain_winner(tiers)
        with tracing.paused(), route.ctx.activate():
            there, values = (route, arrays) if is_here else route.on_host(arrays, attrs)
            converted = conversion.apply(there.steps, values)
            return selection.choose(there.tiers, call.grouped(converted), attrs)

    def objection(kernel: Kernel) -> str | None:
        return selection.objection_to(kernel, call, route.options)

    place = str(call.place)
    found = explain_choice(op, call.backend, place, call.dtype_name, route.options, objection, pick)
    return with_choice(found, route.choice)


def with_choice(found: Explanation, choice: Choice | None) -> Explanation:
    """Add the effect of tuning to an explanation."""
    order = [] if choice is None else [kernel for tier in choice.tiers for kernel in tier]
    if choice is None or found.kernel not in order:
        return found
    rank, has_decided = order.index(found.kernel), found.kernel == choice.winner

    def reason(kernel: Kernel, by_rules: str | None) -> str | None:
        if by_rules is None or kernel not in order:
            return by_rules
        if order.index(kernel) < rank:
            return selection.DECLINED
        if kernel in choice.problems:
            return choice.problems[kernel]
        return "a measurement chose another" if has_decided else by_rules

    candidates = tuple(Candidate(k, reason(k, why)) for k, why in found._candidates)
    decided = describe_choice(choice.measurement) if choice.measurement and has_decided else None
    note = "\n  ".join(filter(None, [found._note, decided])) or None
    return replace(found, _candidates=candidates, _note=note)


def explain_key(op: str, backend: Backend, place: str, dtype: str) -> Explanation:
    """Explain a call without its arrays, assuming that each kernel's condition holds."""
    discovery.load()
    op = require_op(op)
    options = current_options()
    found = explain_choice(
        *(op, backend, place, dtype, options),
        lambda kernel: selection.objection(kernel, dtype, {}, options),
        lambda _, tiers: tiers[0][0] if tiers else None,
    )
    notes = [found._note, describe_sizes(op, backend, dtype, options)]
    if found.kernel is not None and is_conditional(found.kernel):
        notes[0] = (
            "The winner has a condition on the inputs; a call that it declines goes to the next."
        )
    return replace(found, _note="\n".join(filter(None, notes)) or None)


def explain_choice(
    op: str,
    backend: Backend,
    place: str,
    dtype: str,
    options: Mapping[str, Any],
    objection: Callable[[Kernel], str | None],
    pick: Callable[[str, selection.Tiers], Kernel | None],
) -> Explanation:
    def winner_on(name: str) -> Kernel | None:
        able = [kernel for kernel in selection.kernels_on(op, name) if not objection(kernel)]
        return pick(name, selection.rank(able, options))

    searched, note = [backend.name], None
    winner = winner_on(backend.name)
    if winner is None and (note := selection.fallback_refusal(backend, options)) is None:
        searched.append(HOST)
        winner = winner_on(HOST)
        note = None if winner else selection.NOTHING_TO_FALL_BACK_ON

    def reason(kernel: Kernel) -> str | None:
        if kernel == winner:
            return None
        if kernel.backend not in searched:
            return f"the inputs are on {place}"
        if found := objection(kernel):
            return found
        if winner is None or winner.backend != kernel.backend:
            return selection.DECLINED
        return selection.why_outranked(kernel, winner, options)

    order = {name: position for position, name in enumerate(searched)}
    listed = sorted(kernels(op), key=lambda kernel: order.get(kernel.backend, len(order)))
    candidates = tuple(Candidate(kernel, reason(kernel)) for kernel in listed)
    is_fallback = winner is not None and winner.backend != backend.name
    return Explanation(winner, is_fallback, op, place, dtype, candidates, note)
