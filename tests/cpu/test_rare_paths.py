"""Code that the fuzzer's inputs are too small or too few to reach."""

import ml_dtypes
import numpy as np
import pytest
from cpu.settings import small_inputs_as_large
from numpy.testing import assert_allclose, assert_array_equal

import phi_lite as phi


@pytest.mark.parametrize("step", [1, 2])
def test_a_few_very_long_rows(step):
    x = np.arange(3 * step * (2**20 + 5), dtype="int32").reshape(3, -1)[:, ::step]
    assert_array_equal(phi.gather_nd(x, [[2], [0], [-1]]), x[[2, 0, 2]])
    assert_array_equal(phi.boolean_mask(x, [False, True, True]), x[1:])


def test_blocks_grow_with_the_mask(isa):
    mask = np.zeros(2**25 + 77, bool)
    places = np.unique(np.random.default_rng(0).integers(0, mask.size, 50_000))
    mask[places] = True
    assert_array_equal(phi.where_index(mask)[:, 0], places)
    assert_array_equal(phi.where_index_static(mask, size=30_001)[0][:, 0], places[:30_001])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("row", [1, 256])
def test_half_sums_round_like_a_cast_and_other_cells_keep_their_bits(isa, dtype, row):
    every = np.arange(2**16, dtype="uint16").view(dtype).reshape(-1, row)
    x = np.concatenate([every, every])
    updates = np.roll(every, 1500)
    out = phi.scatter_nd(x, np.arange(len(every))[:, None], updates, reduce="add")
    with np.errstate(all="ignore"):
        expected = (every.astype("float32") + updates.astype("float32")).astype(dtype)
        assert_array_equal(out[: len(every)].astype("float32"), expected.astype("float32"))
    assert out[len(every) :].tobytes() == every.tobytes()


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(("rows", "width"), [(30_000, 1), (30_000, 64), (3_000, 4_100)])
def test_skewed_segment_sums_have_the_same_bits_on_any_threads(dtype, rows, width):
    rng = np.random.default_rng(0)
    values = rng.random((rows, width), "float32").astype(dtype)
    ids = np.where(rng.random(rows) < 0.9, 3, rng.integers(7, size=rows))
    results = set()
    for threads in (1, 2, 7):
        with small_inputs_as_large(), phi.options(threads=threads):
            means = phi.segment_reduce(values, ids, size=7, reduce="mean")
        results.add(means.tobytes())
    assert len(results) == 1
    expected = [values[ids == slot].mean(0, dtype="float64") for slot in range(7)]
    assert_allclose(means, expected, rtol=1e-3 if dtype == "float16" else 5e-5)


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64", "complex64"])
@pytest.mark.parametrize(("rows", "slots", "width"), [(70_001, 4_000, 3), (270_001, 100, 1)])
def test_sums_that_are_cut_into_stretches(dtype, rows, slots, width, is_sorted):
    rng = np.random.default_rng(0)
    values = (rng.random((rows, width)) * 3).astype(dtype)
    ids = rng.integers(-1, slots - 5, rows)
    if is_sorted:
        ids = np.sort(ids).clip(0)
    expected = np.zeros((slots + 1, width), np.result_type(dtype, "float64"))
    np.add.at(expected, ids, values)
    counts = np.bincount(ids[ids >= 0], minlength=slots).clip(1)[:, None]
    for reduce in ["add"] if dtype == "complex64" else ["add", "mean"]:
        results = set()
        for threads in (1, 2, 7):
            with small_inputs_as_large(), phi.options(threads=threads):
                found = phi.segment_reduce(values, ids, size=slots, reduce=reduce, mode="fill")
            results.add(found.tobytes())
        assert len(results) == 1
        exact = expected[:-1] / (counts if reduce == "mean" else 1)
        wrapped = exact.astype(int).astype(dtype) if found.dtype == "int8" else exact
        assert_allclose(found, wrapped, rtol=1e-3 if dtype == "float16" else 1e-6)


