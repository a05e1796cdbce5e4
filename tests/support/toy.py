"""The smallest backend, with two devices, for testing the dispatcher apart from real ones."""

import numpy as np

import phi_lite as phi


class ToyArray:
    def __init__(self, values, device):
        self.values, self.device = values, device
        self.shape, self.dtype = values.shape, values.dtype


class ToyBackend(phi.Backend):
    name = "toy"
    aliases = ("plaything",)
    interface_version = 1

    def owns(self, value):
        return isinstance(value, ToyArray)

    def empty(self, shape, dtype, device):
        return ToyArray(np.empty(shape, dtype), device)

    def from_host(self, array, device):
        return ToyArray(array.copy(), device)

    def to_host(self, array):
        return array.values.copy()

    def device_of(self, array):
        return array.device

    def device_count(self):
        return 2
