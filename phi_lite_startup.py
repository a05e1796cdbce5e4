"""Waits for an import. It is outside the package, so that waiting imports nothing else of ours."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec

#: By module, the callbacks that wait for it, each under a key of its own.
_waiting: dict[str, dict[object, Callable[[], object]]] = {}


def when_imported(module_name: str, callback: Callable[[], object]) -> Callable[[], object]:
    """Call `callback()` once, when the module's code has run, or at once if it already has.

    Returns a function that withdraws the callback. What the callback raises comes out of the
    program's `import` statement. A submodule is in `sys.modules` by then, but is not yet an
    attribute of its package.
    """
    key, callbacks = object(), _waiting.setdefault(module_name, {})
    callbacks[key] = callback
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    if (module := sys.modules.get(module_name)) is not None:
        if module.__spec__ is not None and getattr(module.__spec__, "_initializing", False):
            _watch(module.__spec__)
        else:
            _call_back(module_name)
    return lambda: callbacks.pop(key, None)


class _Finder:
    """Stays in `sys.meta_path`, since another thread may be going through that list."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if _waiting.get(name):
            for finder in sys.meta_path[sys.meta_path.index(_Finder) + 1 :]:
                if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path)):
                    _watch(spec)
                    return spec
        return None


def _watch(spec: ModuleSpec) -> None:
    """Call back when importlib clears the spec's `_initializing`, as it does after any import.

    Unlike a wrapper around the loader, this also works for an import that is under way.
    """
    original = type(spec)

    def set_attribute(self: ModuleSpec, name: str, value: object) -> None:
        object.__setattr__(self, name, value)
        if name == "_initializing" and not value:
            self.__class__ = original
            if self.name in sys.modules:  # or else the import failed
                _call_back(self.name)

    spec.__class__ = type(original.__name__, (original,), {"__setattr__": set_attribute})


def _call_back(module_name: str) -> None:
    callbacks = _waiting[module_name]
    for key in [*callbacks]:
        if (callback := callbacks.pop(key, None)) is not None:
            callback()
