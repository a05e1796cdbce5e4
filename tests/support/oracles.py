"""Each op as plain Python loops over elements kept as bytes. NumPy only carries them in and out."""

import itertools
import math
import statistics
import struct

import numpy as np


class BadIndexError(Exception):
    """Holds the position, the value, the axis and its size."""


def places(shape):
    return itertools.product(*map(range, shape))


def cells(array):
    """Each element's bytes, by coordinates, in row-major order."""
    data, size = array.tobytes(), array.itemsize
    return {at: data[i * size : (i + 1) * size] for i, at in enumerate(places(array.shape))}


def pack(elements, shape, dtype):
    return np.frombuffer(b"".join(elements), dtype).reshape(shape)


def number(element, dtype):
    if dtype.name == "bfloat16":
        return struct.unpack("<f", b"\0\0" + element)[0]
    if dtype.kind == "f":
        return struct.unpack({2: "<e", 4: "<f", 8: "<d"}[len(element)], element)[0]
    if dtype.kind == "c":
        return complex(*struct.unpack({8: "<ff", 16: "<dd"}[len(element)], element))
    return int.from_bytes(element, "little", signed=dtype.kind == "i")


def numbers(array):
    return {at: number(element, array.dtype) for at, element in cells(array).items()}


def element_of(value, dtype):
    if dtype.kind in "iu":
        return (value % (1 << 8 * dtype.itemsize)).to_bytes(dtype.itemsize, "little")
    return np.array(value, dtype).tobytes()


def common_shape(*arrays):
    rank = max(array.ndim for array in arrays)
    padded = [(1,) * (rank - array.ndim) + array.shape for array in arrays]
    return tuple(next((n for n in sizes if n != 1), 1) for sizes in zip(*padded, strict=True))


def spread(array, shape):
    """The elements of `array` broadcast to `shape`, in row-major order."""
    own, extra = cells(array), len(shape) - array.ndim
    return [
        own[tuple(0 if n == 1 else i for i, n in zip(at[extra:], array.shape, strict=True))]
        for at in places(shape)
    ]


def truths(mask, shape):
    return [element != b"\0" for element in spread(mask, shape)]


def where_index(condition):
    rows = [at for at, value in numbers(condition).items() if value != 0]
    return np.array(rows, np.int64).reshape(len(rows), condition.ndim)


def where_index_static(condition, *, size, fill_value=None):
    rows = where_index(condition).tolist()
    padding = condition.shape if fill_value is None else [fill_value] * condition.ndim
    indices = np.array((rows + [padding] * size)[:size], np.int64)
    return indices.reshape(size, condition.ndim), np.array(len(rows), np.int64)


def count_nonzero(x, *, axis=None):
    axes = range(x.ndim) if axis is None else axis if isinstance(axis, tuple) else [axis]
    kept = [a for a in range(x.ndim) if a not in axes and a - x.ndim not in axes]
    shape = [x.shape[a] for a in kept]
    counts = dict.fromkeys(places(shape), 0)
    for at, value in numbers(x).items():
        counts[tuple(at[a] for a in kept)] += value != 0
    return np.array(list(counts.values()), np.int64).reshape(shape)


def _selected(x, mask):
    shape = common_shape(x, mask)
    return list(itertools.compress(spread(x, shape), truths(mask, shape)))


def masked_select(x, mask):
    chosen = _selected(x, mask)
    return pack(chosen, len(chosen), x.dtype)


def masked_select_static(x, mask, *, size, fill_value=0):
    chosen = _selected(x, mask)
    padded = chosen + [element_of(fill_value, x.dtype)] * size
    return pack(padded[:size], size, x.dtype), np.array(len(chosen), np.int64)


def boolean_mask(x, mask, *, axis=0):
    axis = axis + x.ndim if axis < 0 else axis
    before, after = x.shape[:axis], x.shape[axis + mask.ndim :]
    kept, own = [at for at, value in numbers(mask).items() if value], cells(x)
    elements = [own[i + j + k] for i in places(before) for j in kept for k in places(after)]
    return pack(elements, (*before, len(kept), *after), x.dtype)


