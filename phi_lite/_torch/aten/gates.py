"""Opens and closes the gates of bridge/gate.cpp, which stand in front of PyTorch's kernels."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch.autograd import forward_ad

from .. import tally
from ..adapter.native import never_compile
from ..adapter.tensors import is_wrapper
from ..report import TIME_LABELS
from .operators import DISPATCH_KEYS, Operator, tensors_in
from .translations import connected_bridge

#: Takes a call's arguments and keywords, and returns its result or `NotImplemented` for PyTorch's.
Handler = Callable[[tuple[Any, ...], dict[str, Any]], Any]


class Rules(NamedTuple):
    """Which calls a gate sends where. `Gate::open` in gate.cpp documents the last five."""

    handler: Handler
    translates: bool = False
    at_any_size: bool = False
    wraps: bool = False
    python_from: float = 0
    tuned_buckets: int = 0


class Gate:
    """One op on one kind of device. Of its users, the latest sets the rules."""

    def __init__(self, operator: Operator, backend: str) -> None:
        self._operator, self._key = operator, DISPATCH_KEYS[backend]
        self._users: dict[object, Rules] = {}
        self._handler: Handler | None = None
        make = partial(connected_bridge().Gate, operator.native)
        self._below = make(self._key, self._enter)
        # An op such as `linear` has no backward formula, so autograd must go on seeing its pieces.
        has_kernel = partial(torch._C._dispatch_has_kernel_for_dispatch_key, operator.name)
        is_composite = has_kernel("CompositeImplicitAutograd") and not has_kernel(self._key)
        self._above = make(f"Autograd{self._key}", self._enter_autograd) if is_composite else None
        tally.Row(tally.CALLS, operator.name, connected_bridge().outcomes, self._count_in)
        tally.Row(tally.TIMES, operator.name, TIME_LABELS, self._below.time_in)

    def set_rules(self, user: object, rules: Rules | None) -> None:
        """`None` withdraws the user's rules. Calling this again repairs an interrupted call."""
        if rules is None:
            self._users.pop(user, None)
        else:
            self._users[user] = rules
        rules = next(reversed(self._users.values()), None)
        self._handler = rules and rules.handler
        if rules is None:
            for gate in filter(None, (self._below, self._above)):
                gate.close()
        elif self._below.is_registered() or not self._is_overridden_in_python():
            if self._above is not None:
                self._above.open(False, False, False, rules.python_from, 0)
            self._below.open(*rules[1:])

    def _count_in(self, counters: memoryview) -> None:
        for gate in filter(None, (self._below, self._above)):
            gate.count_in(counters)

    def _is_overridden_in_python(self) -> bool:
        """A program's override may compute something else, and `torch._native` replaces its own."""
        return f"{self._operator.name.replace('::', '/')}/{self._key}" in torch.library._impls

    def _enter(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        handler = self._handler
        return NotImplemented if handler is None else handler(args, kwargs)

    def _enter_autograd(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        overload, tensors = self._operator.overload, list(tensors_in((*args, *kwargs.values())))
        if (
            (torch.is_grad_enabled() and any(one.requires_grad for one in tensors))
            or forward_ad._current_level >= 0
            or torch._C._len_torch_dispatch_stack()
            or any(is_wrapper(one) or one.layout is not torch.strided for one in tensors)
            or any(one.alias_info for one in overload._schema.arguments)
        ):
            reason = "autograd needs the ops that this one is made of"
            tally.count(tally.CALLS, self._operator.name, reason)
            return NotImplemented
        with torch._C.DisableTorchFunction(), torch._C._AutoDispatchBelowAutograd():
            return overload(*args, **kwargs)


gate_of = cache(Gate)
never_compile(Gate._enter, Gate._enter_autograd)
