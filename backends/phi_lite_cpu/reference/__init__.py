"""Short NumPy kernels: the standard for every backend, and the stand-in with no compiler."""

from . import gather, mask, nonzero, where  # noqa: F401 - each registers its kernels
