"""What is particular to the XPU's kernels. Their values are checked in tests/ops."""

import warnings

import numpy as np
import pytest

import phi_lite as phi
import phi_lite_xpu as xpu

TRUTH = ("bool", "int32", "float32")
DATA = ("int32", "int64", "float16", "float32")


def on_xpu(values, dtype="float32", place="xpu"):
    return phi.to_tensor(values, place, dtype)


def steps(trace, ignore=("alloc", "free", "sync")):
    return [(e.kind, e.name, e.nbytes) for e in trace.events if e.kind not in ignore]


def test_the_port_is_partial():
    assert {kernel.op: kernel.dtypes for kernel in phi.kernels(backend="xpu")} == {
        **dict.fromkeys(["where_index", "where_index_static", "count_nonzero"], TRUTH),
        **dict.fromkeys(["masked_select", "where", "where_grad", "gather_nd"], DATA),
    }


def test_where_index_takes_its_six_steps():
    x = on_xpu([[0, 3], [5, 0]], place="xpu:1")
    with phi.trace() as trace:
        out = phi.where_index(x)
    assert steps(trace, ignore=()) == [
        ("dispatch", "where_index", 0),
        ("alloc", "l3", 4),
        ("launch", "nonzero_count", 0),
        ("sync", "wait", 0),
        ("copy", "d2h", 4),
        ("free", "l3", 4),
        ("alloc", "gm", 32),
        ("launch", "where", 0),
    ]
    assert {str(event.place) for event in trace.events} == {"xpu:1"}
    assert phi.to_numpy(out).tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize("op", ["where_index", "masked_select"])
@pytest.mark.parametrize("any_true", [False, True])
def test_the_second_launch_needs_something_true(op, any_true):
    mask = on_xpu([False, any_true], "bool")
    inputs = [mask] if op == "where_index" else [on_xpu([1, 2]), mask]
    with phi.trace() as trace:
        out = phi.run(op, *inputs)
    second = [("launch", "where" if op == "where_index" else op, 0)] * any_true
    assert steps(trace)[1:] == [("launch", "nonzero_count", 0), ("copy", "d2h", 4), *second]
    assert out.shape[0] == any_true


@pytest.mark.parametrize(
    "call",
    [
        lambda x, mask, index: phi.count_nonzero(x),
        lambda x, mask, index: phi.where_index_static(x, size=3),
        lambda x, mask, index: phi.where(mask, x, x),
        lambda x, mask, index: phi.where_grad(mask, x),
        lambda x, mask, index: phi.gather_nd(x, index, mode="fill"),
        lambda x, mask, index: phi.gather_nd(x, index, mode="clip"),
    ],
)
def test_ops_of_known_size_neither_wait_nor_copy(call):
    inputs = on_xpu([1, 0]), on_xpu([True, False], "bool"), on_xpu([[7]], "int32")
    with phi.trace() as trace:
        call(*inputs)
    assert {event.kind for event in trace.events} - {"alloc", "free"} == {"dispatch", "launch"}


def test_a_promotion_stays_on_the_device():
    inputs = on_xpu([True, False], "bool"), on_xpu([1, 2], "float16"), on_xpu([3, 4])
    with phi.trace() as trace:
        out = phi.where(*inputs)
    assert steps(trace)[1:] == [("copy", "d2d", 8), ("launch", "select", 0)]
    assert phi.to_numpy(out).tolist() == [1, 4]


def test_a_huge_uint64_index_stays_out_of_range():
    with pytest.raises(phi.OutOfRangeError, match=f"is {2**64 - 1}, out of range"):
        phi.gather_nd(on_xpu([1, 2]), on_xpu([[2**64 - 1]], "uint64"))


def test_scans_carry_across_their_blocks():
    hits = [0, 2**22 - 1, 2**22, 2**22 + 9]
    x = np.zeros(2**22 + 10, bool)
    x[hits] = True
    assert phi.to_numpy(phi.where_index(on_xpu(x, "bool"))).ravel().tolist() == hits
    cut, count = map(phi.to_numpy, phi.where_index_static(on_xpu(x, "bool"), size=3))
    assert (cut.ravel().tolist(), count) == (hits[:3], 4)


