import importlib.util

import pytest

if importlib.util.find_spec("phi_lite_cpu._native") is None:

    def pytest_pycollect_makemodule(module_path, parent):
        return Unbuilt.from_parent(parent, path=module_path)

    class Unbuilt(pytest.File):
        def collect(self):
            pytest.skip("the native CPU kernels are not built")


@pytest.fixture(params=["portable", "avx2", "avx512"])
def isa(request):
    """Runs the test on each instruction set."""
    from cpu.settings import forced_isa

    from phi_lite_cpu import _native

    if request.param not in _native.supported_isas():
        pytest.skip(f"this CPU lacks {request.param}")
    with forced_isa(request.param):
        yield request.param
