"""Short NumPy kernels: the standard for every backend, and the stand-in with no compiler."""

from . import gather, mask, nonzero, rows, take, unique, where  # noqa: F401 - they register kernels
