import numpy as np
import pytest
from support import cuda_fuzz

import phi_lite as phi
from phi_lite_cuda import layout
from phi_lite_cuda.ops import compact

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("seeds", [range(0, 40), range(40, 80)], ids=str)
@pytest.mark.parametrize("op", cuda_fuzz.OPS)
def test_agrees_with_the_reference(op, seeds):
    for seed in seeds:
        cuda_fuzz.check(op, seed)


@pytest.mark.parametrize("density", [0.01, 0.6])
def test_a_long_mask_with_a_dense_stretch(density):
    mask = np.random.default_rng(0).random((35, 1001, 1001), "float32") < density
    mask[17, :100] = True
    x = np.arange(mask.size, dtype="int32").reshape(mask.shape)
    on_gpu = [phi.to_tensor(array, "cuda") for array in (x, mask)]
    positions = np.flatnonzero(mask)
    assert np.array_equal(phi.to_numpy(phi.masked_select(*on_gpu)), positions)
    assert np.array_equal(phi.to_numpy(phi.where_index(on_gpu[1])) @ [1001**2, 1001, 1], positions)


@pytest.mark.parametrize("op", cuda_fuzz.OPS)
def test_the_routes_for_huge_arrays_agree_too(op, monkeypatch):
    monkeypatch.setattr(layout, "NARROW_LIMIT", 0)
    monkeypatch.setattr(compact, "_PLENTY", 0)
    layout.forget_plans()
    try:
        with phi.sandbox():  # drops the dispatcher's decisions, which hold plans too
            phi.register_kernel("anything", "cpu", "bool")(lambda ctx, x: x)
            for seed in range(80, 100):
                cuda_fuzz.check(op, seed)
    finally:
        layout.forget_plans()
