"""What a kernel is handed: its place, stream, memory and trace."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np

from . import transfer
from .dtypes import as_dtype
from .errors import InvalidArgumentError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from .adapter import Adapter
    from .backend import Backend
    from .place import Place


class Scratch:
    """Temporary arrays that are let go when the `with` block ends."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._arrays: list[Any] = []

    def empty(self, shape: int | Sequence[int], dtype: Any) -> Any:
        """A temporary array. It must not be used after the block."""
        self._arrays.append(self._ctx.empty(shape, dtype))
        return self._arrays[-1]


class Context:
    """The first argument of every kernel.

    One context serves many calls, from any thread, so it keeps no state of a call.
    """

    def __init__(
        self, backend: Backend, place: Place, options: Mapping[str, Any], adapter: Adapter | None
    ) -> None:
        self.backend = backend
        self.place = place
        #: The caller's options, in the form that `phi_lite.options(**ctx.options)` takes.
        self.options = options
        #: The adapter of the caller's array library, which on a device may own the stream and
        #: the memory.
        self.adapter = adapter

    @property
    def stream(self) -> Any:
        """The queue to launch on, or `None` if the device has none."""
        return None if self.adapter is None else self.adapter.stream(self.place)

    def activate(self) -> AbstractContextManager[object]:
        """A guard held around each call and its casts, to make a device or stream current."""
        return nullcontext()

    def empty(self, shape: int | Sequence[int], dtype: Any) -> Any:
        """A new, uninitialised C-order array on this place."""
        sizes = _sizes(shape)
        return transfer.allocate(self.backend, self.place, sizes, as_dtype(dtype), self.adapter)

    @contextmanager
    def scratch(self) -> Iterator[Any]:
        """A scope whose `empty` gives temporary arrays, freed on return or error."""
        scope = Scratch(self)
        try:
            yield scope
        finally:
            scope._arrays.clear()

    def copy_to_host(self, array: Any) -> NDArray[Any]:
        """The values of a device array; waits for the device."""
        return transfer.to_host(self.backend, array)

    def copy_from_host(self, array: NDArray[Any]) -> Any:
        """A NumPy array, on this place. Scalars and lists reach a kernel this way."""
        return transfer.from_host(self.backend, self.place, np.asarray(array))

    def record(self, kind: str, name: str, **fields: Any) -> None:
        """Add an event on this place to the open traces; see `Backend.record`."""
        self.backend.record(kind, name, device=self.place.device, **fields)


def _sizes(shape: Any) -> tuple[int, ...]:
    # Not `int`, which would cut a size of 2.7 short.
    sizes = tuple(map(operator.index, shape if isinstance(shape, Sequence) else (shape,)))
    if sizes and min(sizes) < 0:
        raise InvalidArgumentError(f"ctx.empty cannot allocate {sizes}. Sizes must be 0 or more.")
    return sizes
