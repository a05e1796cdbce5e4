import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.arrays import BFLOAT16, INTEGERS, layouts, random_bits, seeds, shapes, small_numbers
from support.targets import assert_same

import phi_lite as phi

X = np.array([[1, 2, 3], [4, 5, 6]], "int32")
modes = st.sampled_from(["raise", "clip", "fill"])
index_dtypes = st.sampled_from(["int64", "int32", "int8"])


@settings(max_examples=30)
@given(shape=shapes().filter(len), mode=modes, layouts=layouts(2), rng=seeds, data=st.data())
def test_take_agrees_with_loops(target, shape, mode, layouts, rng, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    bound = shape[axis] + data.draw(st.sampled_from([0, 0, 1]))
    index_shape = data.draw(st.sampled_from([(3,), (), (5,), (2, 2), (0,)]))
    index = np.asarray(rng.integers(-bound, max(bound, 1), index_shape), data.draw(index_dtypes))
    for dtype in target.dtypes():
        x = random_bits(rng, shape, dtype)
        target.agrees_with_oracle(
            "take", x, index, axis=axis, mode=mode, fill_value=1, layouts=layouts
        )


@settings(max_examples=30)
@given(shape=shapes().filter(len), mode=modes, layouts=layouts(2), rng=seeds, data=st.data())
def test_segment_reduce_agrees_with_loops(target, shape, mode, layouts, rng, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    size, margin = data.draw(st.integers(0, 5)), data.draw(st.sampled_from([0, 0, 1]))
    ids = rng.integers(-margin, max(size + margin, 1), shape[axis]).astype(data.draw(index_dtypes))
    for dtype in target.dtypes():
        reductions = {"b": ["min", "max"], "c": ["add"]}.get(dtype.kind, ["add", "min", "max"])
        reduce = str(rng.choice(reductions + ["mean"] * (dtype.kind in "fV")))
        values = (random_bits if dtype in INTEGERS else small_numbers)(rng, shape, dtype)
        target.agrees_with_oracle(
            "segment_reduce",
            values,
            ids,
            size=size,
            reduce=reduce,
            axis=axis,
            mode=mode,
            layouts=layouts,
        )


def test_take_by_hand(target):
    assert_same(target.run("take", X, np.array([1, -2])), [[4, 5, 6], [1, 2, 3]], "int32")
    assert_same(target.run("take", X, [[2], [0]], axis=-1), [[[3], [1]], [[6], [4]]], "int32")
    assert_same(target.run("take", X, 1, axis=1), [2, 5], "int32")
    assert_same(target.run("take", X, [], axis=1), [[], []], "int32")
    assert_same(target.run("take", X[0], [-9, 9], mode="clip"), [1, 3], "int32")
    assert_same(target.run("take", X[0], [-4, 2], mode="fill", fill_value=7), [7, 3], "int32")


def test_segment_reduce_by_hand(target):
    values, ids = np.array([3, -1, 4, 9, 8], "float32"), np.array([2, 0, 2, -1, 2])
    expected = {"add": 15, "mean": 5, "min": 3, "max": 8}
    for reduce, total in expected.items():
        found = target.run("segment_reduce", values, ids, size=4, reduce=reduce, mode="fill")
        assert_same(found, [-1, 0, total, 0], "float32")
    clipped = target.run("segment_reduce", values, ids, size=2, mode="clip")
    assert_same(clipped, [8, 15], "float32")
    assert_same(
        target.run("segment_reduce", X, [1, 1, 0], size=2, axis=1), [[3, 3], [6, 9]], "int32"
    )


def test_an_infinite_extreme_is_not_taken_for_an_empty_slot(target):
    values = np.array([-np.inf, np.inf, np.nan, 1])
    for reduce in "min", "max":
        found = target.run("segment_reduce", values, [0, 1, 3, 3], size=4, reduce=reduce)
        np.testing.assert_array_equal(found, [-np.inf, np.inf, 0, np.nan])


@pytest.mark.parametrize("dtype", [np.dtype("float16"), BFLOAT16], ids=str)
def test_16_bit_floats_accumulate_in_float32(target, dtype):
    ids = np.zeros(4096, "int32")
    assert_same(target.run("segment_reduce", np.ones(4096, dtype), ids, size=1), [4096], dtype)
    large = np.full(4096, 1024, dtype)
    assert_same(target.run("segment_reduce", large, ids, size=1, reduce="mean"), [1024], dtype)


def test_a_bad_index_is_named(target):
    with pytest.raises(
        phi.OutOfRangeError, match=r"^take: index\[1, 0\] is 3, .* axis 1 .* size 3"
    ):
        target.run("take", X, np.array([[0], [3]]), axis=1)
    with pytest.raises(phi.OutOfRangeError, match=r"^take: index is 18446744073709551615, "):
        target.run("take", X, np.array(2**64 - 1, "uint64"))
    with pytest.raises(
        phi.OutOfRangeError, match=r"^segment_reduce: ids\[1\] is -1, .* Use 0 to 3"
    ):
        target.run("segment_reduce", X, np.array([0, -1]), size=4)


def test_bad_arguments_are_refused(target):
    target.refuses("For a mask, use boolean_mask", "take", X, X[:, 0] > 1)
    target.refuses("axis is 2, but x has rank 2", "take", X, [0], axis=2)
    target.refuses("axis must be an integer, not None", "take", X, [0], axis=None)
    target.refuses("x is 0-d", "take", X[0, 0, ...], [0])
    target.refuses("mode must be one of", "take", X, [0], mode="wrap")
    op = "segment_reduce"
    target.refuses("ids has shape (3,), but values, of shape (2, 3)", op, X, [0, 1, 2], size=3)
    target.refuses("ids has shape (2, 1)", op, X, [[0], [1]], size=3)
    target.refuses("ids must have an integer dtype", op, X, [0.0, 1.0], size=3)
    target.refuses("size is -1", op, X, [0, 1], size=-1)
    target.refuses("Cast values to a real dtype", op, X * 1j, [0, 1], size=2, reduce="mean")
    target.refuses("reduce must be one of 'add'", op, X, [0, 1], size=2, reduce="prod")


def test_segment_reduce_finds_its_size(target):
    values = np.array([1, 2, 4], "float32")
    for dtype in "int64", "uint8":
        found = target.run("segment_reduce", values, np.array([2, 0, 2], dtype), reduce="sum")
        assert_same(found, [2, 0, 5], "float32")
    assert target.run("segment_reduce", values[:0], np.array([], int)).shape == (0,)
    assert target.run("segment_reduce", values, [-1, -1, -5], mode="fill").shape == (0,)


@pytest.mark.parametrize("first", ["mean", "max"])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64"])
def test_a_mean_of_integers_is_float64_and_other_reductions_keep_the_dtype(target, dtype, first):
    values, ids = np.array([255, 0, 255, 255]).astype(dtype), np.array([0, 0, 2, 2])
    expected = {"mean": ([values[:2].mean(), 0, values[2]], "float64"), "max": (values[:3], dtype)}
    with phi.sandbox():  # no decision is cached
        for reduce in first, "mean", "max", "mean":
            found = target.run("segment_reduce", values, ids, size=3, reduce=reduce)
            assert_same(found, *expected[reduce])
