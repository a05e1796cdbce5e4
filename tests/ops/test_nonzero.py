import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.arrays import COMPLEXES, FLOATS, INTEGERS, layouts, random_bits, seeds, shapes
from support.targets import assert_same

X = np.array([[0, 3, 0], [5, 0, 7]], "float32")


@settings(max_examples=20)
@given(shape=shapes(), layouts=layouts(1), rng=seeds)
def test_where_index_agrees_with_loops(target, shape, layouts, rng):
    for dtype in target.dtypes():
        target.agrees_with_oracle("where_index", random_bits(rng, shape, dtype), layouts=layouts)


@settings(max_examples=20)
@given(
    shape=shapes(least_rank=1),
    size=st.integers(0, 40),
    fill_value=st.sampled_from([None, -1, 2**40]),
    layouts=layouts(1),
    rng=seeds,
)
def test_where_index_static_agrees_with_loops(target, shape, size, fill_value, layouts, rng):
    for dtype in target.dtypes():
        x = random_bits(rng, shape, dtype)
        target.agrees_with_oracle(
            "where_index_static", x, size=size, fill_value=fill_value, layouts=layouts
        )


@settings(max_examples=20)
@given(shape=shapes(), layouts=layouts(1), rng=seeds)
def test_count_nonzero_agrees_with_loops(target, shape, layouts, rng):
    rank = len(shape)
    for dtype in target.dtypes():
        some = tuple(int(a - rank * rng.integers(2)) for a in rng.permutation(rank))
        some = some[: rng.integers(rank + 1)]
        axis = [None, some, some[0] if some else ()][rng.integers(3)]
        x = random_bits(rng, shape, dtype)
        target.agrees_with_oracle("count_nonzero", x, axis=axis, layouts=layouts)


@pytest.mark.parametrize("layout", ["contiguous", "transposed", "reversed"])
def test_coordinates_are_in_logical_order(target, layout):
    found = target.run("where_index", X, layouts=[layout])
    assert_same(found, [[0, 1], [1, 0], [1, 2]], "int64")


@pytest.mark.parametrize(
    ("x", "shape"),
    [(np.array(3), (1, 0)), (np.array(0), (0, 0)), (np.zeros((2, 3)), (0, 2)), (X[:0], (0, 2))],
)
def test_shapes_with_nothing_to_show(target, x, shape):
    assert_same(target.run("where_index", x.astype("int32")), np.zeros(shape, "int64"))


def truth_table():
    yield np.array([0, 255, 2, 0, 128], "uint8").view(bool), [1, 2, 4]
    for dtype in INTEGERS:
        top_bit = np.iinfo(dtype).min or np.iinfo(dtype).max // 2 + 1
        yield np.array([0, top_bit, 1], dtype), [1, 2]
    for dtype, subnormal in zip(FLOATS, [6e-8, 1e-40, 1e-45, 5e-324], strict=True):
        yield np.array([0.0, -0.0, np.nan, subnormal, -np.inf], dtype), [2, 3, 4]
    for dtype in COMPLEXES:
        yield np.array([complex(-0.0, -0.0), 1j, 1e-45j, complex(0, np.nan), 0], dtype), [1, 2, 3]


@pytest.mark.parametrize(
    ("x", "true_at"), [pytest.param(*t, id=t[0].dtype.name) for t in truth_table()]
)
def test_truth_is_not_equal_to_zero(target, x, true_at):
    assert target.run("where_index", x)[:, 0].tolist() == true_at
    if target.has("where_index_static"):
        assert target.run("where_index_static", x, size=len(true_at))[0][:, 0].tolist() == true_at
    assert target.run("count_nonzero", x) == len(true_at)


@pytest.mark.parametrize(
    ("axis", "counts"), [(None, 3), (0, [1, 1, 1]), (-1, [1, 2]), ((1, 0), 3), ((), X != 0)]
)
def test_counts_along_axes(target, axis, counts):
    assert_same(target.run("count_nonzero", X, axis=axis), counts, "int64")


@pytest.mark.parametrize(
    ("attrs", "rows"),
    [
        ({"size": 2}, [[0, 1], [1, 0]]),
        ({"size": 4}, [[0, 1], [1, 0], [1, 2], [2, 3]]),
        ({"size": 4, "fill_value": -1}, [[0, 1], [1, 0], [1, 2], [-1, -1]]),
    ],
)
def test_static_rows_are_cut_or_padded_and_the_count_is_true(target, attrs, rows):
    assert_same(target.run("where_index_static", X, **attrs), (np.array(rows), np.array(3)))


def test_default_padding_is_skipped_by_fill(target):
    indices, _ = target.run("where_index_static", X, size=4)
    values = target.run("gather_nd", X, indices, mode="fill", fill_value=-1)
    assert_same(values, [3, 5, 7, -1], "float32")


@pytest.mark.parametrize(
    ("op", "x", "attrs", "message"),
    [
        ("count_nonzero", X, {"axis": 2}, "axis is 2, but x has rank 2. Use -2 to 1."),
        ("count_nonzero", X, {"axis": (0, -2)}, "axis (0, -2) repeats an axis"),
        ("count_nonzero", X, {"axis": 1.0}, "axis must be an integer, not 1.0"),
        ("count_nonzero", np.array(1), {"axis": 0}, "x has rank 0. Leave it out."),
        ("where_index_static", np.array(1), {"size": 1}, "0-d, so it has no axis to pad"),
        ("where_index_static", X, {"size": -1}, "size is -1. Use 0 or more"),
        ("where_index_static", X, {"size": 2.0}, "size must be an integer, not 2.0"),
        ("where_index_static", X, {"size": 1, "fill_value": 0.5}, "fill_value holds 0.5"),
        ("where_index_static", X, {"size": 1, "fill_value": 2**63}, "outside the range of int64"),
    ],
)
def test_refusals(target, op, x, attrs, message):
    target.refuses(message, op, x, **attrs)
