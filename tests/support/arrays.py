"""Test data: the dtypes, seeded values, and hypothesis strategies for shapes and layouts."""

import math

import ml_dtypes
import numpy as np
from hypothesis import strategies as st

from phi_lite.testing._layouts import LAYOUTS

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = [np.dtype("float16"), BFLOAT16, np.dtype("float32"), np.dtype("float64")]
COMPLEXES = [np.dtype("complex64"), np.dtype("complex128")]
DTYPES = [np.dtype(bool), *INTEGERS, *FLOATS, *COMPLEXES]

seeds = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def shapes(least_rank=0, most_rank=6):
    sizes = st.sampled_from([2, 3, 1, 2, 3, 1, 4, 5, 9, 0])
    drawn = st.lists(sizes, min_size=least_rank, max_size=most_rank).map(tuple)
    return drawn.filter(lambda shape: math.prod(filter(None, shape)) <= 150)


def layouts(count):
    return st.lists(st.sampled_from(list(LAYOUTS)), min_size=count, max_size=count)


@st.composite
def narrowed(draw, shape):
    """A shape that broadcasts to `shape`."""
    sizes = tuple(draw(st.sampled_from([size, size, 1])) for size in shape)
    return sizes[draw(st.sampled_from([0, 0, 1, 2])) :]


def random_bits(rng, shape, dtype):
    """Any bit patterns. Many are zero, or zero but for the top or the bottom bit."""
    count, size = math.prod(shape), dtype.itemsize
    patterns = [bytes(size), bytes(size), bytes(size - 1) + b"\x80", b"\x01" + bytes(size - 1)]
    picks = rng.integers(8, size=count)
    data = b"".join(patterns[pick] if pick < 4 else rng.bytes(size) for pick in picks)
    return sometimes_broadcast(rng, np.frombuffer(data, dtype).reshape(shape))


def random_mask(rng, shape):
    return random_bits(rng, shape, np.dtype(bool))


def small_numbers(rng, shape, dtype):
    """Whole numbers that every dtype holds and adds exactly."""
    return sometimes_broadcast(rng, np.asarray(rng.integers(0, 4, shape)).astype(dtype))


def sometimes_broadcast(rng, array):
    if array.ndim == 0 or array.size == 0 or rng.random() < 0.8:
        return array
    axis = rng.integers(array.ndim)
    return np.broadcast_to(array.take([0], axis), array.shape)


def numpy_unique(x, axis):
    """All four results of `np.unique`. Along an axis, NumPy 2.0.0 alone gives no flat inverse."""
    values, index, inverse, counts = np.unique(x, True, True, True, axis)
    return values, index, inverse if axis is None else inverse.ravel(), counts
