"""The paths of the edge kernels that the fuzzer seldom or never reaches."""

import ml_dtypes
import numpy as np
import pytest
from cpu.memory import fenced
from cpu.settings import small_inputs_as_large
from numpy.testing import assert_allclose, assert_array_equal

import phi_lite as phi

DTYPES = ["float16", ml_dtypes.bfloat16, "float32", "float64"]


def summed(messages, targets, size):
    totals = np.zeros((size, *messages.shape[1:]))
    np.add.at(totals, targets, messages)
    return totals


def softmax(values, ids, size):
    peaks = np.full((size, *values.shape[1:]), -np.inf)
    np.maximum.at(peaks, ids, values)
    powers = np.exp(values - peaks[ids])
    return powers / summed(powers, ids, size)[ids]


def on_any_threads(op, *inputs, **attrs):
    results = []
    for threads in (1, 2, 7):
        with small_inputs_as_large(), phi.options(threads=threads):
            results.append(op(*inputs, **attrs))
    assert len({result.tobytes() for result in results}) == 1
    return results[0]


@pytest.mark.parametrize("at_end", [True, False])
@pytest.mark.parametrize("dtype", DTYPES)
def test_rows_of_each_length_against_an_unreadable_page(isa, dtype, at_end):
    rng = np.random.default_rng(0)
    index = fenced(np.array([2, 0, 2, 1, 0]), at_end)
    for length in [*range(1, 36), 63, 65, 127, 129, 145]:
        x, w = rng.integers(-2, 3, (3, 2, length)), rng.integers(-2, 3, (5, 2, length))
        table = fenced(x.astype(dtype), at_end)
        for weight in (w[:, :1, :1], w[..., :1], w):
            given = fenced(weight.squeeze().astype(dtype), at_end)
            found = phi.gather_reduce(table, index, index[::-1], given, size=3)
            assert_array_equal(found.astype(float), summed(weight * x[index], index[::-1], 3))
        found = phi.gather_dot(table, index, table, index[::-1])
        assert_array_equal(found, (x[index] * x[index[::-1]]).sum(-1).astype(dtype))
        found = phi.segment_softmax(fenced(w.astype(dtype), at_end), index, size=3)
        assert_allclose(found.astype(float), softmax(w, index, 3), rtol=1e-2)


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize(("edges", "row"), [(20_000, ()), (6_000, (3, 20)), (600, (4_200,))])
def test_a_skewed_graph_has_the_same_bits_on_any_threads(isa, edges, row, is_sorted):
    rng = np.random.default_rng(0)
    x, values = rng.random((50, *row), "float32"), rng.random((edges, *row), "float32")
    sources = rng.integers(50, size=edges)
    targets = np.where(rng.random(edges) < 0.6, 3, rng.integers(40, size=edges))
    if is_sorted:
        targets.sort()
    messages = values.astype(float) * x[sources]
    found = on_any_threads(phi.gather_reduce, x, sources, targets, values, size=45)
    assert_allclose(found, summed(messages, targets, 45), rtol=1e-5)
    found = on_any_threads(phi.segment_softmax, values, targets, size=45)
    assert_allclose(found, softmax(values.astype(float), targets, 45), rtol=1e-5)


def test_blocks_of_a_row_that_threads_share_by_parts():
    x = np.arange(2 * 4_200.0, dtype="float32").reshape(2, -1) % 97
    sources, targets = np.arange(13_000) % 2, np.r_[0, np.ones(12_999, int)]
    found = on_any_threads(phi.gather_reduce, x, sources, targets, size=2)
    assert_array_equal(found, [x[0], 6_499 * x[0] + 6_500 * x[1]])


@pytest.mark.parametrize("descent", [255, 256, 16_383, 16_384, 32_768])
def test_one_step_down_in_sorted_targets_is_noticed(descent):
    targets = np.r_[np.arange(descent), np.arange(60_000 - descent)] // 3
    x, sources = np.arange(60_000.0), np.arange(60_000)
    found = on_any_threads(phi.gather_reduce, x, sources, targets, size=20_000)
    assert_array_equal(found, np.bincount(targets, x, 20_000))


