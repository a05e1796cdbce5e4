import numpy as np
import pytest
from support import cuda_fuzz

import phi_lite as phi
from phi_lite_cuda.extension import native

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("seeds", [range(0, 40), range(40, 80)], ids=str)
@pytest.mark.parametrize("op", cuda_fuzz.OPS)
def test_agrees_with_the_reference(op, seeds):
    for seed in seeds:
        cuda_fuzz.check(op, seed)


def test_long_scatters_agree_with_the_reference():
    with phi.trace() as trace:
        cuda_fuzz.check_long_scatters()
    assert {"add_scaled", "scan_digits"} <= {event.name for event in trace.events}


def test_long_lists_of_edges_and_keys_agree_with_the_reference():
    with phi.trace() as trace:
        cuda_fuzz.check_long_lists()
    assert {"reduce_partials", "tally", "number_runs"} <= {event.name for event in trace.events}


@pytest.mark.parametrize("density", [0.01, 0.6])
def test_a_long_mask_with_a_dense_stretch(density):
    mask = np.random.default_rng(0).random((35, 1001, 1001), "float32") < density
    mask[17, :100] = True
    x = np.arange(mask.size, dtype="int32").reshape(mask.shape)
    on_gpu = [phi.to_tensor(array, "cuda") for array in (x, mask)]
    positions = np.flatnonzero(mask)
    assert np.array_equal(phi.to_numpy(phi.masked_select(*on_gpu)), positions)
    assert np.array_equal(phi.to_numpy(phi.where_index(on_gpu[1])) @ [1001**2, 1001, 1], positions)


@pytest.mark.parametrize("narrow", [0, 2**31 - 1], ids=["64-bit", "32-bit"])
@pytest.mark.parametrize("op", cuda_fuzz.OPS)
def test_the_kernels_for_huge_arrays_agree_too(op, narrow):
    native.set_thresholds(narrow, 0, 0, 0)
    try:
        for seed in range(80, 100):
            cuda_fuzz.check(op, seed)
    finally:
        native.set_thresholds()


@pytest.mark.parametrize("source", ["scalar", "row"])
@pytest.mark.parametrize("shape", [(300, 4000), (20_000, 67), (2, 9000, 64)], ids=str)
def test_a_repeated_row_in_place_in_a_large_array(shape, source):
    """Past 4 MiB, only the chosen rows are visited, and their number stays on the device."""
    rng = np.random.default_rng(0)
    x, mask = rng.random(shape, "float32"), rng.random(shape[-2]) < 0.3
    inputs = [x, mask, 2.5 if source == "scalar" else rng.random(shape[-1], "float32")]
    attrs = {"axis": len(shape) - 2}
    cuda_fuzz.compare("boolean_scatter", inputs, attrs, cuda_fuzz.mirrored, source, lambda *_: 0)


@pytest.mark.parametrize("rank", [9, 18])
def test_many_axes_that_cannot_be_merged(rank):
    rng = np.random.default_rng(rank)
    x = rng.integers(1, 9, (2,) * rank).astype("float32").T
    mask = (rng.random(x.shape) < 0.5).T
    index = rng.integers(0, 2, (300, rank))
    for op, inputs, attrs in [
        ("where", [mask, x, 0], {}),
        ("where_index", [mask], {}),
        ("masked_select", [x, mask], {}),
        ("boolean_mask", [x, mask[..., 0]], {}),
        ("masked_scatter", [x, mask, x], {"exact": False}),
        ("count_nonzero", [mask], {"axis": 0}),
        ("gather_nd", [x, index], {}),
        ("gather_nd", [x, index + 1], {}),
        ("scatter_nd", [x, index, 1], {"reduce": "add"}),
        ("nonzero", [mask], {}),
        ("take", [x, index[:3, 0]], {"axis": 3}),
        ("boolean_scatter", [x, mask[..., 0], x[(0,) * (rank - 1)]], {}),
        ("segment_reduce", [x, index[0, :2]], {"size": 2, "axis": 3}),
        ("gather_reduce", [x, index[:2, 0], index[:2, 1], x], {"size": 2}),
        ("gather_dot", [x, index[:3, 0], x, index[:3, 1]], {}),
        ("segment_softmax", [x, index[0, :2]], {"size": 2}),
        ("unique", [x], {"return_inverse": True}),
        ("unique", [x], {"axis": 0}),
    ]:
        cuda_fuzz.compare(op, inputs, attrs, cuda_fuzz.mirrored, op)


@pytest.mark.parametrize("size", [256 * 32768, 256 * 32768 + 1])  # a longer mask needs a scan
def test_the_longest_mask_that_needs_no_scan(size):
    mask = np.random.default_rng(0).random(size, "float32") < 0.5
    x = np.arange(size, dtype="int32")
    on_gpu = [phi.to_tensor(array, "cuda") for array in (x, mask)]
    assert np.array_equal(phi.to_numpy(phi.masked_select(*on_gpu)), x[mask])
    filled = phi.masked_scatter(*on_gpu, on_gpu[0], exact=False)
    x[mask] = np.arange(mask.sum())
    assert np.array_equal(phi.to_numpy(filled), x)
