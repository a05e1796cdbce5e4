"""Compiles the device routines in `kernels/` on first use, and launches them."""

from __future__ import annotations

import ctypes
import re
import struct
import threading
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import phi_lite as phi

from .runtime import cuda, first_line, translated

if TYPE_CHECKING:
    from .context import CudaContext

THREADS = 256  # kThreads
_MAX_BLOCKS = 2**31 - 1
_MAX_PARAMETER_BYTES = 32768


def blocks_for(items: int, per_block: int = THREADS) -> int:
    return -(-items // per_block)


def words(*values: int) -> bytes:
    return struct.pack(f"{len(values)}q", *values)


@cache
def _inlined(file: str) -> str:
    """The file with its headers pasted in, since CuPy's disk cache is keyed by the text alone."""
    seen: set[str] = set()

    def text(name: str) -> str:
        if name in seen:
            return ""
        seen.add(name)
        code = (Path(__file__).parent / "kernels" / name).read_text().replace("#pragma once", "")
        return re.sub(r'(?m)^#include "(.+)"$', lambda match: text(match[1]), code)

    return text(file)


class Program:
    """One instance of a routine's template, compiled for each device that runs it."""

    def __init__(self, file: str, instance: str, parameter_bytes: int) -> None:
        self.file, self.instance = file, instance
        self.name = "".join(
            f"_{letter.lower()}" if letter.isupper() else letter
            for letter in instance.partition("<")[0]
        ).lstrip("_")
        self.entry = f"PHI_KERNEL(phi_{self.name}, {parameter_bytes}, {instance})"
        self.handles: dict[int, int] = {}
        self._functions: list[Any] = []  # they keep the modules loaded

    def load(self, place: phi.Place) -> int:
        source = f"{_inlined(self.file)}\n{self.entry}\n"
        try:
            module = cuda.cupy.RawModule(code=source, options=("--std=c++17",))
            function = module.get_function(f"phi_{self.name}").kernel
        except cuda.errors as error:
            raise translated(f"Loading {self.name}", place, error) from error
        except Exception as error:
            raise phi.BackendUnavailableError(
                f"CuPy could not compile {self.name} for {place}: {first_line(error)} It needs "
                "NVRTC and the CUDA headers: install the CUDA toolkit, or CuPy's [ctk] extra."
            ) from error
        self._functions.append(function)
        return self.handles.setdefault(place.device, function.ptr)


_program = cache(Program)


class _Parameters:
    """A thread's buffer for a routine's struct, which the driver copies during the launch."""

    def __init__(self) -> None:
        self.buffer = ctypes.create_string_buffer(_MAX_PARAMETER_BYTES)
        self._list = ctypes.c_void_p(ctypes.addressof(self.buffer))
        self.address = ctypes.addressof(self._list)
        # The driver needs a current context, and a new thread has none.
        cuda.runtime.setDevice(cuda.runtime.getDevice())


_thread = threading.local()


class Routine:
    """A launch with everything settled that does not change from call to call.

    The struct `instance` of `file` gets the call's values, packed by the `struct` format `head`,
    and then the bytes `tail`. Unlike `cupy.RawKernel`, it converts no argument by its type.
    """

    __slots__ = ("_blocks", "_pack", "_tail", "program")

    def __init__(
        self, file: str, instance: str, head: str, tail: bytes = b"", *, blocks: int = 0
    ) -> None:
        layout = struct.Struct(f"={head}{len(tail)}s")
        self.program = _program(file, instance, layout.size)
        self._pack, self._tail, self._blocks = layout.pack_into, tail, blocks

    def __call__(self, ctx: CudaContext, *head: int | bytes, blocks: int = 0) -> None:
        program, device, blocks = self.program, ctx.device, blocks or self._blocks
        if blocks > _MAX_BLOCKS:
            raise phi.InvalidArgumentError(
                f"{program.name} would need {blocks} blocks on {ctx.place}, which runs at most "
                f"{_MAX_BLOCKS}. Work on smaller pieces."
            )
        try:
            parameters = _thread.parameters
        except AttributeError:
            parameters = _thread.parameters = _Parameters()
        handle = program.handles.get(device) or program.load(ctx.place)
        call = handle, blocks, 1, 1, THREADS, 1, 1, 0, ctx.stream_handle(), parameters.address, 0
        self._pack(parameters.buffer, 0, *head, self._tail)
        try:
            if ctx.is_traced:
                ctx.submit("launch", program.name, 0, cuda.driver.launchKernel, *call)
            else:
                cuda.driver.launchKernel(*call)
        except cuda.errors as error:
            raise translated(f"The launch of {program.name}", ctx.place, error) from error
