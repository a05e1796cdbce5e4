import pytest
from support import cuda_fuzz

from phi_lite_cuda import layout
from phi_lite_cuda.ops import compact

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("seeds", [range(0, 40), range(40, 80)], ids=str)
@pytest.mark.parametrize("op", cuda_fuzz.OPS)
def test_agrees_with_the_reference(op, seeds):
    for seed in seeds:
        cuda_fuzz.check(op, seed)


@pytest.mark.parametrize("op", cuda_fuzz.OPS)
def test_the_routes_for_huge_arrays_agree_too(op, monkeypatch):
    monkeypatch.setattr(layout, "NARROW_LIMIT", 0)
    monkeypatch.setattr(compact, "_PLENTY", 0)
    layout.forget_plans()
    try:
        for seed in range(80, 100):
            cuda_fuzz.check(op, seed)
    finally:
        layout.forget_plans()
