import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import oracles
from support.arrays import layouts, narrowed, random_bits, random_mask, seeds, shapes
from support.targets import assert_same

X = np.array([[1, 2, 3], [4, 5, 6]], "int32")
MASK = np.array([[True, False, True], [False, True, False]])
ROWS = np.array([False, True])

shape_pairs = shapes().flatmap(lambda shape: st.tuples(narrowed(shape), narrowed(shape)))


@settings(max_examples=20)
@given(pair=shape_pairs, layouts=layouts(2), rng=seeds)
def test_masked_select_agrees_with_loops(target, pair, layouts, rng):
    for dtype in target.dtypes():
        x, mask = random_bits(rng, pair[0], dtype), random_mask(rng, pair[1])
        target.agrees_with_oracle("masked_select", x, mask, layouts=layouts)


@settings(max_examples=20)
@given(pair=shape_pairs, size=st.integers(0, 40), layouts=layouts(2), rng=seeds)
def test_masked_select_static_agrees_with_loops(target, pair, size, layouts, rng):
    for dtype in target.dtypes():
        x, mask = random_bits(rng, pair[0], dtype), random_mask(rng, pair[1])
        target.agrees_with_oracle(
            "masked_select_static", x, mask, size=size, fill_value=size % 2, layouts=layouts
        )


@settings(max_examples=20)
@given(shape=shapes(), layouts=layouts(2), rng=seeds)
def test_boolean_mask_agrees_with_loops(target, shape, layouts, rng):
    for dtype in target.dtypes():
        start, stop = sorted(rng.integers(len(shape) + 1, size=2).tolist())
        axis = start - len(shape) if start < stop and rng.integers(2) else start
        x, mask = random_bits(rng, shape, dtype), random_mask(rng, shape[start:stop])
        target.agrees_with_oracle("boolean_mask", x, mask, axis=axis, layouts=layouts)


@settings(max_examples=20)
@given(pair=shape_pairs, surplus=st.sampled_from([None, -2, 0, 3]), layouts=layouts(3), rng=seeds)
def test_masked_scatter_agrees_with_loops(target, pair, surplus, layouts, rng):
    for dtype in target.dtypes():
        x, mask = random_bits(rng, pair[0], dtype), random_mask(rng, pair[1])
        count = max(0, oracles.masked_select(x, mask).size + (surplus or 0))
        source = random_bits(rng, (count,) if count % 2 else (2, count // 2), dtype)
        target.agrees_with_oracle(
            "masked_scatter", x, mask, source, exact=surplus is None, layouts=layouts
        )


@pytest.mark.parametrize(
    ("x", "mask", "selected"),
    [
        (X, MASK, [1, 3, 5]),
        (X, ROWS[:, None], [4, 5, 6]),
        (X[0], MASK, [1, 3, 2]),
        (X, True, [1, 2, 3, 4, 5, 6]),
        (X, [False, True, True], [2, 3, 5, 6]),
        (X[:, :0], [], []),
        (np.array(7, "int32"), np.array(True), [7]),
    ],
)
def test_masked_select_by_hand(target, x, mask, selected):
    assert_same(target.run("masked_select", x, mask), selected, "int32")


@pytest.mark.parametrize(("size", "values"), [(0, []), (2, [1, 3]), (5, [1, 3, 5, -9, -9])])
def test_static_values_are_cut_or_padded_and_the_count_is_true(target, size, values):
    result = target.run("masked_select_static", X, MASK, size=size, fill_value=-9)
    assert_same(result, (np.array(values, "int32"), np.array(3)))


@pytest.mark.parametrize(
    ("mask", "axis", "rows"),
    [
        (ROWS, 0, [[4, 5, 6]]),
        (MASK, 0, [1, 3, 5]),
        (MASK[0], -1, [[1, 3], [4, 6]]),
        (np.array(True), 0, [[[1, 2, 3], [4, 5, 6]]]),
    ],
)
def test_boolean_mask_by_hand(target, mask, axis, rows):
    assert_same(target.run("boolean_mask", X, mask, axis=axis), rows, "int32")


@pytest.mark.parametrize(
    ("mask", "source", "exact", "result"),
    [
        (MASK, [7, 8, 9], True, [[7, 2, 8], [4, 9, 6]]),
        (ROWS[:, None], [[7], [8], [9]], True, [[1, 2, 3], [7, 8, 9]]),
        (MASK, [7, 8], False, [[7, 2, 8], [4, 5, 6]]),
        (MASK, [7, 8, 9, 10], False, [[7, 2, 8], [4, 9, 6]]),
    ],
)
def test_masked_scatter_by_hand(target, mask, source, exact, result):
    source = np.array(source, "int8")  # promotes to the dtype of x
    assert_same(target.run("masked_scatter", X, mask, source, exact=exact), result, "int32")


@pytest.mark.parametrize("size", [0, 2, 4])
def test_a_source_of_the_wrong_size_is_refused_with_both_counts(target, size):
    message = f"mask has 3 true places but source has {size} elements"
    target.refuses(message, "masked_scatter", X, MASK, np.zeros(size, "int32"))


def calls_with(target, mask):
    calls = [
        ("masked_select", (X, mask), {}),
        ("masked_select_static", (X, mask), {"size": 1}),
        ("masked_scatter", (X, mask, X), {}),
    ]
    return [call for call in calls if target.has(call[0])]


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_a_mask_must_be_bool(target, dtype):
    mask = MASK.astype(dtype)
    for op, inputs, attrs in [*calls_with(target, mask), ("boolean_mask", (X, mask), {})]:
        target.refuses(
            f"must have dtype bool, not {dtype}. Pass `mask != 0`.", op, *inputs, **attrs
        )


def test_shapes_that_do_not_broadcast_are_both_named(target):
    for op, inputs, attrs in calls_with(target, ROWS):
        target.refuses("x has shape (2, 3), mask has shape (2,)", op, *inputs, **attrs)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "message"),
    [
        ("boolean_mask", (X, MASK[0]), {}, "(3,), which does not match the shape of x, (2, 3)"),
        ("boolean_mask", (X, MASK[:1]), {}, "use masked_select to broadcast"),
        ("boolean_mask", (X, ROWS), {"axis": 2}, "axis is 2, but x has rank 2"),
        ("masked_select_static", (X, MASK), {"size": -3}, "size is -3"),
        ("masked_scatter", (X, MASK, X), {"exact": 0}, "exact must be True or False, not 0"),
        ("masked_scatter", (X, MASK, np.ones(3)), {}, "source is float64, which does not promote"),
        ("masked_scatter", (X, MASK, np.arange(3)), {}, "as in source.astype('int32')"),
    ],
)
def test_refusals(target, op, inputs, attrs, message):
    target.refuses(message, op, *inputs, **attrs)
