"""CuPy chunks stay on the GPU and get the CUDA kernels."""

import numpy as np
import pytest
from support.chunked import OPS, assert_same, chunked, outputs_of, random_call, volume

import phi_lite as phi

da = pytest.importorskip("dask.array", reason="Dask is not installed")

pytestmark = pytest.mark.cuda

X, MASK = volume((8, 6, 10))


def to_gpu(array):
    return phi.to_tensor(array, place="cuda")


def on_gpu(array, chunks=(4, 3, 4)):
    return da.from_array(to_gpu(array), chunks, name=False, asarray=False)


def check(lazy, expected, note=""):
    actual = lazy.compute()
    assert phi.place_of(actual).backend == phi.place_of(lazy._meta).backend == "cuda", note
    assert_same(phi.to_numpy(actual), expected, note)


@pytest.mark.parametrize("op", OPS)
def test_any_chunking(op):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        call = random_call(rng, op, ["float32"])
        result = phi.run(op, *chunked(rng, call.inputs, to_gpu), **call.attrs)
        for lazy, expected in zip(outputs_of(result), call.expected, strict=True):
            check(lazy, expected, f"seed {seed}")


def test_chunks_get_the_cuda_kernels():
    lazy = phi.where_index(on_gpu(MASK))
    with phi.trace() as trace:
        lazy.compute()
    assert {event.place.backend for event in trace.events if event.kind == "dispatch"} == {"cuda"}
    check(lazy, np.argwhere(MASK))


def test_subnormals_are_true_and_keep_their_bits():
    tiny = (MASK * X).astype("uint32").view("float32")
    check(phi.where_index(on_gpu(tiny)), np.argwhere(MASK))
    check(phi.masked_select(on_gpu(tiny), MASK), tiny[MASK])


def test_selection_across_chunks():
    check(phi.masked_select(on_gpu(X), on_gpu(MASK, (8, 2, 5))), X[MASK])
    check(phi.boolean_mask(on_gpu(X), MASK[0], axis=1), X[:, MASK[0]])


def test_numpy_inputs_join_the_gpu():
    check(phi.masked_select(X, on_gpu(MASK)), X[MASK])
    check(phi.where(on_gpu(MASK), da.from_array(X, 4), 0), X * MASK)
    check(phi.gather_nd(on_gpu(X), np.argwhere(MASK)), X[MASK])


def test_gather_at_the_true_places():
    check(phi.gather_nd(on_gpu(X), phi.where_index(on_gpu(MASK))), X[MASK])


def test_a_bad_index():
    x, index = on_gpu(X[0, 0], 4), on_gpu(np.array([[9], [1], [2**64 - 1]], "uint64"), 2)
    check(phi.gather_nd(x, index, mode="fill", fill_value=-1), np.array([10, 2, -1], "float32"))
    with pytest.raises(phi.OutOfRangeError, match=rf"index\[2, 0\] is {2**64 - 1}"):
        phi.gather_nd(x, index).compute()


def test_promotion_on_the_threaded_scheduler():
    lazy = phi.where(on_gpu(MASK), on_gpu(X.astype("float16")), on_gpu(-X))
    assert_same(phi.to_numpy(lazy.compute(scheduler="threads")), np.where(MASK, X, -X))
