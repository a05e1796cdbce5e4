"""The kit on each built-in backend. Pick one with `-k test_cuda`, and an op with `-k gather_nd`."""

import pytest

from phi_lite.testing import suite

test_cpu = suite("cpu")
test_cuda = pytest.mark.cuda(suite("cuda"))
test_xpu = suite("xpu")
test_dask = suite("dask", quick=True)
