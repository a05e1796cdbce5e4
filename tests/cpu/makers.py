"""Makes the inputs and attributes of a random call to each op. It needs no native module."""

import math

import numpy as np
from cpu.draws import DTYPES

MODES = ["raise", "clip", "fill"]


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
    first, last = draw.masked_axes(shape)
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
    reduce = draw.reduction(["set", "add", "add", "min", "max"])
    x, updates = (draw.lay_out(draw.numbers(s)) for s in (shape, draw.narrower(gathered)))
    return [x, index, updates], {**attrs, "reduce": reduce}


def nonzero(draw):
    return [draw.lay_out(draw.truths(draw.shape() or (1,), draw.dtype))], {}


def take(draw):
    shape = draw.shape() or (3,)
    axis = int(draw.rng.integers(len(shape)))
    others = math.prod(shape[:axis] + shape[axis + 1 :])
    room = max(3, draw.pick([1, 4]) * draw.budget // max(1, others))
    index = draw.axis_index(draw.shape((0, 1, 1, 1, 2, 3), room), shape[axis], wraps=True)
    mode = draw.pick(MODES)
    return [draw.data(shape), index], {"axis": axis, "mode": mode, "fill_value": draw.scalar()}


def segment_reduce(draw):
    shape = draw.shape() or (3,)
    axis = int(draw.rng.integers(len(shape)))
    if draw.chance(0.3):  # Long runs of wide rows are summed in blocks.
        shape, axis = (int(draw.rng.integers(6000)), draw.pick([1, 16, 33, 64])), 0
    others = max(1, math.prod(shape[:axis] + shape[axis + 1 :]))
    size = draw.pick([0, 1, 3, 40, int(draw.rng.integers(2 * draw.budget // others + 1))])
    reduce = draw.reduction(["add", "add", "mean", "min", "max"])
    values = draw.numbers(shape)
    if reduce in ("add", "mean") and draw.dtype.kind not in "iu":
        # These sums are exact, so that their order does not matter.
        values = draw.rng.integers(-8, 9, shape).astype(draw.dtype)
    ids = draw.axis_index((shape[axis],), size, wraps=False)
    mode = draw.pick(MODES)
    return [draw.lay_out(values), ids], {"size": size, "reduce": reduce, "axis": axis, "mode": mode}


def compress(draw):
    mask = draw.mask(draw.shape((1, 1, 1, 2, 3)))
    room = max(3, 2 * draw.budget // max(1, mask.size))
    arrays, axes = [], []
    for _ in range(draw.pick([1, 2, 3, 6])):
        others = draw.shape((0, 0, 1, 1, 2), room)
        axes.append(axis := int(draw.rng.integers(len(others) + 1)))
        shape = others[:axis] + mask.shape + others[axis:]
        arrays.append(draw.lay_out(draw.bits(shape, draw.pick(DTYPES))))
    return [mask, *arrays], {"axis": tuple(axes)}


def boolean_scatter(draw):
    (x, mask), attrs = boolean_mask(draw)
    rows = np.count_nonzero(mask.view(np.uint8)) + 2 * draw.chance(0.05)
    selected = (*x.shape[: attrs["axis"]], int(rows), *x.shape[attrs["axis"] + mask.ndim :])
    return [x, mask, draw.data(draw.narrower(selected))], attrs


def unique(draw):
    dtype = draw.pick([dtype for dtype in DTYPES if dtype.kind != "c"])
    shape, word = draw.shape(), np.dtype(f"u{dtype.itemsize}")
    axis = 0 if shape and draw.chance(0.4) else None
    outer, inner = (shape, ()) if axis is None else (shape[:1], shape[1:])
    # The elements or rows come from a pool, whose words differ in a few stretches of bits alone.
    pool = draw.bits(
        (draw.pick([1, 2, 40, 600, 9000, 10**6]) % (2 * math.prod(outer) + 1) + 1, *inner), word
    )
    width, varying = 8 * dtype.itemsize, 0
    for _ in range(draw.pick([1, 1, 2, 30])):
        varying |= (1 << draw.pick([1, 5, 12, 18])) - 1 << draw.pick([0, 0, *range(0, width, 5)])
    pool = pool & word.type(varying % (1 << width))
    if inner and draw.chance(0.5):
        pool = np.where(draw.rng.random(pool.shape) < draw.pick([0.002, 0.1]), pool, pool[0])
    if draw.chance(0.2):
        pool = pool >> draw.rng.integers(width, size=pool.shape).astype(word)
    pool = pool + draw.pick([word.type(0), ~word.type(2), draw.bits((), word)])
    places = draw.rng.integers(len(pool), size=outer) * (draw.flags(outer) | draw.chance(0.6))
    if outer and draw.chance(0.2):
        pool.sort(axis=0)
        places.sort()
    flags = {f"return_{name}": draw.chance(0.6) for name in ("index", "inverse", "counts")}
    return [draw.lay_out(np.asarray(pool[places]).view(dtype))], {"axis": axis, **flags}


def gather_reduce(draw):
    edges, row = draw.edges(), draw.edge_row()
    nodes, size = draw.node_count(row), draw.node_count(row)
    inputs = [draw.terms((nodes, *row))]
    inputs += [draw.axis_index((edges,), *end) for end in ((nodes, True), (size, False))]
    if draw.chance(0.7):
        inputs.append(draw.terms((edges, *row[: draw.rng.integers(len(row) + 1)])))
    reduce, mode = draw.pick(["add", "add", "mean", "min", "max"]), draw.pick(MODES)
    return inputs, {"size": size, "reduce": reduce, "mode": mode}


def gather_dot(draw):
    edges, row, inputs = draw.edges(), draw.edge_row() or (1,), []
    for nodes in (draw.node_count(row), draw.node_count(row)):
        inputs += [draw.terms((nodes, *row)), draw.axis_index((edges,), nodes, wraps=True)]
    return inputs, {"mode": draw.pick(MODES)}


def segment_softmax(draw):
    edges, row = draw.edges(), draw.edge_row()
    size = draw.node_count(row)
    inputs = [draw.terms((edges, *row)), draw.axis_index((edges,), size, wraps=False)]
    return inputs, {"size": size, "mode": draw.pick(MODES)}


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
    nonzero,
    take,
    segment_reduce,
    compress,
    boolean_scatter,
    unique,
    gather_reduce,
    gather_dot,
    segment_softmax,
]
# The ops that take `out=`, and the position of the input whose dtype the result has.
DATA_POSITIONS = {
    "where": 1,
    "gather_nd": 0,
    "take": 0,
    "segment_reduce": 0,
    "scatter_nd": 0,
    "masked_scatter": 0,
    "boolean_scatter": 0,
}
