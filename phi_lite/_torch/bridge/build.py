"""Compiles the bridge against the installed PyTorch's headers, and caches it."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import importlib.util
import os
import re
import shlex
import shutil
import stat
import subprocess
import sys
import sysconfig
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import phi_lite_registry
from phi_lite_registry.model.errors import BackendUnavailableError

CACHE_VARIABLE = "PHI_LITE_CACHE_DIR"
_SOURCES = Path(__file__).parent
_HEADERS = Path(phi_lite_registry.__file__).with_name("include")
#: The first call waits for the build, and the kernels are not in it, so -O1 is enough.
_FLAGS = (
    *("-std=c++20", "-O1", "-DNDEBUG", "-fPIC", "-fvisibility=hidden", "-w"),
    "-fno-access-control",  # for unboxed.hpp
)
_LIBRARIES = "c10", "torch_cpu", "torch_python"
_CURE = (
    "It needs a C++20 compiler, such as g++ 11 or later, and Python's headers: install them, or "
    "name the compiler in CXX. `phi-lite doctor --build` builds it ahead of time."
)
#: The module, or why it cannot be had. A process tries once.
_outcome: list[Any] = []
_loading = threading.RLock()
os.register_at_fork(after_in_child=_loading._at_fork_reinit)  # type: ignore[attr-defined]


@cache
def translated_ops() -> frozenset[str]:
    """Return the ATen ops that the bridge translates, without building it."""
    source = (_SOURCES / "translations.cpp").read_text(encoding="utf-8")
    return frozenset(re.findall(r'\{"(aten::[\w.]+)"', source))


def load() -> Any:
    """Return the bridge, built if need be, or raise `BackendUnavailableError`."""
    with _loading:
        if not _outcome:
            try:
                _outcome.append(_import(built_file() or _build()))
            except (OSError, ImportError) as error:
                _outcome.append(f"phi-lite's bridge to PyTorch cannot be built or loaded: {error}")
    if isinstance(_outcome[0], str):
        raise BackendUnavailableError(_outcome[0])
    return _outcome[0]


def loaded() -> Any:
    """Return the bridge if this process has it already, or else `None`."""
    return _outcome[0] if _outcome and not isinstance(_outcome[0], str) else None


def built_file() -> Path | None:
    files = (folder / _file_name() for folder in _cache_folders())
    return next((file for file in files if os.path.isfile(file)), None)


def missing_tool() -> str | None:
    """Return what a build would lack, as far as that is known without trying."""
    if not shutil.which(_compiler()[0]):
        return f"there is no compiler {_compiler()[0]!r}. {_CURE}"
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return f"Python.h is missing, which is in a package such as python3-dev. {_CURE}"
    return None


def _compiler() -> list[str]:
    return shlex.split(os.environ.get("CXX", "")) or ["c++"]


def _torch_folder() -> Path:
    return Path(str(importlib.import_module("torch").__file__)).parent


@cache
def _file_name() -> str:
    """Name the result by PyTorch's exact build, Python and the sources."""
    torch = importlib.import_module("torch")
    sizes = [path.stat().st_size for path in sorted(_torch_folder().glob("lib/libtorch_[cp]*"))]
    digest = hashlib.sha256(repr((torch.version.git_version, sizes, _FLAGS)).encode())
    for path in sorted([*_SOURCES.glob("*pp"), *_HEADERS.glob("*/*.hpp")]):
        digest.update(path.read_bytes())
    suffix = sysconfig.get_config_var("EXT_SUFFIX")
    return f"bridge-torch{torch.__version__}-{digest.hexdigest()[:16]}{suffix}"


def _cache_folders() -> Iterator[Path]:
    """Yield the usual folder, and then one for a home that is missing or read-only."""
    usual = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    chosen = os.environ.get(CACHE_VARIABLE) or os.path.join(usual, "phi-lite")
    if not chosen.startswith("~/.cache"):  # as it does for a user with no home
        yield Path(os.path.expanduser(chosen)).absolute()
    spare = Path(tempfile.gettempdir(), f"phi-lite-{os.getuid()}")
    with contextlib.suppress(FileExistsError):
        spare.mkdir(mode=0o700)
    # Another user could have made it, to have us load their code.
    status = spare.lstat()
    if stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o22:
        yield spare


def _build() -> Path:
    if problem := missing_tool():
        raise OSError(problem)
    problems = []
    for folder in _cache_folders():
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock = os.open(folder / "bridge.lock", os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            problems.append(str(error))
            continue
        try:
            return _build_in(folder, lock)
        finally:
            os.close(lock)
    raise OSError(f"{'; '.join(problems)}. Name a writable folder in {CACHE_VARIABLE}.")


def _build_in(folder: Path, lock: int) -> Path:
    # The system drops the lock of a process that is killed, and a forked child does not inherit it.
    # Where there are no locks, each process builds for itself, and the rename keeps that safe.
    with contextlib.suppress(OSError):
        fcntl.lockf(lock, fcntl.LOCK_EX)
    target = folder / _file_name()
    if not target.exists():
        torch = importlib.import_module("torch")
        print(
            f"phi-lite: compiling its bridge to PyTorch {torch.__version__} once, which takes "
            "about half a minute.",
            file=sys.stderr,
        )
        with tempfile.TemporaryDirectory(prefix="phi-lite-") as scratch:
            built = _compile(Path(scratch))
            copy = shutil.move(built, target.with_suffix(f".{os.uname().nodename}.{os.getpid()}"))
        os.replace(copy, target)
    return target


def _compile(scratch: Path) -> Path:
    torch, result = _torch_folder(), scratch / "bridge.so"
    abi = int(importlib.import_module("torch")._C._GLIBCXX_USE_CXX11_ABI)
    folders = torch / "include", sysconfig.get_path("include"), _HEADERS
    flags = [*_FLAGS, f"-D_GLIBCXX_USE_CXX11_ABI={abi}", *(f"-I{folder}" for folder in folders)]
    objects = {source: scratch / f"{source.stem}.o" for source in sorted(_SOURCES.glob("*.cpp"))}
    with ThreadPoolExecutor(len(objects)) as pool:
        list(pool.map(lambda source: _run(*flags, "-c", source, "-o", objects[source]), objects))
    libraries = [f"-l{name}" for name in _LIBRARIES]
    _run("-shared", "-s", *objects.values(), f"-L{torch / 'lib'}", *libraries, "-o", result)
    return result


def _run(*arguments: object) -> None:
    command = [*_compiler(), *map(str, arguments)]
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        lines = done.stderr.splitlines() or [f"exit status {done.returncode}"]
        first = next((line for line in lines if "error" in line), lines[-1])
        raise OSError(f"{command[0]} failed: {first.strip()[:500]}. {_CURE}")


def _import(file: Path) -> Any:
    spec = importlib.util.spec_from_file_location(f"{__package__}._bridge", file)
    assert spec is not None and spec.loader is not None
    try:
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    except ImportError as error:
        raise ImportError(f"{error}. Delete {file}, and it is built again.") from None
    return module
