"""A cached decision must never stand in for a different call."""

import numpy as np
import pytest

import phi_lite as phi

X = np.array([1, 2], "float32")


def test_a_signature_is_checked_once_until_something_registers(run):
    checked = []
    phi.define_op("op", inputs=["x"], check=lambda x: checked.append(x.shape))
    phi.register_kernel("op", "cpu", "all")(lambda ctx, x: None)
    for x in X, X.copy(), X[:1], X:
        run("op", x)
    assert checked == [(2,), (1,)]
    phi.register_kernel("other", "cpu", "all")(lambda ctx, x: None)
    run("op", X)
    assert checked == [(2,), (1,), (2,)]


def test_attributes_that_compare_equal_stay_apart(run):
    phi.register_kernel("op", "cpu", "all")(lambda ctx, x, value: value)
    values = [0, False, 0.0, -0.0, 0j, -0j, np.int8(0), np.float32(0), np.float32(-0.0), None, "0"]
    values += [
        (0,),
        (False,),
        ((0,),),
        (),
        2**64,
        2**65,
        -1,
        "é",
        "abcdefghi",
        "bbcdefghi",
        "x" * 999,
    ]
    for value in values * 2:
        assert repr(run("op", X, value=value)) == repr(value)


def test_attribute_names_stay_apart(run):
    phi.register_kernel("op", "cpu", "all")(lambda ctx, x, **attrs: attrs)
    many = {f"a{number}": number for number in range(40)}
    for attrs in [{"a": 1}, {"b": 1}, {"a": "b"}, {"b": "a"}, {"a": 1, "b": 2}, many, {}] * 2:
        assert run("op", X, **attrs) == attrs


def test_a_mutable_attribute_is_passed_as_it_is_now(run):
    phi.register_kernel("op", "cpu", "all")(lambda ctx, x, value: value)
    first, second = [1], [1]
    assert run("op", X, value=first) is first
    assert run("op", X, value=second) is second


def test_scalar_values_are_checked_on_each_call(run):
    mask, small = np.array([True, False]), np.array([1, 2], "uint8")
    assert run("where", mask, small, 200).tolist() == [1, 200]
    with pytest.raises(phi.InvalidArgumentError, match="300"):
        run("where", mask, small, 300)
    with pytest.raises(phi.InvalidArgumentError, match=r"2\.0"):
        run("where", mask, small, 2.0)


def test_many_inputs_and_high_ranks(run):
    phi.register_kernel("op", "cpu", "all")(lambda ctx, *inputs: [x.ndim for x in inputs])
    for count in 1, 14, 15, 16, 17, 60:
        assert run("op", *[np.array(1)] * count) == [0] * count
    for rank in 40, 44, 45, 46, 47, 64:
        assert run("op", np.ones((1,) * rank)) == [rank]


def test_more_signatures_than_the_caches_hold(run):
    phi.define_op("op", inputs=["x"], attrs={"n": 0}, check=lambda x, n: {"n": x.shape[0]})
    phi.register_kernel("op", "cpu", "all")(lambda ctx, x, n: n)
    data = np.zeros(5000, bool)
    sizes = [*range(5000), *range(5000)]
    assert [run("op", data[:size]) for size in sizes] == sizes


def test_a_registration_in_the_middle_of_a_decision_is_not_lost(run):
    def register_once(x):
        if len(phi.kernels("op")) == 1:
            phi.register_kernel("op", "cpu", "all", priority=1)(lambda ctx, x: "new")

    phi.define_op("op", inputs=["x"], check=register_once)
    phi.register_kernel("op", "cpu", "all")(lambda ctx, x: "old")
    run("op", X)
    assert run("op", X) == "new"


def test_a_kernel_may_register_while_it_runs(run):
    @phi.register_kernel("op", "cpu", "all")
    def first(ctx, x, **attrs):
        phi.register_kernel("op", "cpu", "all", priority=1)(lambda ctx, x, **_: "second")
        return attrs

    assert [run("op", X, a=1.5), run("op", X, a=1.5)] == [{"a": 1.5}, "second"]


def test_calls_that_differ_only_in_shape_share_a_context(run):
    phi.register_kernel("op", "cpu", "all")(lambda ctx, x: ctx)
    assert run("op", X) is run("op", X[:1])
    with phi.options(threads=3):
        assert run("op", X[:0]).options["threads"] == 3


def test_a_check_may_choose_dtypes_by_shape(run):
    def check(x, y):
        return {"y": "float64" if y.shape == (1,) else "float32"}

    phi.define_op("op", inputs=["x", "y"], check=check)
    phi.register_kernel("op", "cpu", "all")(lambda ctx, x, y: y.dtype.name)
    found = [run("op", X, y) for y in (X, X[:1], X[:0], X[:1].astype(">f4"), [1.0], 1.0)]
    assert found == ["float32", "float64", "float32", "float64", "float64", "float32"]
