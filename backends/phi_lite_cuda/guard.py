"""Makes a call's device, and its caller's stream and allocator, current for CuPy."""

from __future__ import annotations

import threading
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from .runtime import cuda, translated

if TYPE_CHECKING:
    from .context import CudaContext


class _Running(threading.local):
    #: The context of the innermost call on this thread.
    context: CudaContext | None = None


running = _Running()


class Guard:
    """Holds the context's device current, and turns CuPy's errors into phi-lite's."""

    __slots__ = ("_ctx", "_outer", "_outer_device")

    def __init__(self, ctx: CudaContext) -> None:
        self._ctx = ctx

    def __enter__(self) -> None:
        ctx = self._ctx
        self._outer_device = ctx.device if cuda.device_count == 1 else cuda.runtime.getDevice()
        if self._outer_device != ctx.device:
            cuda.runtime.setDevice(ctx.device)
        self._outer, running.context = running.context, ctx

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        running.context = self._outer
        if self._outer_device != self._ctx.device:
            cuda.runtime.setDevice(self._outer_device)
        if error is not None and isinstance(error, cuda.errors):
            raise translated("A CUDA call", self._ctx.place, error) from error


class LibraryGuard(Guard):
    """Also lends CuPy the stream and the allocator of the caller's array library."""

    __slots__ = ("_outer_allocator", "_outer_stream")

    def __enter__(self) -> None:
        ctx = self._ctx
        assert ctx.adapter is not None
        handle = ctx.adapter.stream(ctx.place)
        Guard.__enter__(self)
        # `with stream:` would forget a stream that the caller had chosen with `use()`.
        self._outer_stream = cuda.current_stream(ctx.device)
        if handle is None or handle == self._outer_stream.ptr:
            self._outer_stream = None
        else:
            _borrowed_stream(handle).use()
        # What `cupy.cuda.using_allocator` does, without the cost of a generator.
        self._outer_allocator = cuda.memory._get_thread_local_allocator()
        cuda.memory._set_thread_local_allocator(self._allocate)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        cuda.memory._set_thread_local_allocator(self._outer_allocator)
        if self._outer_stream is not None:
            self._outer_stream.use()
        Guard.__exit__(self, kind, error, traceback)

    def _allocate(self, nbytes: int) -> Any:
        memory = self._ctx.library_memory(nbytes)
        if memory is not None:
            return memory
        cuda.memory._set_thread_local_allocator(self._outer_allocator)
        try:
            return cuda.memory.alloc(nbytes)
        finally:
            cuda.memory._set_thread_local_allocator(self._allocate)


class _StreamHandle:
    def __init__(self, handle: int) -> None:
        self._handle = handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._handle


@lru_cache(maxsize=256)
def _borrowed_stream(handle: int) -> Any:
    return cuda.cupy.cuda.Stream.from_external(_StreamHandle(handle))
