"""Code that the fuzzer's inputs are too small or too few to reach."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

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
