"""Arrays that lie right against an unreadable page, so that reading past them ends the process."""

import ctypes
import mmap

import numpy as np

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def fenced_bytes(nbytes, at_end):
    """`nbytes` writable bytes that end at an unreadable page, or else start after one."""
    page = mmap.PAGESIZE
    inner = -(-nbytes // page) * page
    region = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    for fence in (0, page + inner):
        if _libc.mprotect(region.ctypes.data + fence, page, 0):
            raise OSError(ctypes.get_errno(), "mprotect failed")
    start = page + inner - nbytes if at_end else page
    return region[start : start + nbytes]


def fenced(values, at_end):
    """A C-order copy of `values` against an unreadable page."""
    copy = fenced_bytes(values.nbytes, at_end).view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy
