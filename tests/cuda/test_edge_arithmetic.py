"""Rounding and special values in the ops on edges, with runs that span many blocks."""

import ml_dtypes
import numpy as np
import pytest
from support.cuda_calls import on_gpu

import phi_lite as phi

pytestmark = pytest.mark.cuda

SPECIALS = [0, 1, -2, np.inf, -np.inf, np.nan]


def skewed(rng, count, size):
    """Half of the edges go to slot 1, and the last slot gets none."""
    return np.where(rng.random(count) < 0.5, 1, (size - 1) ** rng.random(count)).astype("int64")


def repeatable(op, *arrays, **attrs):
    runs = [phi.to_numpy(phi.run(op, *on_gpu(arrays), **attrs)) for _ in range(3)]
    assert len({run.tobytes() for run in runs}) == 1
    return runs[0]


@pytest.mark.parametrize("width", [1, 3, 16, 132])
def test_long_sums_are_accurate_whether_or_not_the_edges_come_sorted(width):
    rng, count, size = np.random.default_rng(width), 150_000, 500
    x, weight = rng.random((40, width), "float32"), rng.random(count, "float32")
    edges = rng.integers(0, 40, count), skewed(rng, count, size), weight
    matrix = np.zeros((size, 40))
    np.add.at(matrix, (edges[1], edges[0]), weight)
    found = repeatable("gather_reduce", x, *edges, size=size)
    np.testing.assert_allclose(found, matrix @ x, rtol=1e-6)
    order = np.argsort(edges[1], kind="stable")
    in_order = repeatable("gather_reduce", x, *(array[order] for array in edges), size=size)
    assert np.array_equal(in_order, found)


@pytest.mark.parametrize("place", [1, 32, 128, 512, 1024, 4096, 139_999])
@pytest.mark.parametrize("count", [140_000, 600_000])
def test_one_edge_out_of_order_is_noticed(count, place):
    targets = np.arange(count)
    targets[[place - 1, place]] = place, place - 1
    arrays = np.arange(count, dtype="float32"), np.arange(count), targets
    found = phi.gather_reduce(*on_gpu(arrays[:3]), size=count + 1, mode="fill")
    assert np.array_equal(phi.to_numpy(found), [*targets, 0])


@pytest.mark.parametrize("width", [1, 47, 64])
@pytest.mark.parametrize("size", [1999, 2000, 50_000])
def test_empty_slots_are_zero_in_memory_that_was_used_before(cupy, size, width):
    """From twice as many slots as edges, the whole result is cleared first."""
    targets = np.random.default_rng(size).integers(0, size, 1000)
    inputs = on_gpu([np.ones((1, width), "float32"), np.zeros(1000, "int64"), targets])
    cupy.full((size, width), np.nan, "float32")  # goes back to the pool
    found = phi.to_numpy(phi.gather_reduce(*inputs, size=size))
    assert (found == np.bincount(targets, minlength=size)[:, None]).all()


def test_a_long_dot_product_is_accurate():
    a, index = np.full((1, 2_000_001), 0.3, "float32"), np.zeros(2, "int32")
    found = repeatable("gather_dot", a, index, a, index)
    np.testing.assert_allclose(found, (a.astype("float64") ** 2).sum(), rtol=1e-6)


@pytest.mark.parametrize("width", [1, 4])
@pytest.mark.parametrize("is_rising", [False, True])
def test_a_long_softmax_is_accurate(width, is_rising):
    rng, count, size = np.random.default_rng(width), 150_000, 500
    values, ids = rng.normal(1000, 2, (count, width)).astype("float32"), skewed(rng, count, size)
    if is_rising:
        values.sort(axis=0)
    powers, sums = np.exp(values.astype("float64") - 1000), np.zeros((size, width))
    np.add.at(sums, ids, powers)
    found = repeatable("segment_softmax", values, ids, size=size)
    np.testing.assert_allclose(found, powers / sums[ids], rtol=3e-6)


@pytest.mark.parametrize("dtype", ["float16", ml_dtypes.bfloat16, "float32", "float64"])
@pytest.mark.parametrize("repeats", [1, 700])
def test_every_pair_of_special_values(dtype, repeats):
    pairs = np.stack(np.meshgrid(SPECIALS, SPECIALS), -1).reshape(-1, 2).repeat(repeats, 1)
    values, ids = pairs.ravel().astype(dtype), np.arange(len(pairs)).repeat(2 * repeats)
    with np.errstate(invalid="ignore"):
        powers = np.exp(pairs - pairs.max(1, keepdims=True))
        wanted = {"add": pairs.sum(1), "min": pairs.min(1), "max": pairs.max(1)}
        shares = (powers / powers.sum(1, keepdims=True)).ravel()
    for reduce, result in wanted.items():
        arrays = values, np.arange(len(ids)), ids
        found = repeatable("gather_reduce", *arrays, size=len(pairs), reduce=reduce)
        np.testing.assert_array_equal(found.astype(float), result.astype(dtype).astype(float))
    found = repeatable("segment_softmax", values, ids, size=len(pairs))
    np.testing.assert_allclose(found.astype(float), shares, rtol=0.01)


@pytest.mark.parametrize("dtype", ["float16", ml_dtypes.bfloat16, "float32"])
def test_products_keep_subnormals(dtype):
    bits = f"u{np.dtype(dtype).itemsize}"
    tiny, index = np.ones((1, 3), bits).view(dtype), np.zeros(3, "int64")
    total = repeatable("gather_reduce", tiny, index, index, np.full(3, 2, dtype), size=1)
    product = repeatable("gather_dot", tiny, index, np.full((1, 3), 2, dtype), index)
    assert total.view(bits).ravel().tolist() == product.view(bits).tolist() == [6, 6, 6]


@pytest.mark.parametrize(
    "terms", [(-0.75 * 2.0**-126, 1.5 * 2.0**-126), (-1.5 * 2.0**104, np.finfo("float32").max)]
)
def test_a_long_dot_product_is_right_at_both_ends_of_float32(terms):
    a, index = np.zeros((1, 3 * 4096), "float32"), np.zeros(1, "int64")
    a[0, [0, 4096]] = terms
    product = repeatable("gather_dot", a, index, np.ones_like(a), index)
    np.testing.assert_allclose(product, a.sum(1, "float64"), rtol=1e-6)
