"""Steers the native kernels into code that this CPU, or a small input, would not reach."""

import contextlib

import phi_lite as phi
from phi_lite_cpu import _native


@contextlib.contextmanager
def forced_isa(name):
    phi.kernels()  # Loading the backend sets the instruction set, so it must come first.
    usual = _native.current_isa()
    _native.request_isa(name.encode())
    try:
        assert _native.current_isa() == name
        yield
    finally:
        _native.request_isa(usual.encode())


@contextlib.contextmanager
def small_inputs_as_large():
    """Threads, prefetching and a released GIL from a few hundred bytes on."""
    usual = _native.swap_bytes_per_thread(64)
    try:
        yield
    finally:
        _native.swap_bytes_per_thread(usual)
