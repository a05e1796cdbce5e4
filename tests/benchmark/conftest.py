"""Fixtures that run the benchmark on tiny inputs. No test here asserts a speed."""

import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[2]))  # the benchmark is not installed

from benchmarks import devices, timing
from benchmarks.calls import new_shapes


@pytest.fixture(autouse=True)
def no_long_measurements(monkeypatch):
    monkeypatch.setattr(devices.Cpu, "bandwidth", 1e9)
    monkeypatch.setattr(devices.Cpu, "budget", 0)
    monkeypatch.setattr(devices.Cpu, "pool_seconds", 0)


@pytest.fixture
def cpu():
    return devices.Cpu(2, [], print)


@pytest.fixture
def one_round(monkeypatch):
    monkeypatch.setattr(timing, "_MIN_ROUNDS", 1)
    monkeypatch.setattr(timing, "_SAMPLE_SECONDS", 0)
    monkeypatch.setattr(new_shapes, "SHAPES", 200)


@pytest.fixture
def cpu_with_torch():
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    return devices.Cpu(torch.get_num_threads(), ["PyTorch"], print)
