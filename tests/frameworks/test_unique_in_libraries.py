"""`unique` on the arrays of each library."""

import numpy as np
import pytest
from support.arrays import numpy_unique

import phi_lite as phi

KEYS = np.array([[7, -2], [3, 7], [7, -2], [0, 9]], "int32")
ALL = {"return_index": True, "return_inverse": True, "return_counts": True}


@pytest.mark.parametrize("axis", [None, 0])
@pytest.mark.parametrize(
    ("library", "maker"), [("torch", "tensor"), ("jax.numpy", "asarray"), ("paddle", "to_tensor")]
)
def test_results_are_of_the_callers_library(library, maker, axis):
    x = getattr(pytest.importorskip(library, reason=f"needs {library}"), maker)(KEYS)
    found = phi.unique(x, axis=axis), *phi.unique(x, axis=axis, **ALL)
    expected = np.unique(KEYS, axis=axis), *numpy_unique(KEYS, axis)
    assert {type(one) for one in found} == {type(x)}
    assert [one.tolist() for one in found] == [one.tolist() for one in expected]


def test_a_column_of_times():
    pandas = pytest.importorskip("pandas", reason="needs pandas")
    days = pandas.Series(pandas.to_datetime(["2024-03-01", None, "2024-02-29", None]))
    assert phi.unique(days, return_inverse=True)[1].tolist() == [1, 2, 0, 2]


def test_the_values_have_no_gradient_but_the_index_gives_one():
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    x = torch.tensor([2.0, 1.0, 2.0], requires_grad=True)
    with pytest.raises(phi.InvalidArgumentError, match=r"unique: x needs a gradient.*x\.detach"):
        phi.unique(x)
    phi.take(x, phi.unique(x.detach(), return_index=True)[1]).sum().backward()
    assert x.grad.tolist() == [1, 1, 0]


def test_jax_refuses_a_gradient_of_the_values():
    jax = pytest.importorskip("jax", reason="needs JAX")
    with pytest.raises(phi.InvalidArgumentError, match="unique: x needs a gradient"):
        jax.grad(lambda x: phi.unique(x).sum())(jax.numpy.ones(3))


def test_a_sum_by_key_compiles_whole_for_every_size():
    torch = pytest.importorskip("torch", reason="needs PyTorch")

    def mean_by_key(keys, values):
        rows, ids, counts = phi.unique(keys, axis=0, return_inverse=True, return_counts=True)
        means = phi.segment_reduce(values, ids, size=rows.shape[0]) / counts
        return phi.unique(keys) + 1, rows, means

    compiled = torch.compile(mean_by_key, fullgraph=True, dynamic=True, backend="aot_eager")
    for count, stance in (5, "default"), (40, "fail_on_recompile"):
        keys = torch.arange(3 * count).reshape(count, 3) % 4
        values = torch.arange(float(count), requires_grad=True)
        with torch.compiler.set_stance(stance):
            found = compiled(keys, values)
        rows, ids, counts = keys.unique(dim=0, return_inverse=True, return_counts=True)
        torch.testing.assert_close(
            found, (keys.unique() + 1, rows, ids.bincount(values.detach()) / counts)
        )
        found[2].sum().backward()
        torch.testing.assert_close(values.grad, 1 / counts[ids])
