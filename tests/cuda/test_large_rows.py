"""Rows and widths that fit 32 bits, with a product that does not."""

import numpy as np
import pytest

import phi_lite as phi

pytestmark = [pytest.mark.cuda, pytest.mark.large]

WIDTH = 1024
ROWS = 2**31 // WIDTH + 2


@pytest.fixture
def x(cupy):
    x = cupy.zeros((ROWS, WIDTH), "float16")
    x[0, 0], x[-1, -1] = 2, 3
    yield x
    del x
    cupy.get_default_memory_pool().free_all_blocks()


@pytest.mark.parametrize("step", [1, ROWS - 1], ids=["every row", "two rows"])
def test_gather_reduce(cupy, x, step):
    sources = cupy.arange(0, ROWS, step)
    out = phi.gather_reduce(x, sources, sources[::-1], size=ROWS + 1)
    assert phi.where_index(out).tolist() == [[0, WIDTH - 1], [ROWS - 1, 0]]
    assert (out[0, -1].item(), out[-2, 0].item()) == (3, 2)


def test_gather_dot(cupy, x):
    out = phi.gather_dot(x, cupy.arange(ROWS), x, cupy.arange(ROWS))
    assert phi.to_numpy(out).tolist() == [4, *[0] * (ROWS - 2), 9]


def test_segment_softmax(cupy, x):
    out = phi.segment_softmax(x, cupy.arange(ROWS) // 1024, size=ROWS // 1024 + 1)
    powers = np.exp(phi.to_numpy(x[-2:]).astype(float))  # the last segment
    np.testing.assert_allclose(phi.to_numpy(out[-2:]), powers / powers.sum(0), rtol=1e-3)


def test_unique_rows(x):
    values, index, counts = phi.unique(x, axis=0, return_index=True, return_counts=True)
    assert (index.tolist(), counts.tolist()) == ([1, ROWS - 1, 0], [ROWS - 2, 1, 1])
    assert phi.where_index(values).tolist() == [[1, WIDTH - 1], [2, 0]]
