import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import oracles
from support.arrays import BFLOAT16, layouts, seeds, small_numbers
from support.targets import assert_same

import phi_lite as phi

FLOATS = [np.dtype("float16"), BFLOAT16, np.dtype("float32"), np.dtype("float64")]
X = np.array([[1, 2], [3, 4], [5, 6]], "float32")
SOURCES, TARGETS = np.array([0, 1, -1, 0]), np.array([1, 1, 1, 3], "int32")
floats, modes = st.sampled_from(FLOATS), st.sampled_from(["raise", "clip", "fill"])
rows = st.lists(st.integers(0, 4), max_size=3).map(tuple)


def index(rng, edges, low, high):
    return rng.integers(low, max(high, low + 1), edges).astype(rng.choice(["int64", "int32", "i1"]))


@settings(max_examples=60)
@given(row=rows, dtype=floats, mode=modes, layouts=layouts(4), rng=seeds)
def test_gather_reduce_agrees_with_loops(target, row, dtype, mode, layouts, rng):
    nodes, size, edges = map(int, rng.integers(0, [6, 6, 12]))
    margin = rng.permutation([rng.integers(2), 0]) if mode == "raise" else [1, 1]
    nodes, size = (nodes + 1, size + 1) if mode != "fill" else (nodes, size)
    sources = index(rng, edges, -nodes - margin[0], nodes + margin[0])
    targets = index(rng, edges, -margin[1], size + margin[1])
    rank = rng.integers(len(row) + 2)
    # Positive values, since either zero may win a minimum or a maximum.
    x, weight = (
        abs(small_numbers(rng, one, dtype)) for one in ((nodes, *row), (edges, *row)[:rank])
    )
    reduce = str(rng.choice(["add", "mean", "min", "max"]))
    inputs = x, sources, targets, weight if rank else None
    target.agrees_with_oracle(
        "gather_reduce", *inputs, size=size, reduce=reduce, mode=mode, layouts=layouts
    )


@settings(max_examples=40)
@given(row=rows.filter(len), dtype=floats, mode=modes, layouts=layouts(4), rng=seeds)
def test_gather_dot_agrees_with_loops(target, row, dtype, mode, layouts, rng):
    edges, inputs = rng.integers(12), []
    for margin in rng.permutation([rng.integers(2), 0]) if mode == "raise" else [1, 1]:
        nodes = rng.integers(mode != "fill", 6)
        x = abs(small_numbers(rng, (nodes, *row), dtype))
        inputs += x, index(rng, edges, -nodes - margin, nodes + margin)
    target.agrees_with_oracle("gather_dot", *inputs, mode=mode, layouts=layouts)


@settings(max_examples=40)
@given(row=rows, dtype=floats, mode=modes, layouts=layouts(2), rng=seeds)
def test_segment_softmax_agrees_with_loops(target, row, dtype, mode, layouts, rng):
    edges, size, margin = rng.integers(12), int(rng.integers(1, 5)), int(mode != "raise")
    values = (rng.standard_normal((edges, *row)) * 2).astype(dtype)
    ids = index(rng, edges, -margin, size + margin)
    found = target.run("segment_softmax", values, ids, size=size, mode=mode, layouts=layouts)
    expected = oracles.segment_softmax(values, ids, size=size, mode=mode)
    assert found.dtype == dtype
    rtol = {2: 2**-7, 4: 1e-5, 8: 1e-13}[dtype.itemsize]
    np.testing.assert_allclose(found.astype(float), expected.astype(float), rtol, 1e-7 * rtol**0.1)


def test_by_hand(target):
    def reduced(*weight, **attrs):
        return target.run("gather_reduce", X, SOURCES, TARGETS, *weight, **attrs).tolist()

    assert reduced(size=4) == [[0, 0], [9, 12], [0, 0], [1, 2]]
    assert reduced(reduce="sum") == reduced(size=4)
    assert reduced(reduce="mean")[1] == [3, 4]
    assert reduced([1, 0, -1, 2], reduce="min")[1::2] == [[-5, -6], [2, 4]]
    assert_same(target.run("gather_dot", X, [0, 2], X, [1, -1]), [11, 61], "float32")
    found = target.run("segment_softmax", X[:, 0] * 0 + 900, np.array([2, -1, 2]), mode="fill")
    assert_same(found, [0.5, 0, 0.5], "float32")


