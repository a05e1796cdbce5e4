"""Random calls on chunked arrays, with what plain NumPy gives for them."""

from typing import NamedTuple

import numpy as np

OPS = (
    *("where_index", "count_nonzero", "masked_select", "boolean_mask"),
    *("where", "where_grad", "gather_nd"),
    *("nonzero", "compress", "take", "segment_reduce", "unique"),
)
DTYPES = ("bool", "uint8", "int16", "int64", "float16", "float32", "float64", "complex128")


class Call(NamedTuple):
    op: str
    inputs: list
    attrs: dict
    expected: tuple


def random_chunks(rng, shape):
    """Uneven chunks, some of them empty."""

    def along(size):
        kind = rng.integers(5)
        if kind == 0 or (kind == 1 and not 0 < size < 6):
            return (size,)
        if kind == 1:
            return (1,) * size
        cuts = np.sort(rng.integers(0, size + 1, rng.integers(1, 4)))
        return tuple(np.diff([0, *cuts, size]).tolist())

    return tuple(along(size) for size in shape)


def chunked(rng, inputs, convert=np.asarray):
    """Each input chunked its own way; all but one may stay NumPy arrays."""
    import dask.array as da

    def lazy(array):
        chunks = random_chunks(rng, array.shape)
        return da.from_array(convert(array), chunks, name=False, asarray=False)

    sure = rng.integers(len(inputs))
    return [lazy(one) if i == sure or rng.random() < 0.7 else one for i, one in enumerate(inputs)]


def random_call(rng, op, dtypes=DTYPES):
    shape = _shape(rng, rng.integers(op in ("nonzero", "take", "segment_reduce"), 5))
    dtype = rng.choice(dtypes)
    x = _values(rng, shape, dtype)
    if op == "where_index":
        return Call(op, [x], {}, (np.argwhere(x),))
    if op == "nonzero":
        return Call(op, [x], {}, np.nonzero(x))
    if op == "compress":
        return _compress_call(rng, dtypes)
    if op == "take":
        return _take_call(rng, x)
    if op == "segment_reduce":
        return _segment_call(rng, x)
    if op == "unique":
        return _unique_call(rng, x)
    if op == "count_nonzero":
        axis = tuple(one for one in range(x.ndim) if rng.random() < 0.6)
        return Call(op, [x], {"axis": axis}, ((x != 0).sum(axis),))
    if op == "boolean_mask":
        axis, end = sorted(rng.integers(0, x.ndim + 1, 2).tolist())
        mask = _values(rng, shape[axis:end], bool)
        return Call(op, [x, mask], {"axis": axis}, (x[(slice(None),) * axis + (mask,)],))
    if op == "gather_nd":
        return _gather_call(rng, x)
    mask = _values(rng, _broadcastable(rng, shape), bool)
    if op == "where_grad":
        zero = np.zeros((), dtype)
        return Call(op, [mask, x], {}, (np.where(mask, x, zero), np.where(mask, zero, x)))
    y = _values(rng, _broadcastable(rng, shape), dtype)
    if op == "where":
        return Call(op, [mask, x, y], {}, (np.where(mask, x, y),))
    values, wide_mask = np.broadcast_arrays(y, mask)
    return Call(op, [y, mask], {}, (values[wide_mask],))


def outputs_of(result):
    return result if isinstance(result, tuple) else (result,)


def volume(shape, density=0.5, seed=0):
    """Distinct float32 values, and a random mask."""
    x = np.arange(1, np.prod(shape) + 1, dtype="float32").reshape(shape)
    return x, np.random.default_rng(seed).random(shape) < density


def assert_same(actual, expected, note=""):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), note
    assert actual.tobytes() == expected.tobytes(), note


def _shape(rng, rank):
    return tuple(rng.choice([0, 1, *[2, 3, 5, 7] * 4], rank).tolist())


def _broadcastable(rng, shape):
    if rng.random() < 0.5:
        return shape
    return tuple(1 if rng.random() < 0.3 else size for size in shape[rng.integers(2) :])


def _values(rng, shape, dtype):
    kept = rng.random(shape) < rng.choice([0.1, 0.5, 0.5, 0.9, 1])
    return np.asarray(rng.integers(1, 250, shape) * kept).astype(dtype)