@pytest.mark.parametrize("size", [1, 2, 5, 1_000, 70_000, 2**20])
@pytest.mark.parametrize("hot", [0, 0.3, 0.99])
def test_a_sort_of_several_chunks_keeps_the_order_of_each_target(size, hot):
    rng = np.random.default_rng(0)
    targets = np.where(rng.random(70_001) < hot, size // 2, rng.integers(-1, size + 1, 70_001))
    targets[:20_000].sort()
    x, sources = rng.standard_normal(100, "float32"), rng.integers(100, size=70_001)
    found = on_any_threads(phi.gather_reduce, x, sources, targets, size=size, mode="fill")
    order = np.argsort(targets, kind="stable")
    kept = order[(targets[order] >= 0) & (targets[order] < size)]
    assert_array_equal(found, phi.gather_reduce(x, sources[kept], targets[kept], size=size))
    assert_allclose(found, np.bincount(targets[kept], x[sources[kept]], size), 1e-4, 1e-2)


@pytest.mark.parametrize("mode", ["raise", "clip", "fill"])
def test_dot_products_of_long_rows_that_are_sorted_first(isa, mode):
    rng = np.random.default_rng(0)
    a, b = rng.integers(-4, 5, (2, 50, 2, 40)).astype("float32")
    a_index, b_index = rng.integers(-50, 50, (2, 3_000))
    b_index[7] = a_index[2_900] = 50
    if mode == "raise":
        with small_inputs_as_large(), pytest.raises(phi.OutOfRangeError, match=r"a_index\[2900\]"):
            phi.gather_dot(a, a_index, b, b_index)
        b_index[7] = a_index[2_900] = 0
    last = mode == "clip"  # Row 50 stands for what the mode gives.
    rows = [np.r_[t, t[-1:] * last][i + 50 * (i < 0)] for t, i in ((a, a_index), (b, b_index))]
    found = on_any_threads(phi.gather_dot, a, a_index, b, b_index, mode=mode)
    assert_array_equal(found, (rows[0] * rows[1]).sum(-1))


@pytest.mark.parametrize("is_sorted", [False, True])
def test_sources_that_do_not_fit_beside_the_target_and_the_edge(is_sorted):
    rng = np.random.default_rng(0)
    x = np.broadcast_to(np.float32([1, 2]), (2**55, 2))
    sources, targets = rng.integers(2**56, size=5_000), rng.integers(300, size=5_000)
    weight = rng.integers(9, size=5_000).astype("float32")
    if is_sorted:
        targets.sort()
    found = on_any_threads(phi.gather_reduce, x, sources, targets, weight, size=300, mode="fill")
    assert_array_equal(found, summed(np.outer(weight * (sources < 2**55), [1, 2]), targets, 300))


def test_a_softmax_needs_no_memory_for_its_slots():
    found = phi.segment_softmax(np.zeros(3), [2**62 - 2, 7, 2**62 - 2], size=2**62 - 1)
    assert found.tolist() == [0.5, 1, 0.5]
    with pytest.raises(phi.InvalidArgumentError, match=r"size is \d+, too large to sort.*unique"):
        phi.segment_softmax(np.zeros(3), [0, 1, 2], size=2**62)


@pytest.mark.parametrize(("dtype", "lowest"), [("float32", -110), ("float64", -750)])
@pytest.mark.parametrize("width", [1, 16])
def test_exponentials_are_exact_to_a_few_bits_down_to_zero(isa, dtype, lowest, width):
    gaps = np.linspace(lowest, 0, 2**15, dtype=dtype).reshape(-1, width)
    values, ids = np.r_[gaps, np.zeros_like(gaps)], np.tile(np.arange(len(gaps)), 2)
    found = phi.segment_softmax(values, ids, size=len(gaps))[: len(gaps)]
    powers, limits = np.exp(gaps.astype(np.longdouble)), np.finfo(dtype)
    assert_allclose(found, powers / (1 + powers), 3 * limits.eps, limits.smallest_subnormal)


@pytest.mark.parametrize("dtype", DTYPES[:2])
@pytest.mark.parametrize("width", [1, 4, 8, 16])
@np.errstate(all="ignore")
def test_each_16_bit_float_is_widened_and_rounded_like_a_cast(isa, dtype, width):
    every = np.arange(2**16, dtype="uint16").view(dtype).reshape(-1, width)
    index = np.arange(len(every))
    found = phi.gather_reduce(every, index, index, np.full(len(every), 1.5, dtype))
    expected = (every.astype("float32") * 1.5).astype(dtype)
    assert_array_equal(found.astype("float32"), expected.astype("float32"))


def test_a_long_segment_that_is_mostly_masked(isa):
    values, ids = np.full((5_000, 3), -np.inf, "float32"), np.zeros(5_000, int)
    values[[2_500, 4_999], :2], values[1_500, 1] = -1e30, np.nan
    found = phi.segment_softmax(values, ids, size=1)
    assert_array_equal(found[:, 0], np.isfinite(values[:, 0]) / 2)
    assert np.isnan(found[:, 1:]).all()


@pytest.mark.parametrize("length", [96, 97, 384, 389, 1_536, 1_551, 1_552, 300_001])
def test_a_long_dot_product_keeps_its_accuracy(isa, length):
    a = np.r_[np.ones(16), np.full(length - 16, 5.9e-8)].astype("float32")[None]
    for b in (np.ones_like(a), 1 / a):
        exact = a[0].astype(float) @ b[0].astype(float)
        assert_allclose(phi.gather_dot(a, [0], b, [0]), [exact], rtol=1e-5)


def test_edges_that_cannot_be_sorted_in_memory_are_refused():
    index = np.broadcast_to(0, 2**40)
    with pytest.raises(phi.OutOfMemoryError):
        phi.gather_reduce(np.ones(1), index, index, size=1)
