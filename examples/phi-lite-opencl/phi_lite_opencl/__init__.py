"""An OpenCL backend for phi-lite. Importing it registers it, and does not load PyOpenCL."""

import phi_lite as phi

from . import ops  # noqa: F401 - registers its kernels
from .backend import OpenCLBackend

phi.register_backend(OpenCLBackend())