def test_the_inputs_promote(target):
    weight = np.full(4, 1 + 2**-20, "float32")
    found = target.run("gather_reduce", X.astype("float16"), SOURCES, TARGETS, weight, size=4)
    assert_same(found[3], [1 + 2**-20, 2 + 2**-19], "float32")
    assert_same(target.run("gather_dot", X, [0], X.astype("float64"), [0]), [5], "float64")


def test_the_weight_may_be_passed_by_name_or_as_none():
    weight = np.arange(4, dtype="float32")
    for _ in range(2):  # the second call takes the native path
        assert phi.run("gather_reduce", X, SOURCES, TARGETS, weight=weight)[1].tolist() == [13, 16]
        assert phi.run("gather_reduce", X, SOURCES, TARGETS, None, size=4)[1].tolist() == [9, 12]


def test_long_sums_keep_their_accuracy(target):
    edges = 1 << 20
    zeros, x = np.zeros(edges, "int32"), np.full((1, 2), 0.1, "float32")
    found = target.run("gather_reduce", x, zeros, zeros, size=1)
    np.testing.assert_allclose(found, edges * x.astype(float), 1e-5)
    values = np.resize(np.array([0, -2.3], "float32"), edges)
    found = target.run("segment_softmax", values, zeros, size=1)
    np.testing.assert_allclose(found.sum(dtype=float), 1, 1e-5)
    x = np.full((1, edges), 0.1, "float32")
    found = target.run("gather_dot", x, zeros[:1], x, zeros[:1])
    np.testing.assert_allclose(found, edges * float(x[0, 0]) ** 2, 1e-5)


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("gather_reduce", (X, SOURCES * 3, TARGETS), r"sources\[1\] is 3, .* of x with size 3"),
        ("gather_reduce", (X, SOURCES, SOURCES), r"targets\[2\] is -1, out of range for size 2"),
        ("gather_dot", (X, TARGETS, X, SOURCES), r"a_index\[3\] is 3, .* of a with size 3"),
        ("gather_dot", (X, SOURCES, X[:1], SOURCES), r"b_index\[1\] is 1, .* of b with size 1"),
        ("segment_softmax", (X, SOURCES[:3]), r"ids\[2\] is -1, out of range for size 2"),
        (
            "gather_dot",
            (X, np.array([1], "uint64"), X, np.array([2**64 - 2], "uint64")),
            r"b_index\[0\] is 18446744073709551614",
        ),
    ],
)
def test_a_bad_index_is_named(target, op, inputs, message):
    with pytest.raises(phi.OutOfRangeError, match=f"^{op}: {message}"):
        target.run(op, *inputs)


def test_of_two_bad_indices_the_first_is_named(target):
    if target.backend == "dask":
        pytest.skip("Dask checks the two indices side by side")
    with pytest.raises(phi.OutOfRangeError, match=r"sources\[1\] is 7"):
        target.run("gather_reduce", X, np.array([0, 7]), np.array([9, 0]), size=2)


def test_bad_arguments(target):
    def refuses(message, *inputs, **attrs):
        target.refuses(message, "gather_reduce", *inputs, **attrs)

    target.run("gather_reduce", X, SOURCES, TARGETS, X[:, 0].repeat(2)[:4], size=4)
    refuses("x must have a real floating-point dtype, not int64", SOURCES, SOURCES, TARGETS)
    refuses("weight must have a real floating-point dtype", X, SOURCES, TARGETS, SOURCES)
    refuses("weight has shape (3,), which is not the start of (4, 2)", X, SOURCES, TARGETS, X[:, 0])
    refuses("weight has shape (4, 1)", X, SOURCES, TARGETS, np.ones((4, 1), "float32"), size=4)
    refuses("weight has shape ()", X, SOURCES, TARGETS, 2.0, size=4)
    refuses("sources has shape (4,) and targets has shape (3,)", X, SOURCES, TARGETS[:3], size=4)
    refuses("targets must have an integer dtype", X, SOURCES, TARGETS * 0.5)
    refuses("x is 0-d", np.array(1, "float32"), SOURCES, TARGETS, size=4)
    refuses("size is -1", X, SOURCES, TARGETS, size=-1)
    refuses("reduce must be one of", X, SOURCES, TARGETS, reduce="prod", size=4)
    target.refuses("b has shape (3, 1)", "gather_dot", X, SOURCES, X[:, :1], SOURCES)
    target.refuses("rank 2 or more", "gather_dot", X[0], SOURCES, X[0], SOURCES)
    target.refuses("ids has shape (4,) and values has shape (3, 2)", "segment_softmax", X, TARGETS)