def masked_scatter(x, mask, source, *, exact=True):
    shape, supply = common_shape(x, mask), iter(cells(source).values())
    assert not exact or sum(truths(mask, shape)) == source.size
    pairs = zip(spread(x, shape), truths(mask, shape), strict=True)
    return pack([next(supply, old) if is_true else old for old, is_true in pairs], shape, x.dtype)


def where(condition, x, y):
    shape = common_shape(condition, x, y)
    triples = zip(truths(condition, shape), spread(x, shape), spread(y, shape), strict=True)
    return pack([a if is_true else b for is_true, a, b in triples], shape, x.dtype)


def where_grad(condition, dout, *, needs=(True, True)):
    zero = np.zeros((), dout.dtype)
    dx, dy = where(condition, dout, zero), where(condition, zero, dout)
    return dx if needs[0] else None, dy if needs[1] else None


def _addresses(x, index, batch_dims, mode):
    """The gathered shape, and for each of its elements the coordinates in `x`, or `None`."""
    depth, given, found = index.shape[-1], numbers(index), []
    tail = x.shape[batch_dims + depth :]
    for row in places(index.shape[:-1]):
        head = list(row[:batch_dims])
        for k in range(depth):
            value, size = given[(*row, k)], x.shape[batch_dims + k]
            if -size <= value < size:
                head.append(value + size if value < 0 else value)
            elif mode == "fill":
                head.append(None)
            elif mode == "clip" and size:
                head.append(0 if value < 0 else size - 1)
            else:
                raise BadIndexError((*row, k), value, batch_dims + k, size)
        found += [None if None in head else (*head, *rest) for rest in places(tail)]
    return index.shape[:-1] + tail, found


def gather_nd(x, index, *, batch_dims=0, mode="raise", fill_value=0):
    shape, addresses = _addresses(x, index, batch_dims, mode)
    own = {**cells(x), None: element_of(fill_value, x.dtype)}
    return pack([own[at] for at in addresses], shape, x.dtype)


def scatter_nd(x, index, updates, *, reduce="set", batch_dims=0, mode="raise"):
    """Float sums are made in double precision, so give it values that add exactly."""
    shape, addresses = _addresses(x, index, batch_dims, mode)
    own, arrivals = cells(x), {}
    for at, element in zip(addresses, spread(updates, shape), strict=True):
        if at is not None:
            arrivals.setdefault(at, [own[at]]).append(element)
    for at, elements in arrivals.items():
        values = [number(element, x.dtype) for element in elements]
        if reduce == "set":
            own[at] = elements[-1]
        elif reduce != "add" and any(map(math.isnan, values)):
            own[at] = element_of(math.nan, x.dtype)
        else:
            total = {"add": sum, "min": min, "max": max}[reduce](values)
            own[at] = element_of(total, x.dtype)
    return pack(own.values(), x.shape, x.dtype)


def nonzero(x):
    rows = where_index(x).tolist()
    return tuple(np.array([row[axis] for row in rows], np.int64) for axis in range(x.ndim))


def compress(mask, arrays, *, axis=0):
    axes = axis if isinstance(axis, tuple) else [axis] * len(arrays)
    return tuple(boolean_mask(x, mask, axis=one) for x, one in zip(arrays, axes, strict=True))


def boolean_scatter(x, mask, source, *, axis=0):
    axis = axis + x.ndim if axis < 0 else axis
    before, after = x.shape[:axis], x.shape[axis + mask.ndim :]
    kept, own = [at for at, value in numbers(mask).items() if value], cells(x)
    written = [i + j + k for i in places(before) for j in kept for k in places(after)]
    own.update(zip(written, spread(source, (*before, len(kept), *after)), strict=True))
    return pack(own.values(), x.shape, x.dtype)


def _slots(index, axis, size, lowest, mode):
    """For each element of `index`, the place that it names along the axis, or `None`."""
    for position, value in numbers(index).items():
        if lowest <= value < size:
            yield value + size if value < 0 else value
        elif mode == "fill":
            yield None
        elif mode == "clip" and size:
            yield 0 if value < 0 else size - 1
        else:
            raise BadIndexError(position, value, axis, size)


