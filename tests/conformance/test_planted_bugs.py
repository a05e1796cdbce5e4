"""The kit catches each bug, and the code that it prints shows the bug again."""

import itertools
import os
import signal
import time

import numpy as np
import pytest

import phi_lite as phi
from phi_lite.testing import _hazards, check


def caught(op, kind, problem, place="lab", dtype=None):
    """The code printed for the failure of that kind."""
    report = check(place, op=op, dtype=dtype or phi.kernels(op, place)[0].dtypes)
    failures = [failure for result in report.results for failure in result.failures]
    assert not report.ok
    assert kind in [failure.kind for failure in failures]
    shown, code = next(failure for failure in failures if failure.kind == kind).explained()
    assert problem in shown
    with pytest.raises(AssertionError) as again:
        exec(code, {})
    assert problem in str(again.value)
    return code


@pytest.mark.parametrize("op", ["where_index", "masked_select", "where", "gather_nd", "scatter_nd"])
def test_with_no_bug_planted_nothing_is_caught(lab, op):
    lab.plant(op)(lambda right, *inputs, **attrs: right(*inputs, **attrs))
    (result,) = check("lab", op=op, dtype="float32").to_json()["results"]
    assert result["status"] == "passed"
    assert result["cases"]["passed"] > 100
    assert result["cases"]["skipped"] == result["cases"]["declined"] == 0


def test_memory_order_for_logical_order(lab):
    @lab.plant("masked_select")
    def _(right, x, mask):
        return right(x.T, mask.T) if x.shape == mask.shape and x.flags.fnc else right(x, mask)

    code = caught("masked_select", "layout", "the result has")
    assert "layouts=['transposed', 'contiguous']" in code
    assert len(code) < 500


def test_negative_strides_read_forwards(lab):
    @lab.plant("where_index")
    def _(right, x):
        return right(x[::-1] if x.ndim and x.strides[0] < 0 else x)

    assert "layouts=['reversed']" in caught("where_index", "layout", "the result has")


def test_a_broadcast_axis_counted_once(lab):
    @lab.plant("count_nonzero")
    def _(right, x, axis):
        return right(x[:1] if x.size and 0 in x.strides[:1] else x, axis=axis)

    assert "np.broadcast_to" in caught("count_nonzero", "broadcast", "the result has")


def test_negative_zero_as_true(lab):
    lab.plant("where_index")(lambda right, x: right(x.view("uint32")))
    code = caught("where_index", "truth", "has shape (1, 0), not (0, 0)")
    assert "condition = np.array(-0.0, 'float32')" in code


def test_subnormals_flushed_to_zero(lab):
    lab.plant("where_index")(lambda right, x: right(np.where(abs(x) < 1e-38, 0, x)))
    assert "e-45" in caught("where_index", "truth", "has shape")


def test_the_imaginary_part_ignored(lab):
    lab.plant("count_nonzero", "complex64")(lambda right, x, axis: right(x.real, axis=axis))
    caught("count_nonzero", "truth", "has 0 at [], not 1")


def test_only_the_lowest_bit_of_a_bool_byte_read(lab):
    lab.plant("masked_select")(lambda right, x, mask: right(x, mask.view("uint8") & 1 == 1))
    assert ".view('bool')" in caught("masked_select", "truth", "has shape (0,), not (1,)")


def test_multiplying_by_the_mask(lab):
    @lab.plant("where_grad")
    def _(right, condition, dout, needs):
        sides = np.asarray(dout * condition + 0), np.asarray(dout * ~condition + 0)
        return tuple(side.copy() if need else None for side, need in zip(sides, needs, strict=True))

    caught("where_grad", "special values", "output ")


def test_data_moved_through_a_wider_float(lab):
    lab.plant("where")(lambda right, *inputs: right(*inputs).astype(float).astype("float32"))
    assert "800001" in caught("where", "special values", "has nan (bytes")


def test_an_unchecked_index(lab):
    @lab.plant("gather_nd")
    def _(right, x, index, mode, **attrs):
        return right(x, index, mode="clip" if mode == "raise" else mode, **attrs)

    caught("gather_nd", "bad index", "returned a result, but should raise OutOfRangeError")


def test_an_index_cut_to_32_bits(lab):
    lab.plant("gather_nd")(lambda right, x, index, **attrs: right(x, index.astype("i4"), **attrs))
    caught("gather_nd", "bad index", "should raise OutOfRangeError")


def test_the_wrong_bad_index_named(lab):
    @lab.plant("gather_nd")
    def _(right, x, index, **attrs):
        try:
            return right(x, index, **attrs)
        except phi.OutOfRangeError as error:
            facts = [0] * index.ndim, error.value, error.axis, error.size
            raise phi.OutOfRangeError.at("gather_nd", *facts) from None

    caught("gather_nd", "bad index", "the kernel raised OutOfRangeError")


def test_an_error_without_its_counts(lab):
    @lab.plant("masked_scatter")
    def _(right, *inputs, exact):
        try:
            return right(*inputs, exact=exact)
        except phi.InvalidArgumentError:
            raise phi.InvalidArgumentError("masked_scatter: wrong size") from None

    caught("masked_scatter", "source size", "lacks the numbers of")


def test_a_wrong_last_element_past_a_block_edge(lab):
    @lab.plant("where")
    def _(right, condition, x, y):
        out = right(condition, x, y)
        if out.size > 1024 and out.size % 1024 == 1:
            out.reshape(-1)[-1] = 0
        return out

    code = caught("where", "block edges", "has 0.0 at [1024], not 1.0")
    assert "(1025,)" in code
    assert len(code) < 400


