import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.arrays import FLOATS, layouts, narrowed, random_bits, random_mask, seeds, shapes
from support.targets import assert_same

MASK = np.array([True, False, True])
X = np.array([1, 2, 3], "float32")


@settings(max_examples=20)
@given(shape=shapes(), layouts=layouts(3), rng=seeds, data=st.data())
def test_where_agrees_with_loops(target, shape, layouts, rng, data):
    mask_shape, x_shape, y_shape = (data.draw(narrowed(shape)) for _ in range(3))
    for dtype in target.dtypes():
        x, y = random_bits(rng, x_shape, dtype), random_bits(rng, y_shape, dtype)
        target.agrees_with_oracle("where", random_mask(rng, mask_shape), x, y, layouts=layouts)


@settings(max_examples=20)
@given(shape=shapes(), layouts=layouts(2), rng=seeds, data=st.data())
def test_where_grad_agrees_with_loops(target, shape, layouts, rng, data):
    mask_shape = data.draw(narrowed(shape))
    for dtype in target.dtypes():
        mask, dout = random_mask(rng, mask_shape), random_bits(rng, shape, dtype)
        needs = tuple((rng.random(2) < 0.7).tolist())
        target.agrees_with_oracle("where_grad", mask, dout, needs=needs, layouts=layouts)


def test_all_three_broadcast(target):
    result = target.run("where", MASK, np.array([[10], [20]], "float32"), X)
    assert_same(result, [[10, 2, 10], [20, 2, 20]], "float32")


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_nan_and_inf_never_reach_the_other_side(target, dtype):
    dx, dy = target.run("where_grad", MASK, np.array([np.inf, np.nan, -1], dtype))
    assert_same(dx, [np.inf, 0, -1], dtype)
    assert_same(dy, [0, np.nan, 0], dtype)


def test_an_output_that_is_not_needed_is_none(target):
    dy = np.array([0, 2, 0], "float32")
    assert_same(target.run("where_grad", MASK, X, needs=(False, True)), (None, dy))
    assert target.run("where_grad", MASK, X, needs=(False, False)) == (None, None)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "message"),
    [
        ("where", (X, X, X), {}, "must have dtype bool, not float32. Pass `condition != 0`."),
        ("where", (MASK, X, X[:2]), {}, "x has shape (3,), y has shape (2,)"),
        ("where_grad", (X, X), {}, "Pass `condition != 0`."),
        ("where_grad", (MASK, X[:1]), {}, "(3,), which does not broadcast to the shape of dout"),
        ("where_grad", (MASK, X), {"needs": True}, "needs must be a pair"),
        ("where_grad", (MASK, X), {"needs": (1, 0)}, "must be True or False, not 1"),
    ],
)
def test_refusals(target, op, inputs, attrs, message):
    target.refuses(message, op, *inputs, **attrs)
