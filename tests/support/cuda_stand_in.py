"""Inputs and array libraries for tests that use the `gpu` fixture of tests/cuda/conftest.py."""

import math

import numpy as np

import phi_lite as phi


def array(shape, dtype="float32", *, order="C", step=1, offset=0):
    """Return an array on the current stand-in GPU. `step` and `offset` are in elements."""
    import cupy

    shape, size = np.atleast_1d(shape).astype(int).tolist(), np.dtype(dtype).itemsize
    inner = [shape[at + 1 :] if order == "C" else shape[:at] for at in range(len(shape))]
    strides = [math.prod(sizes) * step * size for sizes in inner]
    memory = cupy.alloc((math.prod(shape) * step + offset) * size)
    return cupy.ndarray(shape, dtype, memory + offset * size, strides)


def inputs(length):
    """Return a mask, values and an index."""
    return array(length, "bool"), array(length), array((length, 1), "int64")


#: Each takes `inputs(length)`. The stand-in finds 3 true elements in every mask.
ASYNCHRONOUS = {
    "where": lambda m, x, i: phi.where(m, x, x),
    "where_scalar": lambda m, x, i: phi.where(m, x, 2.5),
    "where_promoted": lambda m, x, i: phi.where(m, x, _flat(x, "float16")),
    "where_grad": lambda m, x, i: phi.where_grad(m, x),
    "count_nonzero": lambda m, x, i: phi.count_nonzero(m),
    "where_index_static": lambda m, x, i: phi.where_index_static(m, size=5),
    "masked_select_static": lambda m, x, i: phi.masked_select_static(x, m, size=5),
    "masked_scatter_inexact": lambda m, x, i: phi.masked_scatter(x, m, 1, exact=False),
    "gather_fill": lambda m, x, i: phi.gather_nd(x, i, mode="fill"),
    "scatter_add_clip": lambda m, x, i: phi.scatter_nd(x, i, x, reduce="add", mode="clip"),
    "take_fill": lambda m, x, i: phi.take(x, i, mode="fill"),
    "boolean_scatter_scalar": lambda m, x, i: phi.boolean_scatter(x, m, 2.5),
    "segment_fill": lambda m, x, i: phi.segment_reduce(x, _flat(i), size=99, mode="fill"),
    "gather_reduce_fill": lambda m, x, i: phi.gather_reduce(
        x, _flat(i), _flat(i), size=99, weight=x, mode="fill"
    ),
    "softmax_clip": lambda m, x, i: phi.segment_softmax(x, _flat(i), size=99, mode="clip"),
}
WAITING = {
    "where_index": lambda m, x, i: phi.where_index(m),
    "masked_select": lambda m, x, i: phi.masked_select(x, m),
    "boolean_mask": lambda m, x, i: phi.boolean_mask(i, m),
    "masked_scatter": lambda m, x, i: phi.masked_scatter(x, m, [1, 2, 3]),
    "gather": lambda m, x, i: phi.gather_nd(x, i),
    "scatter": lambda m, x, i: phi.scatter_nd(x, i, x),
    "take": lambda m, x, i: phi.take(x, i),
    "nonzero": lambda m, x, i: phi.nonzero(m),
    "compress": lambda m, x, i: phi.compress(m, (x, i)),
    "boolean_scatter": lambda m, x, i: phi.boolean_scatter(x, m, [1, 2, 3]),
    "segment": lambda m, x, i: phi.segment_reduce(x, _flat(i), size=99, reduce="mean"),
    "gather_reduce": lambda m, x, i: phi.gather_reduce(x, _flat(i), _flat(i), size=99),
}
CALLS = ASYNCHRONOUS | WAITING
#: For one block, for a mask that needs no scan, and for one that does.
LENGTHS = [200, 300_000, 10_000_000]


class Boxed:
    """An array of another library."""

    def __init__(self, array):
        self.array = array


def _flat(x, dtype=None):
    import cupy

    own = x.array if isinstance(x, Boxed) else x
    view = cupy.ndarray((own.size,), dtype or own.dtype, own.data)
    return Boxed(view) if isinstance(x, Boxed) else view


def register_library(lends=False, offset=0):
    """Register an adapter for `Boxed` with a stream of its own, and return that stream's handle.

    If it `lends`, it lends memory that starts at `offset`.
    """
    import cupy

    handle = cupy.Stream().ptr

    def own_array(shape, dtype):
        memory = cupy.Memory(math.prod(shape) * dtype.itemsize, "library", offset)
        return cupy.ndarray(shape, dtype, cupy.MemoryPointer(memory, 0))

    class Library(phi.Adapter):
        name, interface_version = "boxed", 1

        def owns(self, value):
            return isinstance(value, Boxed)

        def unwrap(self, array):
            return array.array

        def wrap(self, array, like):
            return Boxed(array)

        def stream(self, place):
            return handle

        def empty(self, shape, dtype, place):
            return own_array(shape, dtype) if lends else None

    phi.register_adapter(Library())
    return handle