def take(x, index, *, axis=0, mode="raise", fill_value=0):
    axis = axis + x.ndim if axis < 0 else axis
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    slots, own = list(_slots(index, axis, x.shape[axis], -x.shape[axis], mode)), cells(x)
    elements = [
        element_of(fill_value, x.dtype) if slot is None else own[(*i, slot, *k)]
        for i in places(before)
        for slot in slots
        for k in places(after)
    ]
    return pack(elements, (*before, *index.shape, *after), x.dtype)


def segment_reduce(values, ids, *, size, reduce="add", axis=0, mode="raise"):
    """Float sums are made in double precision, so give it values that add exactly."""
    axis = axis + values.ndim if axis < 0 else axis
    shape = (*values.shape[:axis], size, *values.shape[axis + 1 :])
    slots, arrivals = list(_slots(ids, axis, size, 0, mode)), {at: [] for at in places(shape)}
    for at, value in numbers(values).items():
        if slots[at[axis]] is not None:
            arrivals[(*at[:axis], slots[at[axis]], *at[axis + 1 :])].append(value)

    def total(found):
        if reduce in ("min", "max") and any(map(math.isnan, found)):
            return math.nan
        return {"add": sum, "mean": statistics.fmean, "min": min, "max": max}[reduce](found)

    totals = [total(found) if found else 0 for found in arrivals.values()]
    return pack([element_of(one, values.dtype) for one in totals], shape, values.dtype)


def _taken(x, index, which, mode):
    """`take` in double precision. An error tells the op's two indices apart by its axis."""
    try:
        return take(x, index, mode=mode).astype(float)
    except BadIndexError as bad:
        raise BadIndexError(*bad.args[:2], which, bad.args[3]) from None


def gather_reduce(x, sources, targets, weight=None, *, size, reduce="add", mode="raise"):
    messages = _taken(x, sources, 0, mode)
    for at in places(messages.shape) if weight is not None else ():
        messages[at] *= float(weight[at[: weight.ndim]])
    list(_slots(targets, 1, size, 0, mode))
    return segment_reduce(messages, targets, size=size, reduce=reduce, mode=mode).astype(x.dtype)


def gather_dot(a, a_index, b, b_index, *, mode="raise"):
    left, right = _taken(a, a_index, 0, mode), _taken(b, b_index, 1, mode)
    sums = [math.fsum(left[at] * right[at]) for at in places(left.shape[:-1])]
    return np.reshape(sums, left.shape[:-1]).astype(a.dtype)


def segment_softmax(values, ids, *, size, mode="raise"):
    slots, own, out = list(_slots(ids, 0, size, 0, mode)), numbers(values), np.zeros(values.shape)
    for (edge, *rest), value in own.items():
        if slots[edge] is not None:
            peers = [own[(e, *rest)] for e, slot in enumerate(slots) if slot == slots[edge]]
            out[(edge, *rest)] = 1 / math.fsum(math.exp(peer - value) for peer in peers)
    return out.astype(values.dtype)


def unique(x, *, axis=None, return_index=False, return_inverse=False, return_counts=False):
    outer, inner = (x.shape, ()) if axis is None else (x.shape[:1], x.shape[1:])
    elements = cells(x)
    rows = [[elements[(*at, *rest)] for rest in places(inner)] for at in places(outer)]

    def ordered(element):
        value = number(element, x.dtype)
        return (True, 0) if value != value else (False, bool(value) if x.dtype == bool else value)

    keys = [tuple(map(ordered, row)) for row in rows]
    distinct = sorted(set(keys))
    first = [keys.index(key) for key in distinct]
    results = [pack([one for at in first for one in rows[at]], (len(first), *inner), x.dtype)]
    if return_index:
        results.append(np.array(first, "int64"))
    if return_inverse:
        results.append(np.array([distinct.index(key) for key in keys], "int64").reshape(outer))
    if return_counts:
        results.append(np.array([keys.count(key) for key in distinct], "int64"))
    return tuple(results) if len(results) > 1 else results[0]
