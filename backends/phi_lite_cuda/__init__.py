"""The CUDA backend: our own device routines, compiled and launched through CuPy."""

import phi_lite as phi

from . import ops  # noqa: F401 - registers the kernels
from .backend import CudaBackend

phi.register_backend(CudaBackend())
