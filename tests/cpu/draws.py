"""The random shapes, values and memory layouts of the fuzzer."""

import math

import ml_dtypes
import numpy as np
from cpu.memory import fenced_bytes

DTYPES = [np.dtype(dtype) for dtype in (*"?bhiqBHIQefdFD", ml_dtypes.bfloat16)]
EDGES = [0, 1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 129, 255, 257]
LONG_EDGES = [1023, 1025, 4095, 4096, 4097, 8192, 16385, 40_000]


class Draw:
    """Random shapes, values and memory layouts."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.budget = self.pick([70, 2_000, 20_000, 150_000])
        self.dtype = self.pick(DTYPES)
        self.transposed = self.chance(0.12)  # Some paths need all inputs to agree on this.

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, probability):
        return self.rng.random() < probability

    def shape(self, ranks=(0, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5, 7), budget=None):
        left, shape = budget or self.budget, []
        for axes_left in range(self.pick(ranks), 0, -1):
            if axes_left == 1 and self.chance(0.6):
                size = int(self.rng.integers(1, left + 1))
            else:
                size = self.pick([size for size in EDGES + LONG_EDGES if size <= left])
            shape.append(size)
            left //= max(size, 1)
        return tuple(self.rng.permutation(shape).tolist())

    def narrower(self, shape):
        """A shape that broadcasts to `shape`."""
        if self.chance(0.65):
            return shape
        kept = shape[self.rng.integers(len(shape) + 1) if self.chance(0.3) else 0 :]
        return tuple(1 if self.chance(0.4) else size for size in kept)

    def flags(self, shape):
        count = math.prod(shape)
        run = self.pick([1, 1, 1, 50, 5_000])
        density = self.pick([0, 0.002, 0.015, 0.1, 0.5, 0.5, 0.985, 1])
        flags = np.repeat(self.rng.random(count // run + 1) < density, run)[:count]
        return (flags ^ (self.rng.random(count) < self.pick([0, 0, 0.003]))).reshape(shape)

    def bits(self, shape, dtype):
        """Any bit patterns: NaNs with payloads, subnormals, bool bytes above 1."""
        raw = bytearray(self.rng.bytes(math.prod(shape) * dtype.itemsize))
        return np.frombuffer(raw, dtype).reshape(shape)

    def truths(self, shape, dtype):
        """Elements with one bit set or none; the bit may be a float's sign."""
        count = math.prod(shape)
        raw = np.zeros((count, dtype.itemsize), np.uint8)
        byte = self.rng.integers(dtype.itemsize, size=count)
        raw[np.arange(count), byte] = self.flags((count,)) << self.rng.integers(8, size=count)
        return raw.view(dtype).reshape(shape)

    def numbers(self, shape):
        if self.chance(0.5) or self.dtype.kind in "biu":
            return self.bits(shape, self.dtype)
        return np.asarray(self.rng.normal(size=shape) * self.pick([1e-6, 1, 1e4])).astype(
            self.dtype
        )

    def mask(self, shape):
        return self.lay_out(self.truths(shape, np.dtype(bool)))

    def data(self, shape):
        return self.lay_out(self.bits(shape, self.dtype))

    def scalar(self):
        return self.dtype.type(self.pick([0, 1]))

    def lay_out(self, values, broadcasts=True):
        """`values` with random strides, in a buffer that touches an unreadable page."""
        rank, dtype, shape = values.ndim, values.dtype, values.shape
        if values.size == 0:
            return fenced_bytes(0, at_end=True).view(dtype).reshape(shape)
        plain = self.chance(0.4)
        order = self.rng.permutation(rank) if not plain and self.chance(0.5) else range(rank)
        order = range(rank)[::-1] if self.transposed else order
        strides, step = [0] * rank, dtype.itemsize
        for axis in reversed(order):
            if broadcasts and not plain and self.chance(0.1):
                continue  # broadcast
            step *= 1 if plain else self.pick([1, 1, 1, 1, 2, 3 if rank < 5 else 1])
            strides[axis] = -step if not plain and self.chance(0.15) else step
            step *= shape[axis] + (not plain and self.chance(0.15))
        reach = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
        buffer = fenced_bytes(sum(map(abs, reach)) + dtype.itemsize, self.chance(0.7))
        buffer[:] = 0xA5
        array = np.ndarray(shape, dtype, buffer, -sum(min(0, r) for r in reach), strides)
        raw = "V16" if dtype.itemsize == 16 else f"u{dtype.itemsize}"
        array.view(raw)[...] = values.view(raw)
        return array

    def indexed(self):
        """The shape of x, an index for it, the attributes, and the gathered shape."""
        shape = self.shape()
        batch_dims = int(self.rng.integers(len(shape) + 1)) if self.chance(0.3) else 0
        depth = int(self.rng.integers(len(shape) - batch_dims + 1))
        depth = depth or min(len(shape) - batch_dims, self.pick([0, 1, 1, 2]))
        batch, row = shape[:batch_dims], shape[batch_dims + depth :]
        room = max(3, 2 * self.budget // max(1, math.prod(batch + row)) // self.pick([1, 1, 200]))
        rows = batch + self.shape((0, 1, 1, 1, 2), room)
        sizes = np.array(shape[batch_dims : batch_dims + depth], np.int64)
        index = self.rng.integers(-sizes * self.chance(0.4), np.maximum(sizes, 1), (*rows, depth))
        dtype = self.pick([np.int32, np.int64])
        if self.chance(0.35):
            limits = np.iinfo(dtype)
            bad = self.pick([sizes, -sizes - 1, limits.min, limits.max])
            index = np.where(self.rng.random(index.shape) < self.pick([0.001, 0.3]), bad, index)
        attrs = {"batch_dims": batch_dims, "mode": self.pick(["raise", "clip", "fill"])}
        return shape, self.lay_out(index.astype(dtype)), attrs, rows + row

    def axis_index(self, shape, size, wraps):
        """An index into an axis of `size`: often skewed, sometimes sorted, and sometimes bad."""
        index = self.rng.integers(-size * (wraps and self.chance(0.4)), max(size, 1), shape)
        index = np.where(self.rng.random(shape) < self.pick([0, 0, 0.5, 0.95]), size // 2, index)
        if index.ndim and self.chance(0.15):
            index.sort()
        dtype = self.pick([np.int32, np.int64])
        if index.size and self.chance(0.3):
            limits = np.iinfo(dtype)
            bad = self.pick([size, -size - 1, -1, limits.min, limits.max])
            index = np.where(self.rng.random(shape) < self.pick([0, 0.3]), bad, index)
            index.flat[index.size // 2] = bad
        return self.lay_out(index.astype(dtype))

    def edges(self):
        """The number of edges of a graph. Its data is real floats."""
        self.dtype = np.dtype(self.pick([*"effd", ml_dtypes.bfloat16]))
        self.edge_count = int(self.rng.integers(self.pick([3, 60, 700, 6000])))
        return self.edge_count

    def edge_row(self):
        room = max(3, 2 * self.budget // max(self.edge_count, 10))
        return self.shape((0, 1, 1, 1, 2, 2, 3), room)

    def node_count(self, row):
        room = self.budget // max(1, math.prod(row))
        return self.pick([0, 1, 3, 3, 40, 40, *self.rng.integers(room + 2, size=4).tolist()])

    def terms(self, shape):
        """Small integers, whose sums are exact in any order, and sometimes a few infinities."""
        values = self.rng.integers(-8, 9, shape).astype(float)
        for special in (np.inf, -np.inf, np.nan):
            if self.chance(0.1):
                values[self.rng.random(shape) < self.pick([0.001, 0.9 * (special < 0)])] = special
        return self.lay_out(values.astype(self.dtype))

    def masked_axes(self, shape):
        first, last = sorted(self.rng.integers(len(shape) + 1, size=2).tolist())
        return first, min(len(shape), last + self.chance(0.7))

    def reduction(self, names):
        refused = {"b": ["add", "mean"], "c": ["min", "max", "mean"], "i": ["mean"], "u": ["mean"]}
        return self.pick([name for name in names if name not in refused.get(self.dtype.kind, [])])

    def static_size(self):
        return self.pick([0, 1, 64, 4096, int(self.rng.integers(self.budget))])
