"""The Dask backend: the ops as task graphs over chunked arrays. Private."""

import phi_lite as phi

from .backend import DaskBackend

phi.register_backend(DaskBackend())

from . import kernels  # noqa: E402, F401 - registers its kernels