def _gather_call(rng, x):
    batch_dims = int(rng.integers(0, x.ndim + 1)) if rng.random() < 0.4 else 0
    sizes = x.shape[batch_dims : batch_dims + rng.integers(0, 5)]
    mode = "fill" if 0 in sizes else str(rng.choice(["raise", "clip", "fill"]))
    rows = x.shape[:batch_dims] + _shape(rng, rng.integers(0, 3))
    index = np.empty((*rows, len(sizes)), rng.choice(["int8", "int32", "int64"]))
    slack = 0 if mode == "raise" else 2
    for axis, size in enumerate(sizes):
        index[..., axis] = rng.integers(-size - slack, size + slack, rows)
    expected = np.ones(rows + x.shape[batch_dims + len(sizes) :], x.dtype)
    for row in np.ndindex(rows):
        given = index[row].tolist()
        clipped = [min(max(at, -size), size - 1) for at, size in zip(given, sizes, strict=True)]
        if mode == "clip" or (clipped == given and 0 not in sizes):
            expected[row] = x[(*row[:batch_dims], *clipped)]
    attrs = {"batch_dims": batch_dims, "mode": mode, "fill_value": 1}
    return Call("gather_nd", [x, index], attrs, (expected,))


def _compress_call(rng, dtypes):
    mask = _values(rng, _shape(rng, rng.integers(0, 3)), bool)
    axes = rng.integers(0, 2, rng.integers(1, 4)).tolist()
    shapes = [_shape(rng, axis) + mask.shape + _shape(rng, rng.integers(2)) for axis in axes]
    arrays = [_values(rng, shape, rng.choice(dtypes)) for shape in shapes]
    expected = [x[(slice(None),) * axis + (mask,)] for x, axis in zip(arrays, axes, strict=True)]
    return Call("compress", [mask, *arrays], {"axis": tuple(axes)}, tuple(expected))


def _unique_call(rng, x):
    x = np.asarray(x.real if x.dtype == bool else x.real % rng.choice([2, 3, 250]), x.real.dtype)
    flags = {f"return_{name}": rng.random() < 0.6 for name in ("index", "inverse", "counts")}
    attrs = {"axis": 0 if x.ndim and rng.random() < 0.5 else None, **flags}
    return Call("unique", [x], attrs, outputs_of(np.unique(x, **attrs)))


def _take_call(rng, x):
    axis = int(rng.integers(x.ndim))
    size = x.shape[axis]
    mode = str(rng.choice(["raise", "clip", "fill"])) if size else "fill"
    slack = 0 if mode == "raise" else 2
    index = np.asarray(rng.integers(-size - slack, size + slack, _shape(rng, rng.integers(3))))
    clipped = np.clip(index, -size, size - 1) % max(size, 1)
    # One more slice, of ones, stands for the fill value.
    padded = np.insert(x, size, 1, axis)
    is_filled = (mode == "fill") & ((index < -size) | (index >= size))
    expected = padded.take(np.where(is_filled, size, clipped), axis)
    return Call("take", [x, index], {"axis": axis, "mode": mode, "fill_value": 1}, (expected,))


def _segment_call(rng, x):
    """The values are whole numbers whose sums are exact in every dtype."""
    axis, size = int(rng.integers(x.ndim)), int(rng.choice([0, 1, 3, 6, 40]))
    mode = str(rng.choice(["raise", "clip", "fill"])) if size else "fill"
    allowed = {"b": ["min", "max"], "c": ["add"], "f": ["add", "mean", "min", "max"]}
    reduce = str(rng.choice(allowed.get(x.dtype.kind, ["add", "min", "max"])))
    slack = 0 if mode == "raise" else 2
    ids = rng.integers(-slack, size + slack, x.shape[axis]).astype(rng.choice(["int8", "int64"]))
    slots = np.clip(ids, 0, size - 1) if mode == "clip" else ids
    expected = np.zeros((*x.shape[:axis], size, *x.shape[axis + 1 :]), x.dtype)
    function = {"add": np.sum, "mean": np.mean, "min": np.min, "max": np.max}[reduce]
    for slot in set(slots.tolist()) & set(range(size)):
        found = function(x.compress(slots == slot, axis), axis)
        expected[(slice(None),) * axis + (slot,)] = np.asarray(found).astype(x.dtype)
    attrs = {"size": size, "reduce": reduce, "axis": axis, "mode": mode}
    return Call("segment_reduce", [x, ids], attrs, (expected,))
