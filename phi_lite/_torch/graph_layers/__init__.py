"""Makes torch_geometric's layers call the ops on edges, while `accelerate` is on.

torch_geometric generates a `propagate` and an `edge_updater` for each class, when its first layer
is built. Each of them is put behind a descriptor here. Nothing is stored in a layer, so its pickles
and copies are its own, and taking the descriptors away restores every model.
"""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from torch.compiler import is_compiling, is_dynamo_compiling

from phi_lite_startup import when_imported

from .. import tally
from .recognition import is_generated

_MODULE = "torch_geometric.nn.conv.message_passing"
_STEPS = "propagate", "edge_updater"
_GENERATOR = "_set_jittable_templates"


class Settings(NamedTuple):
    """The options of `accelerate` that apply to graph layers."""

    always: bool
    verify: bool


_settings: Settings | None = None
_withdraw: Callable[[], object] | None = None


def follow(settings: Settings | None) -> None:
    """Fuse layers from now on, or with `None` give torch_geometric its own methods back."""
    global _settings, _withdraw
    _settings = settings
    if settings is not None and _withdraw is None:
        _withdraw = when_imported(_MODULE, _patch_all)
    elif settings is None and _withdraw is not None:
        _withdraw()
        _withdraw = None
        _restore_all()


class _Patch:
    """Gives a layer the replacement of a method, and its class the original.

    TorchScript and torch_geometric's generator look a method up on the class, and so never see the
    replacement. An attribute of the layer shadows it, as it does any method.
    """

    def __init__(self, original: Any, replacement: Callable[..., Any]) -> None:
        self.original, self.replacement = original, functools.wraps(original)(replacement)

    def __get__(self, layer: Any, owner: type | None = None) -> Any:
        if layer is None:
            return self.original
        if is_dynamo_compiling():  # which cannot trace `MethodType`
            return functools.partial(self.original, layer)
        return MethodType(self.replacement, layer)

    def __reduce__(self) -> tuple[Any, ...]:
        # cloudpickle stores the whole of a class that a script or a notebook defines.
        return operator.getitem, ([self.original], 0)


def _fusing(step: FunctionType) -> _Patch:
    from .propagation import run_step  # here, since most programs have no graph layers

    def fused(layer: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_compiling() or (settings := _settings) is None:
            return step(layer, *args, **kwargs)
        reason, result = run_step(step, layer, args, kwargs, settings.always, settings.verify)
        tally.count(tally.LAYERS, type(layer).__name__, reason)
        return step(layer, *args, **kwargs) if reason else result

    return _Patch(step, fused)


def _patching_afterwards(generate: Callable[..., None]) -> _Patch:
    def generate_and_patch(layer: Any, /, *args: Any, **kwargs: Any) -> None:
        generate(layer, *args, **kwargs)
        if _settings is not None:
            _patch(type(layer))

    return _Patch(generate, generate_and_patch)


def _patch(kind: type) -> None:
    for name in _STEPS:
        step = vars(kind).get(name)
        if isinstance(step, FunctionType) and (kind.__module__ == _MODULE or is_generated(step)):
            setattr(kind, name, _fusing(step))


def _patch_all() -> None:
    base = sys.modules[_MODULE].MessagePassing
    if isinstance(generate := vars(base).get(_GENERATOR), FunctionType):
        setattr(base, _GENERATOR, _patching_afterwards(generate))
    for kind in _with_subclasses(base):
        _patch(kind)


def _restore_all() -> None:
    base = getattr(sys.modules.get(_MODULE), "MessagePassing", None)
    for kind in _with_subclasses(base) if base else ():
        for name in *_STEPS, _GENERATOR:
            if isinstance(patch := vars(kind).get(name), _Patch):
                setattr(kind, name, patch.original)


def _with_subclasses(kind: type[object]) -> Iterator[type]:
    yield kind
    for subclass in kind.__subclasses__():
        yield from _with_subclasses(subclass)
