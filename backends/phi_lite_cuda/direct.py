"""Runs a job on the caller's own arrays, with no CuPy view, stream switch or allocator swap."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

import phi_lite as phi

from .context import BYTE, SAFE_ELEMENTS, CudaContext, write_bytes
from .guard import Guard
from .job import Job, PlannedKernel
from .layout import dense_view, view_of
from .runtime import Array, cuda, translated


class _CupyContext(CudaContext):
    """A context for untraced jobs. They need no `activate()` while their device is current."""

    is_traced = False

    @staticmethod
    def address_of(array: Array) -> int:
        address: int = array.data.ptr
        return address


class _Memory:
    __slots__ = ("_array", "ptr")

    def __init__(self, array: Any, address: int) -> None:
        self._array, self.ptr = array, address


class _LibraryContext(CudaContext):
    """The same for another library, whose stream and memory it asks for each time."""

    is_traced = False
    adapter: phi.Adapter

    def __init__(self, ctx: CudaContext) -> None:
        super().__init__(ctx.backend, ctx.place, ctx.options, ctx.adapter)
        self.address_of = self.adapter.address_of

    def stream_handle(self) -> int:
        handle: int | None = self.adapter.stream(self.place)
        return super().stream_handle() if handle is None else handle

    def result(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[Any, int]:
        try:
            if 0 < math.prod(shape) < SAFE_ELEMENTS:
                array = self.adapter.allocate(shape, dtype, self.place)
                return array, self.address_of(array)
        except MemoryError:
            pass
        self.empty(shape, dtype)  # words the error, if there is one
        array = self.adapter.allocate(shape, dtype, self.place)
        return array, self.address_of(array)

    def _allocate(self, nbytes: int) -> _Memory:
        if nbytes >= SAFE_ELEMENTS:
            raise MemoryError
        array = self.adapter.allocate((nbytes,), BYTE, self.place)
        return _Memory(array, self.address_of(array))


def direct_call(
    ctx: CudaContext, kernel: Callable[..., Any], inputs: Sequence[Any], attrs: Mapping[str, Any]
) -> Callable[..., Any] | None:
    """See `phi.Backend.direct_call`. Anyone else's kernel needs CuPy arrays, and gets `None`."""
    if not isinstance(kernel, PlannedKernel):
        return None
    numbers = [at for at, array in enumerate(inputs) if isinstance(array, np.ndarray)]
    views = [
        dense_view((), array.dtype) if at in numbers else view_of(array)
        for at, array in enumerate(inputs)
    ]
    job, device, current_device = kernel.job(views, attrs), ctx.device, cuda.runtime.getDevice
    lean: _CupyContext | _LibraryContext
    if ctx.adapter is None:
        lean = _CupyContext(ctx.backend, ctx.place, ctx.options, None)
    else:
        lean = _LibraryContext(ctx)
    address_of = lean.address_of
    if numbers:
        job, address_of = partial(_with_numbers, job), partial(_address_or_number, address_of)

    def call(*arrays: Any) -> Any:
        try:
            if current_device() == device:
                return job(lean, *map(address_of, arrays))
        except cuda.errors as error:
            raise translated("A CUDA call", lean.place, error) from error
        with Guard(lean):
            return job(lean, *map(address_of, arrays))

    return call


def _address_or_number(address_of: Callable[[Any], int], array: Any) -> Any:
    return array.tobytes() if type(array) is np.ndarray else address_of(array)


def _with_numbers(job: Job, ctx: CudaContext, *inputs: int | bytes) -> Any:
    """Run `job` with the inputs that come as bytes put on the device first."""
    addresses, held = list(inputs), []
    for position, value in enumerate(inputs):
        if type(value) is bytes:
            held.append(memory := ctx.workspace(len(value)))
            write_bytes(ctx, memory.ptr, len(value), value)
            addresses[position] = memory.ptr
    return job(ctx, *addresses)
