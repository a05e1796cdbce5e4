"""The CPU backend: native SIMD kernels, and NumPy ones as the reference. Private."""

import phi_lite as phi

from . import reference  # noqa: F401 - registers its kernels
from .backend import CpuBackend
from .extension import missing_reason

phi.register_backend(CpuBackend())
if missing_reason() is None:
    from . import native_kernels  # noqa: F401 - registers its kernels
