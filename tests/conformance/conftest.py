import numpy as np
import pytest

import phi_lite as phi


class ViewArray:
    """A device array that can be sliced, transposed and broadcast."""

    def __init__(self, memory):
        self.memory = memory
        self.shape, self.dtype, self.flags = memory.shape, memory.dtype, memory.flags

    def __getitem__(self, key):
        return ViewArray(self.memory[key])

    def transpose(self, axes):
        return ViewArray(self.memory.transpose(axes))

    def broadcast_to(self, shape):
        return ViewArray(np.broadcast_to(self.memory, shape))


class LabBackend(phi.Backend):
    name = "lab"
    interface_version = 1

    def owns(self, value):
        return isinstance(value, ViewArray)

    def empty(self, shape, dtype, device):
        return ViewArray(np.empty(shape, dtype))

    def from_host(self, array, device):
        return ViewArray(array.copy())

    def to_host(self, array):
        return array.memory.copy()

    def plant(self, op, dtypes="float32", **conditions):
        """Register `f(right, *numpy_inputs, **attrs)`, where `right` computes the true answer."""

        def right(*inputs, **attrs):
            with phi.options(verify=False):
                return phi.run(op, *inputs, **attrs)

        def decorate(function):
            @phi.register_kernel(op, "lab", dtypes, **conditions)
            def kernel(ctx, *inputs, **attrs):
                with np.errstate(all="ignore"):
                    result = function(right, *(array.memory for array in inputs), **attrs)
                if isinstance(result, tuple):
                    return tuple(None if out is None else ViewArray(out) for out in result)
                return ViewArray(np.asarray(result))

        return decorate


@pytest.fixture
def lab(sandbox):
    """A device with no kernels yet."""
    backend = LabBackend()
    phi.register_backend(backend)
    return backend