def test_the_32_bit_count_declines_2_to_the_31_elements(run_kernel):
    def unwritten(ctx, _):
        shapes = 2**31 - 1, 2**31, (2**16, 1), (1, 2**15)
        return tuple(map(ctx.empty, shapes, ["bool", "bool", "int32", "bool"]))

    fits, too_many, column, row = run_kernel(unwritten)
    assert phi.explain("where_index", fits).kernel.backend == "xpu"
    for found in phi.explain("where_index", too_many), phi.explain("masked_select", column, row):
        assert found.fallback
        assert "its `when` declined" in str(found)
    with phi.options(fallback="error"), pytest.raises(phi.KernelNotFoundError, match="declined"):
        phi.where_index(too_many)


def test_float64_falls_back_with_one_warning_and_shows_its_copies():
    x = on_xpu([0, 1, 2], "float64")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        phi.where_index(x)
        with phi.trace() as trace:
            out = phi.where_index(x)
    assert [warning.category for warning in caught] == [phi.FallbackWarning]
    assert steps(trace, ignore=("alloc", "sync", "launch"))[1:] == [
        ("fallback", "where_index", 0),
        ("copy", "d2h", 24),
        ("copy", "h2d", 16),
    ]
    assert phi.place_of(out) == "xpu:0"
    assert phi.to_numpy(out).tolist() == [[1], [2]]
    with phi.options(fallback="error"), pytest.raises(phi.KernelNotFoundError, match="float64"):
        phi.where_index(x)


CALLERS = [
    ("nonzero_count", lambda x, mask: phi.where_index(x)),
    ("nonzero_count", lambda x, mask: phi.count_nonzero(x)),
    ("nonzero_count", lambda x, mask: phi.masked_select(x, mask)),
    ("nonzero_count", lambda x, mask: phi.where_index_static(x, size=2)),
    ("where", lambda x, mask: phi.where_index(x)),
    ("where", lambda x, mask: phi.where_index_static(x, size=2)),
    ("fill", lambda x, mask: phi.where_index_static(x, size=2)),
    ("masked_select", lambda x, mask: phi.masked_select(x, mask)),
    ("select", lambda x, mask: phi.where(mask, x, 0)),
    ("select_grad", lambda x, mask: phi.where_grad(mask, x)),
    ("gather_nd", lambda x, mask: phi.gather_nd(x, [[0]])),
]
STATUSES = {
    1: "invalid parameter",
    2: "runtime error",
    3: "not enough workspace",
    4: "not implemented",
}


def test_every_library_call_has_a_caller_below():
    assert {name for name, _ in CALLERS} == set(xpu.xdnn.__all__)


@pytest.mark.parametrize("status", STATUSES)
@pytest.mark.parametrize(("name", "call"), CALLERS)
def test_a_failed_call_is_named_and_leaks_nothing(name, call, status):
    inputs = on_xpu([1, 0, 2]), on_xpu([True, False, True], "bool")
    with xpu.inject_fault(name, status):
        with pytest.raises(phi.DeviceError) as caught:
            call(*inputs)
        assert xpu.memory_stats("xpu") == (0, 15)  # while the error and its traceback live
        call(*inputs)  # only the next call fails
    assert caught.value.code == status
    expected = f"{name} on xpu:0 failed with status {status} ({STATUSES[status]})"
    assert str(caught.value).startswith(expected)


def test_a_bad_index_leaks_nothing():
    x = on_xpu([1, 2])
    with pytest.raises(phi.OutOfRangeError) as caught:
        phi.gather_nd(x, [[0], [2]])
    assert (caught.value.position, xpu.memory_stats()) == ((1, 0), (0, 8))


def test_an_unused_fault_ends_with_its_block():
    with xpu.inject_fault("select"):
        phi.count_nonzero(on_xpu([1]))
    assert phi.to_numpy(phi.where([True], on_xpu([1]), 0)).tolist() == [1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["were"], "no library call or routine 'were'.*where"), (["where", 0], "1 to 4, not 0")],
)
def test_inject_fault_refuses(arguments, message):
    with pytest.raises(phi.InvalidArgumentError, match=message):
        xpu.inject_fault(*arguments)
