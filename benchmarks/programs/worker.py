"""The process of one contender. It runs one program after another, as the runner asks."""

from __future__ import annotations

import contextlib
import gc
import os
import resource
import statistics
import sys
import tempfile
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from time import perf_counter

import torch

from ..results import one_line
from . import Step
from .catalog import Program

#: A turn lasts at least this long. Its first step wakes the threads and refills the caches, so it
#: counts only if it fills the turn.
_TURN_SECONDS = {"cpu": 0.25, "cuda": 0.05}


class Run:
    """One program in this process. The runner calls the public methods by name."""

    def __init__(self, program: Program, contender: str, device: str) -> None:
        self.program, self.contender, self.device = program, contender, device
        self.stack = contextlib.ExitStack()

    def set_up(self) -> tuple[str, int]:
        """Return PyTorch's version and its number of threads."""
        if self.contender in ("accelerate", "tuned"):
            import phi_lite as phi  # only now, so that it never lives through a fork

            self.stack.enter_context(phi.sandbox())
            self.acceleration = self.stack.enter_context(phi.accelerate())
        self.bytes_before = _reset_peak(self.device)
        torch.manual_seed(0)
        if self.program.is_deterministic:
            torch.use_deterministic_algorithms(True, warn_only=True)
            self.stack.callback(torch.use_deterministic_algorithms, False)
        self.step: Step = self.program.load()(self.device, 1, *self.program.args)
        return str(torch.__version__), torch.get_num_threads()

    def first_step(self) -> float:
        if self.contender == "torch.compile":
            self.step = torch.compile(self.step)
            self.stack.callback(torch.compiler.reset)
            for _ in range(2):  # it compiles again when gradients exist, or when a size changes
                self.step()
        elif self.contender == "tuned":
            import phi_lite as phi

            folder = self.stack.enter_context(tempfile.TemporaryDirectory())
            with phi.tune(Path(folder, "tuning.json")):
                self.step()
        return self.step()

    def turn(self) -> tuple[float, float]:
        """Return the seconds of a step, and its checksum, for which it has waited on the device."""
        times: list[float] = []
        deadline = perf_counter() + _TURN_SECONDS[self.device]
        while not times or perf_counter() < deadline:
            start = perf_counter()
            checksum = self.step()
            times.append(perf_counter() - start)
        return statistics.fmean(times[1:] or times), checksum

    def peak_bytes(self) -> int:
        return _peak(self.device) - self.bytes_before

    def profile(self) -> None:
        """Print the calls taken and declined, and the ops that still take the most time."""
        with torch.profiler.profile(record_shapes=True) as profiler:
            self.step()
        print(self.acceleration)
        field = "self_cpu_time_total" if self.device == "cpu" else "self_device_time_total"
        events = profiler.key_averages(group_by_input_shape=True)
        for event in sorted(events, key=lambda event: -getattr(event, field))[:12]:
            shapes = [shape for shape in event.input_shapes or () if shape]
            milliseconds = getattr(event, field) / 1e3
            print(f"{milliseconds:9.3f} ms {event.count:4} calls {event.key[:60]} {shapes}")


def _peak(device: str) -> int:
    if device == "cpu":
        unit = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    cupy = sys.modules.get("cupy")
    scratch = cupy.get_default_memory_pool().total_bytes() if cupy else 0
    return int(torch.cuda.max_memory_allocated() + scratch)


def _reset_peak(device: str) -> int:
    """On a CPU the fork has done so."""
    if device == "cuda":
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        if cupy := sys.modules.get("cupy"):
            cupy.get_default_memory_pool().free_all_blocks()
    return _peak(device)


def _serve(runner: Connection, run: Run) -> None:
    runner.send(None)  # not before the fork: a stop that meets a fork can outlast the next SIGCONT
    with run.stack:
        for request in iter(runner.recv, "end"):
            runner.send(getattr(run, request)())
    runner.send(None)


def main(runner: Connection, contender: str, device: str) -> None:
    while True:
        program: Program = runner.recv()
        if reason := program.missing():
            runner.send(reason)
            continue
        program.load()
        # What malloc has seen changes its speed, so on a CPU each program gets a fork of a process
        # that has only imported. CUDA takes seconds to start, and its allocator can be emptied.
        if device == "cuda":
            _serve(runner, Run(program, contender, device))
        elif (child := os.fork()) == 0:
            _serve(runner, Run(program, contender, device))
            os._exit(0)
        elif os.waitpid(child, 0)[1]:
            return


if __name__ == "__main__":
    connection = Connection(int(sys.argv[1]))
    try:
        main(connection, *sys.argv[2:])
    except EOFError:
        pass  # the runner has gone
    except Exception as error:
        traceback.print_exc()
        connection.send(RuntimeError(one_line(error)))
    os._exit(1)
