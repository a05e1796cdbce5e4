"""Finds places by name, and moves arrays between them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from ...catalog import discovery, table
from ...catalog.registration import backend_name
from ...model.dtypes import DType, as_dtype, canonical_names, kind_of, name_of
from ...model.errors import BackendUnavailableError, InvalidArgumentError, described, did_you_mean
from ...model.literals import read_list
from ...model.place import HOST, Place
from ...model.schema import table_name
from ...plugin import transfer
from ...plugin.backend import Backend
from .host_values import plain_array
from .operands import adapter_of, check_list, common_place, describe, host_backend, owner_of

if TYPE_CHECKING:
    from numpy.typing import NDArray


def place_of(x: Any) -> Place:
    """Return the place where `x` lives. Its `str` is `"cpu"`, or like `"cuda:0"`."""
    adapter = adapter_of([x])
    _, descriptions = describe("place_of", [adapter.unwrap(x) if adapter else x], adapter)
    return common_place("place_of", descriptions)[1]


def to_numpy(x: Any) -> NDArray[Any]:
    """Return the values of `x` as a NumPy array, which shares memory with a host array."""
    array, backend, _ = _own_array("to_numpy", x, None)
    return transfer.to_host(backend, array)


def to_tensor(data: Any, place: str | Place | None = None, dtype: Any = None) -> Any:
    """Return `data` as the array type of the backend at `place`, such as `"cuda"` or `"xpu:1"`.

    `None` keeps the place or the dtype; lists go to the CPU. The result may share memory with
    `data` when nothing changes.
    """
    wanted = None if dtype is None else as_dtype(dtype)
    target = None if place is None else resolve_place(place)
    array, backend, source = _own_array("to_tensor", data, wanted)
    found = backend.dtype_of(array)
    if kind_of(found) == "?" and wanted is None:
        raise InvalidArgumentError(
            f"to_tensor: data has dtype {found}, which no backend supports. Pass dtype=."
        )
    wanted = as_dtype(found) if wanted is None else wanted
    if target is None or target[1] == source:
        if found == wanted and not backend.needs_copy(array):
            return array
        # `Backend.cast` need only know the widening casts that dispatch asks for.
        if backend.name != HOST and (np.can_cast(found, wanted) or not backend.allows_fallback):
            cast = transfer.cast(backend, source, array, wanted)
            if adapter_of([data]) is not None:
                # The library may reuse the memory of `data` without waiting for the backend.
                backend._wait_for_library(None, source.device)
            return cast
    values = transfer.to_host(backend, array)
    if values.dtype != wanted or not values.flags.aligned:
        values = _converted(values, wanted)
    return transfer.from_host(*(target or (backend, source)), values)


def warm_up(place: str | Place, ops: str | Iterable[str] | None = None, dtypes: Any = None) -> None:
    """Compile now the kernels that calls on `place` would otherwise compile on first use.

    `ops` is a name or several, and `dtypes` is as for `register_kernel`: the dtypes that the calls
    are dispatched on. `None` means all. A backend that compiles nothing does nothing.
    """
    backend, found = resolve_place(place)
    kernels = list(table.all_kernels())
    known = {kernel.op for kernel in kernels}
    if ops is None:
        ops = sorted({kernel.op for kernel in kernels if kernel.backend == backend.name})
    names = list(ops) if isinstance(ops, Iterable) and not isinstance(ops, str) else [ops]
    names = [table_name(name) for name in names]
    for name in names:
        if not isinstance(name, str) or name not in known:
            raise InvalidArgumentError(
                f"warm_up: ops has {name!r}, which is not the name of an op with a kernel."
                f"{did_you_mean(name, known)} `phi-lite list` shows the names."
            )
    try:
        wanted = canonical_names("all" if dtypes is None else dtypes)
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"warm_up: {error}") from None
    backend.warm_up(found.device, names, [as_dtype(name) for name in wanted])


def find_backend(spelling: str) -> Backend:
    """Return the backend of that name or alias, whether or not it can run here."""
    discovery.load()
    name = backend_name(spelling)
    if name in table.backends:
        return table.backends[name]
    for plugin in discovery.all_plugins():
        if plugin.name == name and plugin.reason:
            raise BackendUnavailableError(f"The plugin {name!r} did not load. {plugin.reason}")
    raise InvalidArgumentError(
        f"There is no backend {spelling!r}.{did_you_mean(name, table.backends)} "
        f"The backends are: {', '.join(sorted(table.backends))}. For a plugin's, install it "
        "with pip."
    )


def resolve_place(place: str | Place) -> tuple[Backend, Place]:
    """Return the backend and device that `place` names, or raise if they are unusable."""
    name, colon, index = str(place).partition(":")
    if not isinstance(place, str | Place) or (colon and not index.isdecimal()):
        raise InvalidArgumentError(f"place {place!r} must be spelled like 'cpu' or 'cuda:1'.")
    backend = find_backend(name)
    try:
        reason = backend.unavailable_reason()
    except Exception as error:
        raise BackendUnavailableError(
            f"{backend.name} is unavailable: {probe_failure('unavailable_reason', error)}"
        ) from error
    if reason:
        raise BackendUnavailableError(f"{backend.name} is unavailable: {reason}")
    device = int(index) if colon else backend.current_device()
    if device >= (count := backend.device_count()):
        raise InvalidArgumentError(
            f"place {place!r} does not exist: {backend.name} has {count} device(s), "
            "numbered from 0."
        )
    return backend, Place(backend.name, device)


def probe_failure(method: str, error: Exception) -> str:
    """Return the reason and the advice for a backend that raised when asked about itself."""
    return (
        f"its {method}() raised {described(error).rstrip('.')}. "
        "Check its driver, or upgrade or uninstall the plugin."
    )


def _own_array(who: str, data: Any, dtype: DType | None) -> tuple[Any, Backend, Place]:
    """Return `data` as some backend's own array, ready to be read on any stream."""
    adapter = adapter_of([data])
    if adapter is not None and adapter.needs_gradient(data):
        raise InvalidArgumentError(
            f"{who}: the {adapter.name} array needs a gradient, which would be lost. "
            "Detach it first."
        )
    if dtype is not None and kind_of(dtype) in "fc":  # then any column may become floats
        if owner_of(data) == "container":
            data = plain_array(who, "data", data, is_cast=True)
        elif type(data) in (list, tuple):
            check_list(who, "data", data)
            data = read_list(who, "data", data, is_cast=True)
    (array,), descriptions = describe(who, [adapter.share(data) if adapter else data], None)
    backend, place = common_place(who, descriptions)
    if isinstance(descriptions[0].kind.owner, str):
        return _converted(array if dtype is None else data, dtype), host_backend(), place
    if adapter is not None:
        # The library's stream is not the backend's.
        backend._wait_for_library(adapter, place.device)
    return array, backend, place


def _converted(data: Any, dtype: DType | None) -> NDArray[Any]:
    try:
        with np.errstate(over="ignore"):
            return np.array(data, dtype)
    except MemoryError as error:
        raise transfer.out_of_memory(Place(HOST), np.shape(data), np.dtype(dtype)) from error
    except (OverflowError, TypeError, ValueError) as error:
        name = "an array" if dtype is None else name_of(dtype)
        raise InvalidArgumentError(
            f"to_tensor: data cannot become {name}: {error}. Choose a dtype that holds it."
        ) from None
