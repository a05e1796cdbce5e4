import pytest

import phi_lite as phi
import phi_lite_xpu as xpu


@pytest.fixture(autouse=True)
def machine():
    """Each test starts with empty devices, and ends with no fault unseen."""
    with phi.sandbox(), xpu.simulate():
        yield


@pytest.fixture
def run_kernel():
    """Runs a function as the XPU kernel of a new op, on int32 [1, 0, 3] unless given inputs."""

    def run(kernel, *inputs):
        phi.register_kernel(f"try_{kernel.__name__}", "xpu", "all")(kernel)
        inputs = inputs or [phi.to_tensor([1, 0, 3], "xpu", "int32")]
        return phi.run(f"try_{kernel.__name__}", *inputs)

    return run
