"""What differs between the CPU and a GPU: peers, waiting, comparing, bandwidth and memory."""

from __future__ import annotations

import ctypes
import importlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from .inputs import Inputs
from .peers import Peer
from .peers.numpy_like import NumPyLike
from .timing import Call, medians

Skip = Callable[[str], None]

_PEER_MODULES = {"PyTorch": "pytorch", "Paddle": "paddlepaddle"}


class Device(ABC):
    name: str
    #: Bytes in the smallest piece that memory delivers.
    line: int
    #: Seconds of timing for each case.
    budget: float
    #: After this long, our pool has given back its idle memory.
    pool_seconds: float = 0
    #: Waits for queued work; `None` where calls are synchronous.
    wait: Call | None = None
    #: The first peer with a spelling for a case gives the expected result.
    peers: list[Peer]

    def __init__(self, xp: Any, threads: int) -> None:
        self.xp, self.threads = xp, threads
        self.inputs = Inputs(xp)

    def peer(self, name: str) -> Peer | None:
        return next((peer for peer in self.peers if peer.name == name), None)

    def outputs(self, result: Any) -> tuple[Any, ...]:
        """Any library's result as a tuple of this device's arrays."""
        return tuple(map(self._own, result if isinstance(result, tuple) else (result,)))

    def same(self, result: Any, expected: tuple[Any, ...]) -> bool:
        outputs = self.outputs(result)
        return len(outputs) == len(expected) and all(
            a.shape == b.shape and a.dtype == b.dtype and self._equal(a, b)
            for a, b in zip(outputs, expected, strict=True)
        )

    @cached_property
    def bandwidth(self) -> float:
        """Bytes read plus bytes written per second, by a copy far larger than the caches."""
        return self._measure_bandwidth()

    def make_room(self) -> None:  # noqa: B027 - optional
        """Called before each case."""

    @abstractmethod
    def peak_bytes(self, call: Call) -> tuple[int, object]:
        """The most memory that `call` holds at once, and its result."""

    @abstractmethod
    def _measure_bandwidth(self) -> float: ...

    @abstractmethod
    def _own(self, value: Any) -> Any: ...

    def _equal(self, a: Any, b: Any) -> bool:
        return bool(self.xp.array_equal(a, b))

    def _load_peers(self, names: list[str], skip: Skip) -> list[Peer]:
        peers = []
        for name in names:
            try:
                module = importlib.import_module(f"{__package__}.peers.{_PEER_MODULES[name]}")
            except ImportError as error:
                skip(f"{name} on {self.name}: cannot import {error.name or 'it'}")
            else:
                peers.append(getattr(module, name)(self.threads))
        return peers


class Cpu(Device):
    name = "cpu"
    line = 64
    budget = 0.4
    pool_seconds = 1.5

    def __init__(self, threads: int, optional_peers: list[str], skip: Skip) -> None:
        super().__init__(np, threads)
        self.peers = [NumPyLike("NumPy", np), *self._load_peers(optional_peers, skip)]

    def peak_bytes(self, call: Call) -> tuple[int, object]:
        # Resident memory sees every library's allocator. What malloc kept would hide a reuse.
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = _status_bytes("VmRSS")
        result = call()
        return _status_bytes("VmHWM") - before, result

    @staticmethod
    def can_measure_memory() -> bool:
        return Path("/proc/self/clear_refs").exists() and hasattr(ctypes.CDLL(None), "malloc_trim")

    def _measure_bandwidth(self) -> float:
        source = np.arange(2**26)
        parts = [np.array_split(array, self.threads) for array in (np.empty_like(source), source)]
        with ThreadPoolExecutor(self.threads) as pool:
            copy = medians({"copy": lambda: list(pool.map(np.copyto, *parts))}, 0.3, None)["copy"]
        return 2 * source.nbytes / copy.seconds

    def _own(self, value: Any) -> Any:
        return np.asarray(value.numpy() if hasattr(value, "numpy") else value)


class Cuda(Device):
    name = "cuda"
    line = 32
    budget = 0.05

    def __init__(self, threads: int, optional_peers: list[str], skip: Skip) -> None:
        import cupy

        super().__init__(cupy, threads)
        self.wait = cupy.cuda.runtime.deviceSynchronize
        self.peers = self._load_peers([name for name in optional_peers if name == "PyTorch"], skip)
        self._torch = importlib.import_module("torch") if self.peers else None
        if self._torch and not self._torch.cuda.is_available():
            skip("PyTorch on cuda: this build has no CUDA")
            self.peers, self._torch = [], None
        self.peers.append(NumPyLike("CuPy", cupy))

    def make_room(self) -> None:
        # Each library keeps freed blocks that the other cannot use.
        free, total = self.xp.cuda.runtime.memGetInfo()
        if free < 0.6 * total:
            self.xp.get_default_memory_pool().free_all_blocks()
            if self._torch:
                self._torch.cuda.empty_cache()

    def peak_bytes(self, call: Call) -> tuple[int, object]:
        live: dict[int, int] = {}
        totals = [0]

        class Tally(self.xp.cuda.MemoryHook):  # type: ignore[misc, name-defined]
            name = "peak_bytes"

            def malloc_postprocess(self, *, pmem_id: int, mem_size: int, **_: int) -> None:
                live[pmem_id] = mem_size
                totals.append(sum(live.values()))

            def free_postprocess(self, *, pmem_id: int, **_: int) -> None:
                live.pop(pmem_id, None)

        if self._torch:
            self._torch.cuda.reset_peak_memory_stats()
        before = self._torch_peak()
        with Tally():
            result = call()
        return max(totals) + self._torch_peak() - before, result

    def _torch_peak(self) -> int:
        return int(self._torch.cuda.max_memory_allocated()) if self._torch else 0

    def _measure_bandwidth(self) -> float:
        source = self.xp.arange(2**27)
        target = self.xp.empty_like(source)
        copy = medians({"copy": lambda: self.xp.copyto(target, source)}, 0.05, self.wait)["copy"]
        return float(2 * source.nbytes / copy.seconds)

    def _own(self, value: Any) -> Any:
        return value if isinstance(value, self.xp.ndarray) else self.xp.from_dlpack(value)

    def _equal(self, a: Any, b: Any) -> bool:
        if self._torch is None or a.size == 0:
            return super()._equal(a, b)
        # PyTorch's kernels come compiled; CuPy would compile one for each dtype and rank.
        return bool(self._torch.equal(self._torch.from_dlpack(a), self._torch.from_dlpack(b)))


def _status_bytes(field: str) -> int:
    (kibibytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024
