"""Every op at each rank, on empty arrays, and on results that cannot fit."""

import numpy as np
import pytest
from support import oracles
from support.arrays import random_bits, random_mask

import phi_lite as phi

OPS = [
    *("where_index", "where_index_static", "count_nonzero", "masked_select"),
    *("masked_select_static", "boolean_mask", "masked_scatter", "where", "where_grad"),
    *("gather_nd", "scatter_nd"),
]
RANK_64 = (2, *(1,) * 30, 3, *(1,) * 31, 2)
SHAPES = [*((2, 3, 1, 2, 2, 3)[:rank] for rank in range(7)), RANK_64, (0,), (3, 0, 2)]


def call_of(op, shape, rng):
    x, y = (random_bits(rng, shape, np.dtype("float32")) for _ in range(2))
    mask = random_mask(rng, shape)
    index = oracles.where_index(mask)
    picked = oracles.masked_select(y, mask)
    return {
        "where_index": ([x], {}),
        "where_index_static": ([x], {"size": 5}),
        "count_nonzero": ([x], {"axis": -1} if shape else {}),
        "masked_select": ([x, mask], {}),
        "masked_select_static": ([x, mask], {"size": 5}),
        "boolean_mask": ([x, mask], {}),
        "masked_scatter": ([x, mask, picked], {}),
        "where": ([mask, x, y], {}),
        "where_grad": ([mask, x], {}),
        "gather_nd": ([x, index], {}),
        "scatter_nd": ([x, index, picked], {}),
    }[op]


@pytest.mark.parametrize("shape", SHAPES, ids=lambda s: f"rank{len(s)}{'-empty' * (0 in s)}")
def test_every_op_at_each_rank(target, shape):
    if target.backend == "dask" and len(shape) > 32:
        pytest.skip("Dask cannot rechunk past rank 32")
    rng = np.random.default_rng(len(shape))
    for op in filter(target.has, OPS):
        if shape or op != "where_index_static":
            inputs, attrs = call_of(op, shape, rng)
            target.agrees_with_oracle(op, *inputs, **attrs, layouts=["transposed"] * len(inputs))


def test_a_result_past_rank_64_is_refused():
    with pytest.raises(phi.InvalidArgumentError, match="the result would have 65 axes"):
        phi.gather_nd(np.ones((1,) * 64), np.zeros((1, 0), "int64"))


@pytest.mark.parametrize("op", ["where_index_static", "masked_select_static"])
def test_a_result_that_cannot_fit_names_the_place_and_the_bytes(target, op):
    if target.backend == "dask":
        pytest.skip("a lazy result takes no memory")
    inputs = [np.ones(2, "int32"), np.ones(2, bool)][: 1 + (op == "masked_select_static")]
    nbytes = 2**50 * (8 if op == "where_index_static" else 4)
    place = target.backend if phi.kernels(op, target.backend) else "cpu"
    with pytest.raises(phi.OutOfMemoryError, match=rf"{place}.* {nbytes} bytes"):
        target.run(op, *inputs, size=2**50)
