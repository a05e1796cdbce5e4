"""CuPy, imported on first use, and its errors as phi-lite's."""

from __future__ import annotations

import sys
from functools import cached_property
from typing import Any, TypeAlias

import phi_lite as phi

#: A `cupy.ndarray`.
Array: TypeAlias = Any

_OUT_OF_MEMORY = 2  # the same status in the runtime and the driver


class _Library:
    @cached_property
    def cupy(self) -> Any:
        import cupy

        return cupy

    @cached_property
    def runtime(self) -> Any:
        return self.cupy.cuda.runtime

    @cached_property
    def driver(self) -> Any:
        return self.cupy.cuda.driver

    @cached_property
    def memory(self) -> Any:
        return self.cupy.cuda.memory

    @cached_property
    def current_stream(self) -> Any:
        return self.cupy.cuda.get_current_stream

    @cached_property
    def errors(self) -> tuple[type[Exception], ...]:
        return self.runtime.CUDARuntimeError, self.driver.CUDADriverError

    @cached_property
    def device_count(self) -> int:
        return int(self.runtime.getDeviceCount())

    @cached_property
    def unavailable_reason(self) -> str | None:
        try:
            version = self.cupy.__version__
        except Exception as error:
            if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
                return "CuPy is not installed. Install 'phi-lite[cuda13]', or [cuda12] for CUDA 12."
            return (
                f"CuPy does not import ({first_line(error)}). Reinstall it for your CUDA version."
            )
        if int(version.partition(".")[0]) < 14:
            return f"CuPy {version} is too old. Upgrade it to version 14 or later."
        try:
            if self.device_count:
                return None
            cause = "the driver lists none"
        except self.errors as error:
            cause = str(error).partition(":")[0]
        return (
            f"no usable GPU was found ({cause}). Check that nvidia-smi shows one, with a driver "
            "as new as CuPy's CUDA, and that CUDA_VISIBLE_DEVICES does not hide it."
        )


cuda = _Library()


def is_cupy_array(value: object) -> bool:
    # Whoever holds a CuPy array has imported CuPy already.
    return isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ()))


def is_capturing(stream: int) -> bool:
    return bool(stream) and bool(cuda.runtime.streamIsCapturing(stream))


def first_line(error: BaseException) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip(" =")]
    return lines[0] if lines else type(error).__name__


def translated(call: str, place: phi.Place, error: Any) -> phi.PhiError:
    """One of `cuda.errors`, as the error to raise."""
    if error.status == _OUT_OF_MEMORY:
        return phi.OutOfMemoryError(f"{place} ran out of memory in {call}. Free some arrays.")
    return phi.DeviceError(f"{call} failed on {place}: {error}", error.status)
