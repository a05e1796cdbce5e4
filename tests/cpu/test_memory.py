import sys

import numpy as np
import pytest
from support.processes import run_python

import phi_lite as phi

HUGE = (2**25, 2**25)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("call", ["where_index(mask.reshape(-1, 64))", "masked_select(x, mask)"])
def test_extra_memory_is_one_bit_per_element(call):
    size = 1 << 27
    code = f"""
        import re, numpy as np, phi_lite as phi

        def bytes_of(field):
            return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10

        x, mask = np.ones({size}, "uint8"), np.ones({size}, bool)
        mask[: {size} - {size} // 64] = False
        phi.where_index(mask[:9])
        before = bytes_of("VmRSS")
        with phi.options(threads=2):
            out = phi.{call}
        print(bytes_of("VmHWM") - before - out.nbytes)
    """
    assert int(run_python(code).stdout) < size // 8 + (4 << 20)


@pytest.mark.parametrize("shape", [HUGE, (2**19, 2**19)])
def test_an_output_that_cannot_fit_is_refused_with_its_size(shape):
    mask = np.broadcast_to(True, shape)
    with pytest.raises(phi.OutOfMemoryError, match=f"cpu cannot allocate {mask.size * 16} bytes"):
        phi.where_index(mask)


def test_a_call_that_cannot_sort_its_updates_leaves_out_unchanged():
    values, ids = np.broadcast_to(np.float16(1), (2**40, 64)), np.broadcast_to(0, 2**40)
    out = np.full((2, 64), 7, "float16")
    with pytest.raises(phi.OutOfMemoryError):
        phi.segment_reduce(values, ids, size=2, out=out)
    with pytest.raises(phi.OutOfMemoryError):
        phi.scatter_nd(np.zeros_like(out), ids[:, None], values, reduce="add", out=out)
    assert np.all(out == 7)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_sum_with_no_extra_memory_for_its_stretches_leaves_out_unchanged():
    code = """
        import re, resource, numpy as np, pytest, phi_lite as phi

        ids, out = np.arange(4_000_000) % 250_000, np.full((250_000, 15), 7.0)
        values = np.broadcast_to(1.0, (len(ids), 15))
        phi.segment_reduce(values[:9], ids[:9], size=9)
        used = int(re.search(r"VmSize:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
        resource.setrlimit(resource.RLIMIT_AS, (used + (45 << 20), -1))
        with pytest.raises(phi.OutOfMemoryError):
            phi.segment_reduce(values, ids, size=len(out), out=out)
        assert out.min() == 7
    """
    run_python(code)


def test_a_huge_broadcast_with_a_small_result_is_not_walked():
    nothing = np.broadcast_to(False, HUGE)
    assert phi.where_index(nothing).shape == (0, 2)
    assert phi.masked_select(np.float32(1), nothing).shape == (0,)

    column = np.zeros((2**10, 1), bool)
    column[[700, 900]] = True
    mask = np.broadcast_to(column, (2**10, 2**40))
    assert phi.count_nonzero(mask) == 2**41
    rows, count = phi.where_index_static(mask, size=2)
    assert (rows.tolist(), count) == ([[700, 0], [700, 1]], 2**41)
    values, count = phi.masked_select_static(np.arange(2**10)[:, None], mask, size=2)
    assert (values.tolist(), count) == ([700, 700], 2**41)


def test_a_static_op_reads_few_repeats_of_many_broadcast_axes():
    mask = np.broadcast_to(True, (2**12,) * 4)
    rows, count = phi.where_index_static(mask, size=2**12 + 1)
    assert (rows[-2:].tolist(), count) == ([[0, 0, 0, 2**12 - 1], [0, 0, 1, 0]], 2**48)
    mask = np.broadcast_to(np.arange(2**20) % 2 == 1, (2**25, 2**20))
    values, count = phi.masked_select_static(np.arange(2**20), mask, size=2**20)
    assert count == 2**44 and np.array_equal(values, np.tile(np.arange(1, 2**20, 2), 2))


