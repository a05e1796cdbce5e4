"""What runs before PyTorch is imported: `start`, which phi_lite.pth calls, and `when_imported`.

This is outside the package, since importing that would import NumPy, before the program has set
variables such as OPENBLAS_NUM_THREADS.
"""

import atexit
import importlib
import os
import sys
import time
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

VARIABLE = "PHI_LITE_ACCELERATE"
#: Under `--report`: the id of the command's process, a colon, and the folder of the counters.
REPORT_VARIABLE = "_PHI_LITE_REPORT"
#: The file in that folder on which the command holds a lock. See phi_lite/_cli/reporter.py.
LOCK_NAME = "command.lock"
_ON, _OFF = ("1", "true", "on"), ("", "0", "false", "off")
_AUTOMATIC = "phi_lite._torch.aten.automatic"
_is_started = False
#: By module, the callbacks that wait for it, each under a key of its own.
_waiting: dict[str, dict[object, Callable[[], object]]] = {}


def start() -> None:
    """Have `accelerate` start when PyTorch is imported, if PHI_LITE_ACCELERATE says so."""
    global _is_started
    if _is_started:  # Python reads the .pth files of a virtual environment twice
        return
    _is_started = True
    if problem := setting_problem():
        print(f"phi-lite: {VARIABLE}: {problem}", file=sys.stderr)
    if os.environ[VARIABLE].strip().lower() in _ON:
        when_torch_is_ready(lambda: importlib.import_module(_AUTOMATIC).start())
        command, _, folder = os.environ.get(REPORT_VARIABLE, "").partition(":")
        if command == str(os.getpid()):
            atexit.register(_wait_for_report, os.getpid(), os.path.join(folder, LOCK_NAME))


def setting_problem() -> str | None:
    if (value := os.environ[VARIABLE]).strip().lower() in _ON + _OFF:
        return None
    return f"{value!r} is neither 1 nor 0, so accelerate is off."


def report_folder() -> str:
    return os.environ.get(REPORT_VARIABLE, "").partition(":")[2]


def _wait_for_report(command: int, lock: str) -> None:
    """Have the report printed before this process ends, and so before the shell's next prompt."""
    if os.getpid() != command:
        return
    try:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        with open(lock, "r+b") as file:  # closing any descriptor of a file releases a POSIX lock
            file.write(b".")
    except (OSError, ValueError):  # the report then follows the exit
        return
    deadline = time.monotonic() + 5  # the reporter may have been killed
    while os.path.exists(lock) and time.monotonic() < deadline:
        time.sleep(0.005)


def when_torch_is_ready(callback: Callable[[], object]) -> Callable[[], object]:
    """Do what `when_imported` does for PyTorch, but also let our own imports finish first.

    If one of our modules imports PyTorch, `accelerate` would otherwise find it half initialised.
    """
    withdrawals: list[Callable[[], object]] = []

    def attempt() -> None:
        unfinished = (name for name in [*sys.modules] if name.startswith("phi_lite"))
        if name := next(filter(_is_being_imported, unfinished), None):
            withdrawals.append(when_imported(name, attempt))
        else:
            callback()

    withdrawals.append(when_imported("torch", attempt))
    return lambda: [withdraw() for withdraw in withdrawals]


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
        if _is_being_imported(module_name) and module.__spec__ is not None:
            _watch(module.__spec__)
        if not _is_being_imported(module_name):  # another thread may have finished it meanwhile
            _call_back(module_name)
    return lambda: callbacks.pop(key, None)


def _is_being_imported(name: str) -> bool:
    return getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False)


class _Finder:
    """Watches the imports that have callbacks.

    It is never removed from `sys.meta_path`, since another thread may be iterating over that list.
    """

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
        elif name == "loader_state" and isinstance(value, dict) and "__class__" in value:
            self.__class__ = original
            _watch_lazy_load(self)

    spec.__class__ = type(original.__name__, (original,), {"__setattr__": set_attribute})


def _watch_lazy_load(spec: ModuleSpec) -> None:
    """Call back after `importlib.util.LazyLoader` has run the module, which is not an import."""
    loader = vars(spec)["loader"]

    class Loader:
        def exec_module(self, module: ModuleType) -> None:
            spec.loader = loader
            loader.exec_module(module)
            _call_back(spec.name)

    vars(spec)["loader"] = Loader()


def _call_back(module_name: str) -> None:
    callbacks = _waiting[module_name]
    for key in [*callbacks]:
        if (callback := callbacks.pop(key, None)) is not None:
            callback()
