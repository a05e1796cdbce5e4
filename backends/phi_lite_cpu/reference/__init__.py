"""Short NumPy kernels: the standard for every backend, and the stand-in with no compiler."""

from . import edges, gather, mask, nonzero, rows, take, unique, where  # noqa: F401 - they register