def test_a_static_op_finds_the_first_elements_of_any_huge_broadcast():
    rng = np.random.default_rng(0)
    for _ in range(300):
        distinct = rng.random(rng.choice([1, 1, 3], 4)) < rng.random()
        distinct = np.expand_dims(distinct, long_axis := int(rng.integers(5)))
        shape = [length if length > 1 else int(rng.integers(1, 5)) for length in distinct.shape]
        size = int(rng.integers(40))
        shape[long_axis] = size  # as far as the first `size` elements can reach
        expected = np.argwhere(np.broadcast_to(distinct, shape))[:size]
        shape[long_axis] = 2**30
        mask = np.broadcast_to(distinct, shape)
        rows, _ = phi.where_index_static(mask, size=size, fill_value=-1)
        assert np.array_equal(rows[rows[:, 0] >= 0], expected)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("view", ["table", "table.T", "table[::-1, ::2]", "table[:, None]"])
def test_an_update_in_place_needs_no_extra_memory_for_x(view):
    code = f"""
        import re, numpy as np, phi_lite as phi

        def peak():
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10

        table = np.ones((8192, 8192), "float16")
        x, mask = {view}, np.arange(8192) == 5
        phi.where_index(mask)
        before = peak()
        phi.scatter_nd(x, [[1], [1]], 1, reduce="add", out=x)
        phi.scatter_nd(x, [[2]], x[1], out=x)
        phi.boolean_scatter(x, mask, x[2], out=x)
        phi.masked_scatter(x, np.roll(mask, 1).reshape(-1, *[1] * (x.ndim - 1)), x[5], out=x)
        assert x[:8, ..., -1].ravel().tolist() == [1, 3, 3, 1, 1, 3, 3, 1]
        print(peak() - before)
    """
    assert int(run_python(code).stdout) < 16 << 20


def test_unique_reads_only_what_a_broadcast_input_stores():
    x = np.broadcast_to(np.array([[7], [3], [7]]), (2**25, 3, 2**25))
    values, index, counts = phi.unique(x, return_index=True, return_counts=True)
    assert (values.tolist(), index.tolist()) == ([3, 7], [2**25, 0])
    assert counts.tolist() == [2**50, 2**51]
    with pytest.raises(phi.OutOfMemoryError, match=f"cpu cannot allocate {8 * x.size} bytes"):
        phi.unique(x, return_inverse=True)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_extra_memory_of_the_edge_ops_is_a_few_words_an_edge():
    edges = 1 << 19
    code = f"""
        import re, numpy as np, phi_lite as phi

        def peak():
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10

        x, ends = np.ones((64, 100), "float32").T, np.arange({edges})
        ends %= 3
        weight = np.broadcast_to(x[0], ({edges}, 64))
        phi.gather_dot(x, ends[:9], x, ends[:9])
        before = peak()
        with phi.options(threads=2):
            assert phi.gather_reduce(x, ends, ends, weight, reduce="mean", size=3).min() == 1
            assert phi.gather_dot(x, ends, x, ends).min() == 64
        print(peak() - before)
    """
    assert int(run_python(code).stdout) < 32 * edges


@pytest.mark.parametrize("row", [[7, 3], [7.0, -0.0], [7], []])
def test_unique_reads_a_broadcast_row_once(row):
    x = np.broadcast_to(np.array(row), (2**50, len(row)))
    found = phi.unique(x, axis=0, return_index=True, return_counts=True)
    assert [one.tolist() for one in found] == [[row], [0], [2**50]]


@pytest.mark.parametrize("mode", ["raise", "fill"])
def test_a_table_of_nodes_may_exceed_memory(mode):
    # Overlapping rows stand in for a mapped file: 2 TiB of contiguous rows, in 8 MiB.
    x = np.lib.stride_tricks.sliding_window_view(np.arange(2.0**20), 2**19)
    found = phi.gather_reduce(x, [1, -1], [0, 0], size=1, mode=mode)
    np.testing.assert_array_equal(found, [x[1] + x[-1]])
    np.testing.assert_allclose(phi.gather_dot(x, [1], x, [-1], mode=mode), [x[1] @ x[-1]])
