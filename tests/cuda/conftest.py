from pathlib import Path

import pytest


@pytest.fixture
def cupy():
    import cupy

    return cupy


@pytest.fixture
def delay(cupy):
    """Queues about a tenth of a second of work on the current stream."""
    kernel = cupy.RawKernel(Path(__file__).with_name("delay.cu").read_text(), "delay")
    kernel.compile()
    return lambda: kernel((1,), (1,), (200_000_000,))
