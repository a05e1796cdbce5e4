"""Compares the native kernels with the reference ones on random calls.

A case is a function of its seed alone. Run more with `python -m cpu.fuzzer FIRST_SEED COUNT`,
with tests/ on PYTHONPATH.
"""

import math
import sys

import ml_dtypes
import numpy as np
from cpu.memory import fenced_bytes
from cpu.settings import forced_isa, small_inputs_as_large

import phi_lite as phi
from phi_lite_cpu import _native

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

    def lay_out(self, values):
        """`values` with random strides, in a buffer that touches an unreadable page."""
        rank, dtype, shape = values.ndim, values.dtype, values.shape
        if values.size == 0:
            return fenced_bytes(0, at_end=True).view(dtype).reshape(shape)
        plain = self.chance(0.4)
        order = self.rng.permutation(rank) if not plain and self.chance(0.5) else range(rank)
        order = range(rank)[::-1] if self.transposed else order
        strides, step = [0] * rank, dtype.itemsize
        for axis in reversed(order):
            if not plain and self.chance(0.1):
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

    def static_size(self):
        return self.pick([0, 1, 64, 4096, int(self.rng.integers(self.budget))])


def where_index(draw):
    return [draw.lay_out(draw.truths(draw.shape(), draw.dtype))], {}


def where_index_static(draw):
    condition = draw.lay_out(draw.truths(draw.shape() or (1,), draw.dtype))
    return [condition], {"size": draw.static_size(), "fill_value": draw.pick([None, -1])}


def count_nonzero(draw):
    (x,), _ = where_index(draw)
    return [x], {"axis": tuple(axis for axis in range(x.ndim) if draw.chance(0.55))}


def masked_select(draw):
    shape = draw.shape()
    return [draw.data(draw.narrower(shape)), draw.mask(draw.narrower(shape))], {}


def masked_select_static(draw):
    return masked_select(draw)[0], {"size": draw.static_size(), "fill_value": draw.scalar()}


def boolean_mask(draw):
    shape = draw.shape()
    first, last = sorted(draw.rng.integers(len(shape) + 1, size=2).tolist())
    last = min(len(shape), last + draw.chance(0.7))
    return [draw.data(shape), draw.mask(shape[first:last])], {"axis": first}


def masked_scatter(draw):
    (x, mask), _ = masked_select(draw)
    count = int(np.count_nonzero(np.broadcast_arrays(x, mask)[1].view(np.uint8)))
    exact = draw.chance(0.5)
    if draw.chance(0.05 if exact else 0.8):
        count = int(draw.rng.integers(2 * count + 2))
    rows = next(rows for rows in (draw.pick([1, 64]), 3, 2, 1) if count % rows == 0)
    return [x, mask, draw.data((rows, count // rows))], {"exact": exact}


def where(draw):
    shape = draw.shape()
    x, y = (draw.data(draw.narrower(shape)) for _ in range(2))
    return [draw.mask(draw.narrower(shape)), x, y], {}


def where_grad(draw):
    shape = draw.shape()
    needs = (draw.chance(0.8), draw.chance(0.8))
    return [draw.mask(draw.narrower(shape)), draw.data(shape)], {"needs": needs}


def gather_nd(draw):
    shape, index, attrs, _ = draw.indexed()
    return [draw.data(shape), index], {**attrs, "fill_value": draw.scalar()}


def scatter_nd(draw):
    shape, index, attrs, gathered = draw.indexed()
    refused = {"b": ["add"], "c": ["min", "max"]}.get(draw.dtype.kind, [])
    reduce = draw.pick(
        [name for name in ("set", "add", "add", "min", "max") if name not in refused]
    )
    x, updates = (draw.lay_out(draw.numbers(s)) for s in (shape, draw.narrower(gathered)))
    return [x, index, updates], {**attrs, "reduce": reduce}


MAKERS = [
    where_index,
    where_index_static,
    count_nonzero,
    masked_select,
    masked_select_static,
    boolean_mask,
    masked_scatter,
    where,
    where_grad,
    gather_nd,
    scatter_nd,
]


def outcome(op, inputs, attrs, variant, threads=1):
    """A tuple of results, or the error's type and text."""
    (kernel,) = (k for k in phi.kernels(op, "cpu") if k.variant == variant)
    try:
        with phi.options(kernel=kernel, threads=threads):
            results = phi.run(op, *inputs, **attrs)
    except (phi.OutOfRangeError, phi.InvalidArgumentError) as error:
        return f"{type(error).__name__}: {error}"
    return results if isinstance(results, tuple) else (results,)


def same(got, expected, by_value=False):
    """Bit for bit; `by_value` lets NaNs, zeros and true bytes differ in their bits."""
    if isinstance(got, tuple) and isinstance(expected, tuple):
        return all(same(a, b, by_value) for a, b in zip(got, expected, strict=True))
    if not (isinstance(got, np.ndarray) and isinstance(expected, np.ndarray)):
        return type(got) is type(expected) and got == expected
    if (got.dtype, got.shape) != (expected.dtype, expected.shape) or not got.flags.c_contiguous:
        return False
    if by_value and got.dtype.kind == "b":
        return np.array_equal(got.view(np.uint8) != 0, expected.view(np.uint8) != 0)
    if by_value and got.dtype.kind not in "iu":
        return np.array_equal(got.astype(complex), expected.astype(complex), equal_nan=True)
    return got.tobytes() == expected.tobytes()


@np.errstate(all="ignore")
def check(seed):
    draw = Draw(seed)
    maker = MAKERS[seed % len(MAKERS)]
    op, (inputs, attrs) = maker.__name__, maker(draw)
    layouts = [(array.dtype.name, array.shape, array.strides) for array in inputs]
    expected = outcome(op, inputs, attrs, "reference")
    for isa in _native.supported_isas():
        case = f"seed {seed}, {isa}: {op} of {layouts} with {attrs}"
        with forced_isa(isa):
            plain = outcome(op, inputs, attrs, "native")
            assert same(plain, expected, by_value=attrs.get("reduce", "set") != "set"), case
            threads = draw.pick([1, 2, 3, 8])
            with small_inputs_as_large():
                as_large = outcome(op, inputs, attrs, "native", threads)
            assert same(as_large, plain), f"{case} differs as a large call on {threads} threads"


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        check(seed)
    print(f"{count} cases agree on {', '.join(_native.supported_isas())}")
