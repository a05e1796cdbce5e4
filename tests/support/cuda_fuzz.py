"""Random calls on the GPU, with awkward layouts, compared with the NumPy reference kernels."""

import math
import sys

import ml_dtypes
import numpy as np

import phi_lite as phi

DTYPES = [
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", ml_dtypes.bfloat16, "float32", "float64", "complex64", "complex128"),
]
FLOATS = ["float16", ml_dtypes.bfloat16, "float32", "float64"]
# On both sides of a warp, a block, a segment, the one-block limit and a chunk.
EDGES = [0, 1, 2, 3, 31, 33, 256, 257, 1023, 1025, 4096, 8192, 8193, 32768, 32769, 70001]
MODES = ["raise", "clip", "fill"]


def mirrored(array):
    """`array` on the GPU, with the same strides and the same offset into its buffer."""
    import cupy

    if not isinstance(array, np.ndarray):
        return array
    base = array
    while base.base is not None:
        base = base.base
    memory = phi.to_tensor(base.reshape(-1).view("uint8"), "cuda").data
    offset = array.ctypes.data - base.ctypes.data if array.size else 0
    return cupy.ndarray(array.shape, array.dtype, memory + offset, array.strides)


class Cases:
    """One method per op, which returns its inputs and attributes."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.dtype = np.dtype(self.pick(DTYPES))

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def shape(self, min_rank=0):
        rank = max(self.pick([0, 1, 1, 1, 2, 2, 2, 3, 3, 4, 7]), min_rank)
        if rank == 1:
            return (self.pick(EDGES),)
        sizes, budget = [], self.pick([100, 5000, 60000, 60000])
        for _ in range(rank):
            wanted = self.pick([1, 2, 3, 4, 5, 16, 37, 128, 160, 333, 2000] if rank < 7 else [2, 3])
            sizes.append(0 if self.rng.random() < 0.02 else max(min(wanted, budget), 1))
            budget //= max(sizes[-1], 1)
        return tuple(map(int, self.rng.permutation(sizes)))

    def broadcastable(self, shape):
        if self.rng.random() < 0.6:
            return shape
        return tuple(self.pick([1, size]) for size in shape[self.rng.integers(len(shape) + 1) :])

    def laid_out(self, values):
        """The same values in a buffer that is transposed, sliced, reversed or shifted."""
        style = self.pick(["plain"] * 4 + ["turned", "turned", "sliced", "shifted", "misaligned"])
        shape, dtype = values.shape, values.dtype
        if style in ("plain", "shifted", "misaligned") or not shape:
            offset = {"shifted": dtype.itemsize, "misaligned": 1}.get(style, 0)
            view = np.ndarray(shape, dtype, np.zeros(values.nbytes + offset, "uint8"), offset)
        else:
            order = self.rng.permutation(len(shape)) if style == "turned" else range(len(shape))
            steps = [self.pick([1, 1, -1, 2]) if style == "sliced" else 1 for _ in shape]
            sizes = [
                shape[a] * abs(step) + self.pick([0, 0, 1])
                for a, step in zip(order, steps, strict=True)
            ]
            view = np.zeros(sizes, dtype)[tuple(slice(None, None, step) for step in steps)]
            view = view.transpose(np.argsort(order))[tuple(map(slice, shape))]
        view[...] = values
        return view

    def array(self, shape, make):
        stored = self.broadcastable(shape) if self.rng.random() < 0.25 else shape
        return np.broadcast_to(self.laid_out(make(stored)), shape)

    def data(self, shape, dtype=None):
        dtype = self.dtype if dtype is None else dtype

        def random_bits(shape):
            raw = self.rng.integers(0, 256, math.prod(shape) * dtype.itemsize, "uint8")
            return (raw & 1 if dtype.kind == "b" else raw).view(dtype).reshape(shape)

        return self.array(shape, random_bits)

    def small_numbers(self, shape):
        """Their sums are exact in float32, so that any order of adding gives the same bits."""
        unit = 1 + 2j if self.dtype.kind == "c" else 1
        return self.array(
            shape, lambda size: np.asarray(self.rng.integers(-3, 5, size) * unit).astype(self.dtype)
        )

    def mask(self, shape, dtype=bool):
        dtype, density = np.dtype(dtype), self.pick([0, 0.01, 0.1, 0.5, 0.99, 1])

        def one_bit_each(shape):
            """Any one bit: subnormals, -0.0, imaginary parts, and bool bytes other than 1."""
            size = math.prod(shape)
            raw = np.zeros((size, dtype.itemsize), "uint8")
            bits = (self.rng.random(size) < density) << self.rng.integers(0, 8, size)
            raw[np.arange(size), self.rng.integers(0, dtype.itemsize, size)] = bits
            return raw.view(dtype).reshape(shape)

        return self.array(shape, one_bit_each)

    def where_index(self):
        return [self.mask(self.shape(), self.dtype)], {}

    def where_index_static(self):
        attrs = {"size": self.pick(EDGES), "fill_value": self.pick([None, -1])}
        return [self.mask(self.shape(1), self.dtype)], attrs

    def count_nonzero(self):
        shape = self.shape()
        axis = tuple(axis for axis in range(len(shape)) if self.rng.random() < 0.5)
        return [self.mask(shape, self.dtype)], {"axis": self.pick([None, axis, axis])}

    def masked_select(self):
        shape = self.shape()
        return [self.data(self.broadcastable(shape)), self.mask(self.broadcastable(shape))], {}

    def masked_select_static(self):
        return self.masked_select()[0], {"size": self.pick(EDGES), "fill_value": 1}

    def where(self):
        shape = self.shape()
        x, y = (self.data(self.broadcastable(shape)) for _ in range(2))
        return [self.mask(self.broadcastable(shape)), x, self.pick([y, y, y, 1])], {}

    def where_grad(self):
        shape, needs = self.shape(), (self.pick([True, False]), self.pick([True, False]))
        return [self.mask(self.broadcastable(shape)), self.data(shape)], {"needs": needs}

    def boolean_mask(self):
        shape = self.shape(1)
        first = int(self.rng.integers(len(shape)))
        last = self.rng.integers(first, len(shape) + 1)
        return [self.data(shape), self.mask(shape[first:last])], {"axis": first}

    def nonzero(self):
        return [self.mask(self.shape(1), self.dtype)], {}

    def compress(self):
        (x, mask), attrs = self.boolean_mask()
        others = [
            self.data(mask.shape + self.pick([(), (), (3,), (8,)]), np.dtype(self.pick(DTYPES)))
            for _ in range(self.pick([1, 2, 5]))
        ]
        return [mask, x, *others], {"axis": (attrs["axis"], *[0] * len(others))}

    def boolean_scatter(self):
        (x, mask), attrs = self.boolean_mask()
        count, axis = np.count_nonzero(mask), attrs["axis"]
        rows = self.pick([count, count, count, 1, count + 1])
        source = self.data(
            self.broadcastable((*x.shape[:axis], rows, *x.shape[axis + mask.ndim :]))
        )
        return [x, mask, self.pick([source, source, source, 1])], attrs

    def masked_scatter(self):
        x, mask = self.masked_select()[0]
        count = np.count_nonzero(np.broadcast_arrays(x, mask)[1])
        size = self.pick([count, count, count, count // 2, count + 1])
        source = self.data((2, size // 2) if size % 2 == 0 else (size,))
        return [x, mask, source], {"exact": self.pick([True, False])}

    def indexing(self):
        """A shape, an index into it, the gathered shape, and the attributes."""
        shape = self.shape()
        batch_dims = int(self.rng.integers(len(shape) + 1)) if self.rng.random() < 0.3 else 0
        depth = max(self.rng.integers(len(shape) - batch_dims + 1, size=2))
        batch, row = shape[:batch_dims], shape[batch_dims + depth :]
        count = min(self.pick(EDGES), 100_000 // max(math.prod(batch + row), 1))
        rows = batch + self.pick([(count,), (count,), (count // 3, 3), ()])
        sizes = np.array(shape[batch_dims : batch_dims + depth], "int64")
        reach = self.pick([sizes, sizes, sizes, np.minimum(sizes, 1), sizes + 1])
        values = self.rng.integers(-reach, np.maximum(reach, 1), (*rows, depth))
        index = self.laid_out(values.astype(self.pick(["int32", "int64"])))
        attrs = {"batch_dims": batch_dims, "mode": self.pick(MODES)}
        return shape, index, rows + row, attrs

    def gather_nd(self):
        shape, index, _, attrs = self.indexing()
        return [self.data(shape), index], {**attrs, "fill_value": 1}

    def take(self):
        shape = self.shape(1)
        axis = int(self.rng.integers(len(shape)))
        count = min(
            self.pick(EDGES), 100_000 // max(math.prod(shape[:axis] + shape[axis + 1 :]), 1)
        )
        reach = shape[axis] + self.pick([0, 0, 0, 1])
        rows = self.pick([(count,), (count,), (count // 3, 3), ()])
        values = np.asarray(self.rng.integers(-reach, max(reach, 1), rows))
        index = self.laid_out(values.astype(self.pick(["int32", "int64"])))
        attrs = {"axis": axis, "mode": self.pick(MODES), "fill_value": 1}
        return [self.data(shape), index], attrs

    def reduction(self, *choices):
        """A reduction that suits the dtype, and a maker of values that it combines exactly."""
        barred = {"b": ["add", "mean"], "c": ["min", "max", "mean"], "i": ["mean"], "u": ["mean"]}
        reduce = self.pick([r for r in choices if r not in barred.get(self.dtype.kind, [])])
        return (
            reduce,
            self.data if reduce == "set" or self.dtype.kind in "iu" else self.small_numbers,
        )

    def scatter_nd(self):
        shape, index, gathered, attrs = self.indexing()
        reduce, make = self.reduction("set", "add", "add", "min", "max")
        return [make(shape), index, make(self.broadcastable(gathered))], {**attrs, "reduce": reduce}

    def segment_reduce(self):
        narrow = self.pick(EDGES), self.pick([1, 2, 3, 4, 8])
        shape = self.pick([narrow, self.shape(1)])
        axis = self.pick([0, int(self.rng.integers(len(shape)))])
        size = min(self.pick(EDGES), 300_000 // max(math.prod(shape[:axis] + shape[axis + 1 :]), 1))
        low, high = self.pick([(0, size), (0, size), (0, min(size, 2)), (-1, size + 1)])
        ids = self.rng.integers(low, max(high, 1), shape[axis]).astype(
            self.pick(["int32", "int64"])
        )
        reduce, make = self.reduction("add", "add", "mean", "min", "max")
        attrs = {"size": size, "reduce": reduce, "axis": axis, "mode": self.pick(MODES)}
        return [make(shape), self.laid_out(ids)], attrs

    def edge_count(self, row):
        return min(self.pick([*EDGES, *EDGES[7:]]), 600_000 // max(math.prod(row), 1))

    def row(self):
        """The shape of a row of a float dtype, which is often a whole number of 16-byte packs."""
        self.dtype = np.dtype(self.pick(FLOATS))
        widths = [(), (1,), (3,), (4,), (8,), (24,), (47,), (64,), (264,), (1030,)]
        heads = [(1, 16), (4, 8), (3, 5), (2, 3, 8), (5, 0)]
        return self.pick(widths + heads)

    def row_ids(self, count, size, wraps):
        """An index with even or skewed counts, at times sorted, and at times out of range."""
        low, high = -size if wraps else 0, size
        if self.rng.random() < 0.25:
            low, high = low - 1, high + 1
        dtype = self.pick(["int32", "int64"]) if high < 2**31 else "int64"
        shares = self.rng.random(count) ** self.pick([1, 1, 4, 100])
        ids = np.floor(low + shares * (high - low)).astype(dtype)
        if self.rng.random() < 0.35:
            ids.sort()
        if count and self.rng.random() < 0.15:
            far = 2**32 if ids.itemsize == 8 else 2**31 - 1
            ids[self.rng.integers(count)] = self.pick([0, 0, far, -far])
        return self.laid_out(ids)

    def table(self, row):
        return self.small_numbers((min(self.pick(EDGES), 100_000 // max(math.prod(row), 1)), *row))

    def gather_reduce(self):
        row = self.row()
        x, size, count = self.table(row), len(self.table(row)), self.edge_count(row)
        inputs = [x, self.row_ids(count, len(x), True), self.row_ids(count, size, False)]
        if self.rng.random() < 0.75:
            inputs.append(self.small_numbers((count, *row[: self.rng.integers(len(row) + 1)])))
        reduce = self.pick(["add", "add", "mean", "min", "max"])
        return inputs, {"size": size, "reduce": reduce, "mode": self.pick(MODES)}

    def gather_dot(self):
        row = self.row() or (2,)
        a, b, count = self.table(row), self.table(row), self.edge_count(row)
        inputs = [a, self.row_ids(count, len(a), True), b, self.row_ids(count, len(b), True)]
        return inputs, {"mode": self.pick(MODES)}

    def segment_softmax(self):
        row = self.row()
        size, count = self.pick([*EDGES, 10**7, 2**31 - 2, 2**40]), self.edge_count(row)
        inputs = [self.small_numbers((count, *row)), self.row_ids(count, size, False)]
        return inputs, {"size": size, "mode": self.pick(MODES)}

    def unique(self):
        """Rows are drawn from a pool, in which some are alike for most of their length."""
        self.dtype = np.dtype(self.pick(DTYPES[:-2]))
        shape = self.pick([self.shape(), (self.pick(EDGES), self.pick([2, 3])), (257, 150)])
        axis = self.pick([None, 0]) if shape else None
        rank = len(shape) if axis is None else 1
        make = self.pick([self.data, self.data, self.small_numbers])
        pool = make((self.pick([1, 2, 100, 3000]), math.prod(shape[rank:]))).copy()
        alike = self.rng.integers(pool.shape[1] + 1)
        pool[1::2, :alike] = pool[:1, :alike]
        bits = pool.view(f"u{pool.itemsize}")
        bits >>= self.pick([0, 0, int(self.rng.integers(8 * pool.itemsize))])
        drawn = pool[self.rng.integers(len(pool), size=shape[:rank])]
        x = self.pick([self.laid_out(np.reshape(drawn, shape))] * 2 + [make(shape)])
        flags = {
            f"return_{name}": self.rng.random() < 0.6 for name in ("index", "inverse", "counts")
        }
        return [x], {"axis": axis, **flags}

    def out(self, inputs, shape, dtype):
        """The position of an input that can take the result, or else a new array for it."""
        fitting = [
            position
            for position, x in enumerate(inputs)
            if isinstance(x, np.ndarray)
            and (x.shape, x.dtype) == (shape, dtype)
            and all(stride or size <= 1 for size, stride in zip(x.shape, x.strides, strict=True))
        ]
        return self.pick([*fitting, *fitting[:1] * 2, self.laid_out(np.ones(shape, dtype))])


OPS = [
    *("where_index", "where_index_static", "count_nonzero", "masked_select"),
    *("masked_select_static", "where", "where_grad", "boolean_mask", "masked_scatter"),
    *("gather_nd", "scatter_nd", "take", "nonzero", "compress", "boolean_scatter"),
    *("segment_reduce", "gather_reduce", "gather_dot", "segment_softmax", "unique"),
]
OPS_WITH_OUT = [
    *("where", "masked_scatter", "gather_nd", "scatter_nd", "take", "boolean_scatter"),
    "segment_reduce",
]


def outcome(op, inputs, attrs):
    try:
        result = phi.run(op, *inputs, **attrs)
    except (phi.OutOfRangeError, phi.InvalidArgumentError) as error:
        return str(error)
    outputs = result if isinstance(result, tuple) else (result,)
    arrays = [phi.to_numpy(output) for output in outputs if output is not None]
    return [(array.shape, array.dtype, array.tobytes()) for array in arrays]


def agree(op, found, expected):
    """Compare bits, but for the sign of a product's zero and the rounding of a softmax."""
    multiplies = op in ("gather_reduce", "gather_dot", "segment_softmax")
    if not multiplies or isinstance(found, str) or isinstance(expected, str):
        return found == expected
    (shape, dtype, ours), (*kind, theirs) = *found, *expected
    info = ml_dtypes.finfo(dtype)
    relative = {2: float(info.eps), 4: 2e-6, 8: 1e-11}[dtype.itemsize]
    bounds = (relative, float(info.smallest_subnormal)) if op == "segment_softmax" else (0, 0)
    arrays = (np.frombuffer(data, dtype).astype("float64") for data in (ours, theirs))
    return [shape, dtype] == kind and np.allclose(*arrays, *bounds, equal_nan=True)


def check(op, seed, on_gpu=mirrored):
    cases = Cases([seed, OPS.index(op)])
    inputs, attrs = getattr(cases, op)()
    choose_out = cases.out if op in OPS_WITH_OUT else None
    compare(op, inputs, attrs, on_gpu, f"{op} at seed {seed}", choose_out)


def compare(op, inputs, attrs, on_gpu, label, choose_out=None):
    with phi.options(variant="reference"):
        expected = outcome(op, inputs, attrs)
    placed = [on_gpu(value) for value in inputs]

    def require_expected(**out):
        with phi.options(fallback="error"):
            found = outcome(op, placed, attrs | out)
        if not agree(op, found, expected):
            arrays = [(a.dtype, a.shape, a.strides) for a in inputs if isinstance(a, np.ndarray)]
            errors = [result for result in (found, expected) if isinstance(result, str)]
            raise AssertionError(f"{label} differs: {arrays} {attrs} {list(out)} {errors}")

    require_expected()
    if choose_out and not isinstance(expected, str):
        out = choose_out(inputs, *expected[0][:2])
        require_expected(out=placed[out] if isinstance(out, int) else on_gpu(out))


def check_long_scatters(on_gpu=mirrored):
    """Reach the kernels that random calls seldom or never do: fixed point, and each longer sort."""
    cases = Cases(0)
    for dtype, rows, width, size in [
        ("float32", 5000, 1, 1000),
        ("float16", 5001, 3, 2),
        ("float32", 70_001, 4, 9000),
        ("float64", 140_001, 1, 513),
        ("float32", 530_001, 8, 300_000),
    ]:
        cases.dtype = np.dtype(dtype)
        ids = (size ** cases.rng.random(rows) * 1.1).astype("int64") - 1  # skewed, and some are bad
        inputs = [cases.small_numbers((rows, width)), ids]
        attrs = {"size": size, "mode": "fill"}
        compare("segment_reduce", inputs, attrs, on_gpu, f"a sum of {rows} rows")


def check_long_lists(on_gpu=mirrored):
    """Reach each plan of the sort with two columns, and rows that take several launches."""
    cases = Cases(0)
    cases.dtype = np.dtype("float32")
    for count, row, weight, size in [
        (140_001, (4,), (4,), 513),
        (530_001, (2, 4), (2,), 300_000),
        (530_001, (), (), 9),
        (600, (150_000,), (), 7),
    ]:
        x, sources = cases.small_numbers((5, *row)), cases.rng.integers(-5, 6, count)
        targets = (size ** cases.rng.random(count) * 1.1).astype("int64") - 1
        for ids in targets, np.sort(targets):
            inputs = [x, sources, ids, cases.small_numbers((count, *weight))]
            attrs = {"size": size, "reduce": "mean", "mode": "fill"}
            compare("gather_reduce", inputs, attrs, on_gpu, f"a mean of {count} edges")
    for count, bits in (140_001, 64), (530_001, 40), (530_001, 20):
        keys = cases.rng.choice(cases.rng.integers(0, 2**bits, count, "uint64"), count)
        attrs = dict.fromkeys(["return_index", "return_inverse", "return_counts"], True)
        compare("unique", [keys], attrs, on_gpu, f"{count} keys of {bits} bits")


if __name__ == "__main__":
    import cupy

    cupy.cuda.set_allocator(None)  # a pool would hide an overrun from compute-sanitizer
    seeds = range(*map(int, sys.argv[1:]))
    with phi.trace() as trace:
        for seed in seeds:
            for op in OPS:
                check(op, seed)
        if 0 in seeds:
            check_long_scatters()
            check_long_lists()
    kernels = sorted({event.name for event in trace.events if event.kind == "launch"})
    print(f"{len(seeds) * len(OPS)} cases agreed with the reference, and ran {', '.join(kernels)}")
