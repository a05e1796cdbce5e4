import os
import warnings

import pytest

from phi_lite._torch.aten import acceleration
from phi_lite._torch.version import OLDEST, torch_version
from phi_lite_cpu.extension import warn_if_missing

if (torch_version() or (0, 0)) < OLDEST:
    collect_ignore_glob = ["test_[!v]*.py"]  # test_version.py checks the refusal, and says so


@pytest.fixture(autouse=bool(os.environ.get("TEST_WITHOUT_EXTENSIONS")))
def _take_calls_with_the_slow_kernels(monkeypatch):
    monkeypatch.setattr(acceleration, "_has_extensions", lambda: True)
    # A process warns once, and no test that compares warnings should be the one to see it.
    with warnings.catch_warnings(record=True):
        warn_if_missing()


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("this build of PyTorch has no CUDA")
    return request.param
