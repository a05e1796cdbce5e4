"""A mask or an index that changes during a call may give any mix of old and new, but no more."""

import contextlib
import sys
import threading

import numpy as np
import pytest
from cpu.memory import fenced
from cpu.settings import small_inputs_as_large

import phi_lite as phi

SIZE = 100_000
CALLS = 25


@contextlib.contextmanager
def changing(array, *states):
    """Another thread keeps writing each state in turn, without the GIL."""
    stop = threading.Event()

    def write():
        while not stop.is_set():
            for state in states:
                np.copyto(array, state)

    writer = threading.Thread(target=write)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    writer.start()
    try:
        with small_inputs_as_large(), phi.options(threads=2):
            yield
    finally:
        stop.set()
        writer.join()
        sys.setswitchinterval(interval)


@pytest.fixture
def mask():
    """Only even places are ever true."""
    even = np.arange(SIZE) % 2 == 0
    mask = fenced(even, at_end=True)
    with changing(mask, np.zeros(SIZE, bool), even, np.arange(SIZE) % 200 == 0):
        yield mask


def assert_rising_and_even(values):
    assert np.all(np.diff(values) > 0)
    assert np.all((values % 2 == 0) & (values >= 0) & (values < SIZE))


def test_selection_under_a_changing_mask(isa, mask):
    x = fenced(np.arange(SIZE), at_end=True)
    for _ in range(CALLS):
        assert_rising_and_even(phi.where_index(mask)[:, 0])
        assert_rising_and_even(phi.where_index(mask.reshape(-1, 10)) @ [10, 1])
        assert_rising_and_even(phi.masked_select(x, mask))
        assert_rising_and_even(phi.boolean_mask(np.broadcast_to(x, (2, SIZE)), mask, axis=1)[1])
        values, count = phi.masked_select_static(x, mask, size=SIZE // 4, fill_value=-1)
        assert_rising_and_even(values[:count])
        assert np.all(values[count:] == -1)


def test_merging_under_a_changing_mask(isa, mask):
    x, source = np.full(SIZE, -1), fenced(np.arange(SIZE // 4), at_end=True)
    for _ in range(CALLS):
        out = phi.masked_scatter(x, mask, source, exact=False)
        assert np.all(out[1::2] == -1)
        assert np.array_equal(out[out != -1], source[: np.count_nonzero(out != -1)])
        out = phi.where(mask, 7, x)
        assert np.all(out[1::2] == -1) and np.all((out == 7) | (out == -1))


@pytest.mark.parametrize("mode", ["raise", "clip", "fill"])
@pytest.mark.parametrize("depth", [1, 2, 3])
def test_an_index_that_turns_bad(mode, depth):
    x = fenced(np.full((16,) * depth, 5, "int32"), at_end=True)
    index = np.full((SIZE // 4, depth), 15)
    updates = np.ones(len(index), "int32")
    with changing(index, np.full_like(index, 2**40 + 15), index.copy()):
        for _ in range(CALLS):
            try:
                assert np.all(phi.gather_nd(x, index, mode=mode, fill_value=5) == 5)
                out = phi.scatter_nd(x, index, updates, reduce="add", mode=mode).ravel()
                assert np.all(out[:-1] == 5) and 5 <= out[-1] <= 5 + len(index)
            except phi.OutOfRangeError as error:
                assert (mode, error.value) == ("raise", 2**40 + 15)


def test_rows_under_a_changing_mask(isa, mask):
    x = fenced(np.arange(SIZE), at_end=True)
    for _ in range(CALLS):
        first, second = phi.compress(mask, (x, -x))
        assert_rising_and_even(first)
        assert np.array_equal(second, -first)
        assert_rising_and_even(np.dot([10, 1], phi.nonzero(mask.reshape(-1, 10))))
        out = fenced(np.zeros(SIZE, "int8"), at_end=True)
        assert not phi.boolean_scatter(out, mask, 1, out=out)[1::2].any()


@pytest.mark.parametrize("mode", ["raise", "clip", "fill"])
@pytest.mark.parametrize("width", [1, 32])
def test_ids_that_turn_bad(mode, width):
    ids, values = np.full(SIZE // 8, 15), np.ones((SIZE // 8, width), "int32")
    with changing(ids, np.full_like(ids, 2**40 + 15), ids.copy()):
        for _ in range(CALLS):
            out = fenced(np.zeros((16, width), "int32"), at_end=True)
            try:
                phi.segment_reduce(values, ids, size=16, mode=mode, out=out)
                assert not out[:-1].any() and 0 <= out[-1, 0] <= len(ids)
                assert not phi.take(out.T * 0, ids, axis=1, mode=mode).any()
            except phi.OutOfRangeError as error:
                assert (mode, error.value) == ("raise", 2**40 + 15)


@pytest.mark.parametrize("mode", ["raise", "clip", "fill"])
def test_edges_that_lose_their_order_or_turn_bad(mode):
    x, ends = fenced(np.ones((16, 20), "float32"), at_end=True), np.arange(SIZE // 8) * 128 // SIZE
    with changing(ends, ends[::-1].copy(), ends + 2**40, ends.copy()):
        for _ in range(CALLS):
            try:
                found = phi.gather_reduce(x, ends, ends, size=16, reduce="max", mode=mode)
                assert np.isin(found, [0, 1]).all()
                assert np.isin(phi.gather_dot(x, ends, x, ends, mode=mode), [0, 20]).all()
                shares = phi.segment_softmax(np.zeros(len(ends)), ends, size=16, mode=mode)
                assert np.isclose(shares.sum(), np.arange(17)).any()
            except phi.OutOfRangeError as error:
                assert (mode, error.value >> 4) == ("raise", 2**36)


@pytest.mark.parametrize("axis", [None, 0])
@pytest.mark.parametrize("distinct", [50, 20_000])
def test_keys_that_change_their_range(axis, distinct):
    small = np.random.default_rng(0).integers(distinct, size=(SIZE // 4, 2))
    keys = fenced(small, at_end=True)
    with changing(keys, small * 3**30, small - 2**40, small):
        for _ in range(CALLS):
            values, index, inverse, counts = phi.unique(
                keys, axis=axis, return_index=True, return_inverse=True, return_counts=True
            )
            assert 0 <= index.min() <= index.max() < inverse.size == counts.sum()
            assert 0 <= inverse.min() <= inverse.max() < len(values)
