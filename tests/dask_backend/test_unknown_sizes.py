"""The result of one op, whose size nobody knows yet, as the input of the next."""

import numpy as np
import pytest
from support.chunked import assert_same, volume

import phi_lite as phi

dask = pytest.importorskip("dask", reason="Dask is not installed")
da = pytest.importorskip("dask.array", reason="Dask is not installed")

X, MASK = volume((6, 5, 4))
PICKED = X[MASK]


@pytest.fixture
def x():
    return da.from_array(X, (2, 3, 2))


@pytest.fixture
def mask():
    return da.from_array(MASK, (4, 2, 4))


def test_gather_at_the_true_places(x, mask):
    assert_same(phi.gather_nd(x, phi.where_index(mask)), PICKED)
    assert_same(phi.gather_nd(X, phi.where_index(mask)), PICKED)


def test_ops_on_a_selection(x, mask):
    picked = phi.masked_select(x, mask)
    is_odd, expected = picked % 2 == 1, PICKED % 2 == 1
    assert_same(phi.count_nonzero(is_odd), expected.sum())
    assert_same(phi.where_index(is_odd), np.argwhere(expected))
    assert_same(phi.masked_select(picked, is_odd), PICKED[expected])
    assert_same(phi.boolean_mask(picked, is_odd), PICKED[expected])
    assert_same(phi.where(is_odd, picked, 0), PICKED * expected)
    assert_same(phi.where_grad(is_odd, picked)[1], PICKED * ~expected)
    assert_same(phi.gather_nd(picked, [[-1], [0], [20]]), PICKED[[-1, 0, 20]])
    assert_same(phi.gather_nd(picked, phi.where_index(is_odd)), PICKED[expected])


def test_the_results_of_compress_and_nonzero_line_up(x, mask):
    wide = da.from_array(np.stack([X, -X], -1).astype("float64"), 3)
    with dask.config.set({"array.chunk-size": 200}):
        picked, pairs, ids = phi.compress(mask, (x, wide, X.astype("int8") % 3))
    sums = np.bincount(PICKED.astype(int) % 3, PICKED)
    assert_same(phi.segment_reduce(picked, ids, size=3), sums.astype("float32"))
    assert_same(phi.segment_reduce(pairs, ids, size=3), np.stack([sums, -sums], -1))
    assert_same(phi.compress(picked > 50, pairs)[:, 0], PICKED[PICKED > 50].astype("float64"))
    assert_same(phi.take(picked, phi.nonzero(picked > 50)[0]), PICKED[PICKED > 50])
    planes, rows, _ = phi.nonzero(mask)
    assert_same(
        phi.segment_reduce(rows, planes, size=6), (MASK * np.arange(5)[:, None]).sum((1, 2))
    )


def test_an_unknown_axis_beside_the_masked_ones(x):
    rows = np.array([1, 0, 0, 0, 1, 1], bool)
    result = phi.boolean_mask(phi.boolean_mask(x, rows), MASK[0], axis=1)
    assert_same(result, X[rows][:, MASK[0]])


def test_where_index_past_axes_of_single_rows():
    x, mask = volume((3, 8))
    picked = phi.boolean_mask(da.from_array(x % 3, (1, 3)), mask[0], axis=1)
    assert_same(phi.where_index(picked), np.argwhere((x % 3)[:, mask[0]]))


def test_batches_of_unknown_size():
    x, _ = volume((4, 3))
    keep = np.array([True, False, True, True])
    index = da.from_array(np.array([[2], [0], [1], [0]]), 2)
    batches = phi.boolean_mask(da.from_array(x, (2, 3)), keep)
    result = phi.gather_nd(batches, phi.boolean_mask(index, keep), batch_dims=1)
    assert result.compute().tolist() == [3, 8, 10]


def test_the_error_says_how_to_get_the_sizes_and_that_works(x, mask):
    rows = phi.boolean_mask(x, MASK[:, 0, 0])
    with pytest.raises(phi.InvalidArgumentError, match=r"condition\.compute_chunk_sizes\(\)"):
        phi.where_index(rows)
    assert_same(phi.where_index(rows.compute_chunk_sizes()), np.argwhere(X[MASK[:, 0, 0]]))

    picked = phi.masked_select(x, mask)
    with pytest.raises(phi.InvalidArgumentError, match=r"Call x\.compute_chunk_sizes\(\) first"):
        phi.masked_select(picked, PICKED > 50)
    assert_same(phi.masked_select(picked.compute_chunk_sizes(), PICKED > 50), PICKED[PICKED > 50])


def test_an_index_of_unknown_depth_is_refused(x):
    index = phi.masked_select(da.arange(3, chunks=2), [True, True, False])
    with pytest.raises(phi.InvalidArgumentError, match=r"index\.compute_chunk_sizes\(\)"):
        phi.gather_nd(x, index)


def test_chunks_that_differ_in_size_are_not_broadcast():
    values = da.arange(6, chunks=3)
    first = phi.masked_select(values, np.array([1, 0, 0, 1, 1, 1], bool))
    second = phi.masked_select(values, np.array([1, 1, 1, 0, 0, 1], bool))
    with pytest.raises(phi.InvalidArgumentError, match=r"differ in size.*compute_chunk_sizes"):
        phi.where(first > 3, second, -1).compute()


def test_unique_of_a_selection(x, mask):
    flags = {"return_index": True, "return_inverse": True, "return_counts": True}
    for lazy, keys, axis in [
        (phi.masked_select(x, mask) % 7, PICKED % 7, None),
        (phi.where_index(mask) // 3, np.argwhere(MASK) // 3, 0),
    ]:
        found = phi.unique(lazy, axis=axis, **flags)
        for pair in zip(found, np.unique(keys, axis=axis, **flags), strict=True):
            assert_same(*pair)
    rows = phi.boolean_mask(x, mask[:, 0, 0])
    for axis in None, 0:
        with pytest.raises(phi.InvalidArgumentError, match=r"unique: .*compute_chunk_sizes"):
            phi.unique(rows, axis=axis)
    keys, ids = phi.unique(x.ravel() % 7, return_inverse=True)
    sums = phi.segment_reduce(x.ravel(), ids, size=len(keys.compute()))
    assert_same(sums, np.bincount(X.ravel().astype(int) % 7, X.ravel()).astype("float32"))


@pytest.mark.parametrize(("kept", "sums"), [([], []), ([1], [2]), ([0, 1, 2], [2, 0, 5])])
def test_the_size_is_found_from_selected_ids(kept, sums):
    table = da.from_array(np.array([1.0, 2, 4]), 1), da.from_array(np.array([2, 0, 2]), 1)
    values, ids = phi.compress(np.isin(range(3), kept), table)
    assert_same(phi.segment_reduce(values, ids), np.array(sums, float))
    ids.compute_chunk_sizes()
    assert phi.segment_reduce(ids, ids).shape == (len(sums),)