@pytest.mark.parametrize("reduce", ["set", "add", "min", "max"])
@pytest.mark.parametrize("dtype", ["int8", "int64", "float32", "float64"])
def test_single_elements_whose_index_repeats_for_a_while(dtype, reduce):
    rng = np.random.default_rng(0)
    runs = np.repeat(rng.permutation(3_000), rng.integers(1, 60, 3_000))
    index = np.r_[runs, rng.integers(3_000, size=70_000), runs[::-1] - 3_000 * (runs % 99 == 0)]
    x, updates = (rng.integers(-9, 9, n).astype(dtype) for n in (3_100, len(index)))
    if x.dtype.kind == "f":
        x[runs[0]] = updates[500] = np.nan
    expected = x.copy()
    if reduce == "set":
        expected[index] = updates
    else:
        ufunc = {"add": np.add, "min": np.minimum, "max": np.maximum}[reduce]
        with np.errstate(invalid="ignore"):
            ufunc.at(expected, index, updates)
    for given in index, index.astype("int32"):
        assert_array_equal(phi.scatter_nd(x, given[:, None], updates, reduce=reduce), expected)


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_the_first_bad_id_of_several_stretches_is_named_and_out_stays(threads):
    ids, out = np.arange(140_000) % 10, np.ones(10)
    ids[[139_000, 80_000]] = 10
    with phi.options(threads=threads):
        for rest in {}, {"out": out}:
            with pytest.raises(phi.OutOfRangeError, match=r"ids\[80000\] is 10"):
                phi.segment_reduce(np.ones(len(ids)), ids, size=10, **rest)
    assert out.tolist() == [1] * 10


def test_long_selections_from_a_few_slices():
    rng = np.random.default_rng(0)
    x = rng.integers(100, size=(2, 3, 70_000))[:, ::-1]
    mask, index = rng.random(70_000) < 0.5, rng.integers(70_000, size=70_000)
    assert_array_equal(phi.boolean_mask(x, mask, axis=2), x[..., mask])
    assert_array_equal(phi.take(x, index, axis=2), x[..., index])


def on_used_memory(op, *inputs):
    """Only pages that are mapped are streamed to, so the pool must first have a block of them."""
    op(*inputs).fill(0)
    return op(*inputs)


@pytest.mark.parametrize("density", [0.01, 0.5])
def test_results_that_are_streamed(isa, density):
    rng = np.random.default_rng(0)
    x = np.arange(2**23 + 77, dtype="int32")
    mask, index = rng.random(x.size) < density, rng.integers(1000, size=60_000)
    assert np.array_equal(on_used_memory(phi.where, mask, x, -x), np.where(mask, x, -x))
    rows = x[:128_000].reshape(1000, 128)
    assert np.array_equal(on_used_memory(phi.take, rows, index), rows[index])


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "int64", "complex128"])
def test_dense_selections_that_are_streamed(isa, dtype):
    rng = np.random.default_rng(0)
    size = 2**25 // np.dtype(dtype).itemsize + 77  # the result passes 24 MiB
    x = np.frombuffer(rng.bytes(size * np.dtype(dtype).itemsize), dtype)
    mask = rng.integers(16, size=size, dtype="uint8") > 0
    mask[5000:30_000], mask[40_000:50_000] = False, True
    mask[60_000:90_000] = np.arange(30_000) % 300 == 0  # pieces that fill no cache line
    assert on_used_memory(phi.masked_select, x, mask).tobytes() == x[mask].tobytes()
    if dtype == "int64":
        assert np.array_equal(on_used_memory(phi.where_index, mask), np.argwhere(mask))


def test_keys_that_are_made_to_collide_in_the_hash_table():
    """They undo the hash of by_hash.cpp, so that all start at its first slot."""
    first, second = (
        np.uint64(pow(one, -1, 2**64)) for one in (0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93)
    )
    mixed = np.arange(500, dtype="uint64") * second
    keys = np.tile((mixed ^ mixed >> np.uint64(32)) * first, 100)
    flags = {"return_index": True, "return_inverse": True, "return_counts": True}
    for found, expected in zip(phi.unique(keys, **flags), np.unique(keys, **flags), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
