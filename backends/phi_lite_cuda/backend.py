"""NVIDIA GPUs, with CuPy's arrays."""

from __future__ import annotations

from collections.abc import Hashable
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np

import phi_lite as phi

from .context import CudaContext
from .copying import cast_stored, copied, needs_copy
from .direct import direct_call
from .guard import running
from .layout import PACK_BYTES
from .runtime import Array, cuda, is_cupy_array

if TYPE_CHECKING:
    from numpy.typing import NDArray


class CudaBackend(phi.Backend):
    name = "cuda"
    interface_version = 1
    aliases = ("gpu",)
    context_class = CudaContext
    records_transfers = True

    # These are asked of each input of each call, so they skip a method's call.
    device_of: Any = attrgetter("data.device_id")
    shape_of: Any = attrgetter("shape")
    dtype_of: Any = attrgetter("dtype")
    needs_copy: Any = staticmethod(needs_copy)

    direct_call: Any = staticmethod(direct_call)

    def signature_of(self, array: Array) -> Hashable:
        data = array.data
        return array.shape, array.strides, array.dtype, data.device_id, data.ptr % PACK_BYTES

    def owns(self, value: object) -> bool:
        return is_cupy_array(value)

    def unavailable_reason(self) -> str | None:
        return cuda.unavailable_reason

    def device_count(self) -> int:
        return 0 if cuda.unavailable_reason else cuda.device_count

    def current_device(self) -> int:
        return int(cuda.runtime.getDevice())

    def details(self) -> dict[str, str]:
        runtime, facts = cuda.runtime, {}
        for device in range(cuda.device_count):
            card = runtime.getDeviceProperties(device)
            facts[f"cuda:{device}"] = (
                f"{card['name'].decode()}, {card['totalGlobalMem'] / 2**30:.0f} GiB, "
                f"compute capability {card['major']}.{card['minor']}"
            )
        versions = {"driver": runtime.driverGetVersion(), "runtime": runtime.runtimeGetVersion()}
        for name, version in versions.items():
            facts[name] = f"CUDA {version // 1000}.{version % 1000 // 10}"
        return {**facts, "cupy": cuda.cupy.__version__}

    def synchronize(self, device: int) -> None:
        ctx = self._context(device)
        with ctx.activate():
            ctx.wait(whole_device=True)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any], device: int) -> Array:
        with self._context(device).activate():
            return cuda.cupy.ndarray(shape, dtype)

    def from_host(self, array: NDArray[Any], device: int) -> Array:
        ctx = self._context(device)
        with ctx.activate():
            if not array.size:
                return ctx.output(array.shape, array.dtype)
            ctx.refuse_capture()
            out = ctx.output(array.shape, array.dtype)
            address = array.ctypes.data
            ctx.copy_bytes("h2d", out.data.ptr, address, array.nbytes)
            # The driver stages ordinary memory before it returns, but reads pinned memory later.
            if cuda.runtime.pointerGetAttributes(address).type:
                ctx.wait()
            return out

    def to_host(self, array: Array) -> NDArray[Any]:
        out = np.empty(array.shape, array.dtype if array.dtype.isnative else array.dtype.name)
        if out.size:
            ctx = self._context(self.device_of(array))
            with ctx.activate():
                ctx.refuse_capture()
                if not (array.flags.c_contiguous and array.dtype.isnative):
                    array = copied(ctx, array, out.dtype, ctx.temporary)
                ctx.wait()
                ctx.copy_bytes("d2h", out.ctypes.data, array.data.ptr, out.nbytes)
                ctx.stream.synchronize()  # the driver only says that it may have waited
        return out

    def contiguous(self, array: Array) -> Array:
        if array.flags.c_contiguous:
            return array
        ctx = self._context(self.device_of(array))
        allocate = ctx.temporary if ctx is running.context else ctx.output
        with ctx.activate():
            return copied(ctx, array, array.dtype, allocate)

    def cast(self, array: Array, dtype: np.dtype[Any]) -> Array:
        ctx = self._context(self.device_of(array))
        if ctx is running.context:
            return cast_stored(ctx, array, dtype)
        with ctx.activate():
            return copied(ctx, array, dtype, ctx.output)

    def _context(self, device: int) -> CudaContext:
        """That of the call under way, whose stream and allocator apply, or a plain one."""
        ctx = running.context
        if ctx is not None and ctx.device == device:
            return ctx
        return CudaContext(self, phi.Place(self.name, device), {}, None)