def test_0d_made_1d(lab):
    lab.plant("where")(lambda right, *inputs: np.ascontiguousarray(right(*inputs)))
    caught("where", "empty and 0-d", "has shape (1,), not ()")


def test_a_rank_limit_of_8(lab):
    @lab.plant("where_index")
    def _(right, x):
        return right(x)[:, :8].copy()

    caught("where_index", "high ranks", "has shape (0, 8), not (0, 9)")


def test_int32_coordinates(lab):
    lab.plant("where_index")(lambda right, x: right(x).astype("int32"))
    caught("where_index", "ranks", "has dtype int32, not int64")


def test_the_first_of_duplicates_wins(lab):
    @lab.plant("scatter_nd")
    def _(right, x, index, updates, **attrs):
        if index.ndim == 2 and updates.ndim == 1:
            index, updates = index[::-1], updates[::-1]
        return right(x, index, updates, **attrs)

    caught("scatter_nd", "duplicates", "the result has")


def test_float16_summed_in_float16(lab):
    @lab.plant("scatter_nd", "float16")
    def _(right, x, index, updates, **attrs):
        out = right(x, index, updates, **attrs)
        return np.asarray(np.minimum(out, 2048)) if attrs["reduce"] == "add" else out

    caught("scatter_nd", "duplicates", f"the result has {np.float16(2048)!s}")


def test_sums_that_differ_from_run_to_run(lab):
    calls = itertools.count(1)

    @lab.plant("scatter_nd", "float64")
    def _(right, x, index, updates, **attrs):
        if (x.shape, updates.shape) == ((4001,), (70_001,)):
            order = np.random.default_rng(next(calls)).permutation(70_001)
            index, updates = index[order], updates[order]
        return right(x, index, updates, **attrs)

    (result,) = check("lab", op="scatter_nd", dtype="float64").results
    assert [failure.kind for failure in result.failures] == ["repeatable"]


def test_an_input_changed(lab):
    @lab.plant("where_index")
    def _(right, x):
        found = right(x)
        if x.flags.writeable:
            x[...] = 0
        return found

    caught("where_index", "ranks", "the kernel changed condition")


def test_a_result_in_fortran_order(lab):
    lab.plant("where_index")(lambda right, x: np.asfortranarray(right(x)))
    caught("where_index", "ranks", "not contiguous")


def test_a_host_array_returned(lab):
    phi.register_kernel("where_index", "lab", "bool")(lambda ctx, x: phi.where_index(x.memory))
    caught("where_index", "ranks", "is a ndarray, not an array of lab:0")


def test_a_hidden_wait(lab):
    @phi.register_kernel("count_nonzero", "lab", "bool")
    def _(ctx, x, axis):
        return ctx.copy_from_host(phi.count_nonzero(ctx.copy_to_host(x), axis=axis))

    caught("count_nonzero", "hidden sync", "must not wait for the device")


def test_an_array_of_coordinates_behind_masked_select(lab):
    @phi.register_kernel("masked_select", "lab", "int8")
    def _(ctx, x, mask):
        ctx.empty((mask.memory.size, len(mask.shape)), "int64")
        return ctx.copy_from_host(phi.masked_select(x.memory, mask.memory))

    caught("masked_select", "memory", "the call allocated")


def test_a_download_that_loses_the_shape(lab, monkeypatch):
    monkeypatch.setattr(lab, "to_host", lambda array: np.ascontiguousarray(array.memory))
    caught("where", "empty and 0-d", "has shape (1,), not ()", dtype="int32")


def plant_on_cpu(function):
    @phi.register_kernel("masked_select", "cpu", "int8")
    def kernel(ctx, x, mask):
        def right():
            with phi.options(variant="reference"):
                return phi.masked_select(x, mask)

        return function(right, x, mask)


def test_a_result_that_holds_on_to_a_worst_case_buffer(sandbox):
    @plant_on_cpu
    def _(right, x, mask):
        values = right()
        return np.concatenate([values, np.zeros(mask.size, "int8")])[: len(values)]

    caught("masked_select", "block edges", "but holds on to", place="cpu")


@pytest.mark.parametrize(
    ("in_child", "problem"),
    [(lambda: time.sleep(60), "hung"), (lambda: os.kill(os.getpid(), signal.SIGKILL), "died")],
    ids=["hang", "crash"],
)
def test_a_kernel_that_does_not_survive_a_fork(sandbox, monkeypatch, in_child, problem):
    monkeypatch.setattr(_hazards, "_SECONDS", 0.5 if problem == "hung" else 30)
    parent = os.getpid()
    plant_on_cpu(lambda right, x, mask: right() if os.getpid() == parent else in_child())
    results = check("cpu", op="masked_select", dtype="int8", quick=True).results
    assert problem in results[0].failures[0].verdict.problem
    assert results[0].failures[0].kind == "fork"


def test_a_count_that_is_trusted_while_the_mask_changes(sandbox):
    @plant_on_cpu
    def _(right, x, mask):
        before = right()
        # The race has an x of ones. On a busy machine its other thread may run only after a wait.
        for _ in range(500 if mask.size > 1_000_000 and (x == 1).all() else 0):
            if len(now := right()) != len(before):
                return np.zeros(len(now) + 1, "int8")  # as if never written
            time.sleep(0.001)
        return before

    failures = check("cpu", op="masked_select", dtype="int8").results[0].failures
    assert [failure.kind for failure in failures] == ["races"]
