"""What a CUDA kernel is handed: the stream, memory, and the ways to and from the host."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

import phi_lite as phi

from .guard import Guard, LibraryGuard
from .mailbox import EMPTY, Mailbox
from .routine import THREADS, Routine
from .runtime import Array, cuda, is_capturing, translated
from .timing import timed

if TYPE_CHECKING:
    from numpy.typing import NDArray

BYTE = np.dtype("uint8")
SAFE_ELEMENTS = 1 << 56  # CuPy does not notice when a size in bytes overflows
write_bytes = Routine("copy.cu", "WriteBytes", f"2q{THREADS}s", blocks=1)


class CudaContext(phi.Context):
    """Everything here but `activate` expects to run inside `activate()`."""

    def __init__(
        self,
        backend: phi.Backend,
        place: phi.Place,
        options: Mapping[str, Any],
        adapter: phi.Adapter | None,
    ) -> None:
        super().__init__(backend, place, options, adapter)
        self.device: int = place.device

    def activate(self) -> Guard:
        return Guard(self) if self.adapter is None else LibraryGuard(self)

    @property
    def stream(self) -> Any:
        """The caller's current stream, as a `cupy.cuda.Stream`."""
        return cuda.current_stream(self.device)

    def stream_handle(self) -> int:
        handle: int = cuda.current_stream(self.device).ptr
        return handle

    @property
    def is_traced(self) -> bool:
        return self.backend.tracing

    def empty(self, shape: int | Sequence[int], dtype: Any) -> Array:
        array = super().empty(shape, dtype)
        self.record("alloc", "empty", nbytes=array.nbytes)
        return array

    def copy_from_host(self, array: NDArray[Any]) -> Array:
        if not 0 < array.nbytes <= THREADS or not array.dtype.isnative:
            return super().copy_from_host(array)
        result = self.temporary(array.shape, array.dtype)
        write_bytes(self, result.data.ptr, array.nbytes, array.tobytes())
        self.record("copy", "h2d", nbytes=array.nbytes)
        return result

    def output(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """`empty`, quicker for arguments that are already normalised."""
        if 0 < math.prod(shape) < SAFE_ELEMENTS and not self.is_traced:
            try:
                if self.adapter is None:
                    return cuda.cupy.ndarray(shape, dtype)
                if (array := self.adapter.empty(shape, dtype, self.place)) is not None:
                    return array
            except MemoryError:
                pass  # `empty` words the error
        return self.empty(shape, dtype)

    def result(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[Any, int]:
        """A new array for a job to return, and its address."""
        array = self.output(shape, dtype)
        return array, array.data.ptr

    def temporary(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """An array that is dropped before the call returns."""
        if self._needs_graph_memory():
            memory = self.workspace(math.prod(shape) * dtype.itemsize)
            return cuda.cupy.ndarray(shape, dtype, memory)
        return self.output(shape, dtype)

    def workspace(self, nbytes: int) -> Any:
        """Raw memory at `.ptr`, which is dropped before the call returns."""
        try:
            memory = self._allocate(nbytes)
        except (MemoryError, OverflowError) as error:
            raise phi.OutOfMemoryError(
                f"{self.place} cannot allocate {nbytes} bytes of working memory. "
                "Free some arrays, or work on smaller pieces."
            ) from error
        if self.is_traced:
            self.record("alloc", "workspace", nbytes=nbytes)
        return memory

    def library_memory(self, nbytes: int) -> Any:
        """Raw memory from the caller's library, or `None` if it lends none."""
        assert self.adapter is not None
        array = self.adapter.empty((nbytes,), BYTE, self.place)
        return None if array is None else array.data

    def _allocate(self, nbytes: int) -> Any:
        allocate = cuda.memory.malloc_async if self._needs_graph_memory() else cuda.memory.alloc
        return allocate(nbytes)

    def _needs_graph_memory(self) -> bool:
        # A graph holds no references: CuPy's pool would hand a dropped block to someone else, and
        # each replay would overwrite it. So the graph allocates. PyTorch sees to this itself.
        return self.adapter is None and is_capturing(self.stream_handle())

    def submit(
        self, kind: str, name: str, nbytes: int, queue: Callable[..., object], *args: int
    ) -> None:
        """Call `queue`, which puts work on the stream, and trace that work's time on the device."""
        if self.is_traced:
            self.record(kind, name, nbytes=nbytes, timing=timed(partial(queue, *args), self.device))
        else:
            queue(*args)

    def copy_bytes(self, direction: str, to: int, source: int, nbytes: int) -> None:
        runtime, stream = cuda.runtime, self.stream_handle()
        kind = runtime.memcpyDeviceToDevice if direction == "d2d" else runtime.memcpyDefault
        self.submit(
            "copy", direction, nbytes, runtime.memcpyAsync, to, source, nbytes, kind, stream
        )

    def clear(self, address: int, nbytes: int) -> None:
        stream = self.stream_handle()
        self.submit(
            "launch", "memset", nbytes, cuda.runtime.memsetAsync, address, 0, nbytes, stream
        )

    def refuse_capture(self) -> None:
        """Call this before queuing anything that leads to a wait, which would spoil a capture."""
        if is_capturing(self.stream_handle()):
            raise phi.InvalidArgumentError(
                "This call exchanges data with the host, which a CUDA graph cannot do, and the "
                f'stream on {self.place} is capturing. Use the _static ops, mode="fill" or "clip", '
                "or exact=False, with inputs that are already on the device."
            )

    def wait(self, *, whole_device: bool = False) -> None:
        """Block until the stream, or every stream, is idle."""
        start = time.perf_counter_ns()
        try:
            if whole_device:
                cuda.runtime.deviceSynchronize()
            else:
                cuda.runtime.streamSynchronize(self.stream_handle())
        except cuda.errors as error:
            call = "cudaDeviceSynchronize" if whole_device else "cudaStreamSynchronize"
            raise translated(call, self.place, error) from error
        if self.is_traced:
            self.record("sync", "wait", start_ns=start, duration_ns=time.perf_counter_ns() - start)

    def receive_flag(self, box: Mailbox) -> bool:
        """Whether any of the queued routines wrote to `box`."""
        return self._await(box) != EMPTY

    def receive_count(self, box: Mailbox) -> int:
        """The one value that is written to `box`. Its routine need not have ended."""
        return box.release() if not self.is_traced and box.fills_soon() else self._await(box)

    def _await(self, box: Mailbox) -> int:
        self.wait()
        if self.is_traced:
            self.record("copy", "d2h", nbytes=8)
        return box.release()
