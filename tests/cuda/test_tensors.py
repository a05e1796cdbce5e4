"""The built-in kernels on PyTorch tensors, which they take with no CuPy array in between."""

import gc

import numpy as np
import pytest
from support import cuda_fuzz
from support.torch_calls import torch

import phi_lite as phi

pytestmark = pytest.mark.cuda


@pytest.fixture(autouse=True)
def torch_has_cuda():
    if not torch.cuda.is_available():
        pytest.skip("this build of PyTorch has no CUDA")


def as_tensor(array):
    """With the same strides and offset, if PyTorch can have those."""
    if not isinstance(array, np.ndarray):
        return array
    size = array.itemsize
    if array.ctypes.data % size or min(array.strides, default=0) < 0 or not array.size:
        array = array.copy()
    base = array
    while base.base is not None:
        base = base.base
    dtype = getattr(torch, array.dtype.name)
    if not array.size:
        return torch.empty(array.shape, dtype=dtype, device="cuda")
    memory = torch.from_numpy(base.reshape(-1).view("uint8").copy()).cuda().view(dtype)
    offset = (array.ctypes.data - base.ctypes.data) // size
    return memory.as_strided(array.shape, [stride // size for stride in array.strides], offset)


@pytest.mark.parametrize("op", cuda_fuzz.OPS)
def test_agrees_with_the_reference(op):
    for seed in range(60):
        cuda_fuzz.check(op, seed, as_tensor)


def test_views_that_differ_only_in_offset_strides_or_laziness():
    values = np.arange(128, dtype="float32") * (1 + 2j)
    x, mask = torch.from_numpy(values).cuda(), torch.ones(32, dtype=torch.bool, device="cuda")
    real = x.real.contiguous()
    for _ in range(2):
        for tensor, wanted in [
            (real[:32], values.real[:32]),
            (real[1:33], values.real[1:33]),
            (real[:64:2], values.real[:64:2]),
            (x[:32], values[:32]),
            (x[:32].conj(), values[:32].conj()),
            (x[:32].imag, values.imag[:32]),
            (x[:32].conj().imag, -values.imag[:32]),
        ]:
            assert phi.where(mask, tensor, tensor).tolist() == wanted.tolist()


def test_numbers_are_read_on_each_call():
    mask = torch.tensor([True, False], device="cuda")
    assert [phi.where(mask, n, -n).tolist() for n in (1, 2)] == [[1, -1], [2, -2]]
    assert phi.where(mask, 1.0, 2.0).dtype is torch.float32
    torch.set_default_dtype(torch.float64)
    try:
        assert phi.where(mask, 1.0, 2.0).dtype is torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    small = torch.ones(2, dtype=torch.uint8, device="cuda")
    assert phi.where(mask, small, 255).tolist() == [1, 255]
    with pytest.raises(phi.InvalidArgumentError, match="300"):
        phi.where(mask, small, 300)


def test_fill_values_keep_the_sign_of_zero():
    x, index = torch.ones(1, device="cuda"), torch.tensor([[5]], device="cuda")
    filled = [phi.gather_nd(x, index, mode="fill", fill_value=zero) for zero in (0.0, -0.0)]
    assert [out.signbit().item() for out in filled] == [False, True]


def test_a_bad_index_that_is_still_being_written_on_a_side_stream():
    x, index = torch.ones(4, device="cuda"), torch.zeros(3, 1, dtype=torch.int64, device="cuda")
    phi.gather_nd(x, index)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        index[1:].fill_(9)
        with pytest.raises(phi.OutOfRangeError) as caught:
            phi.gather_nd(x, index)
    assert (caught.value.position, caught.value.value) == ((1, 0), 9)


def test_no_input_or_working_memory_outlives_its_call():
    gc.collect()  # or what earlier tests left might be freed midway
    before = torch.cuda.memory_allocated()
    x = torch.ones(300, 301, device="cuda").T
    phi.masked_select(x, x > 0), phi.where(x > 0, x, 0.0)
    del x
    assert torch.cuda.memory_allocated() == before


def test_a_known_call_still_shows_in_a_trace_and_yields_to_a_new_kernel(cupy, sandbox):
    mask = torch.ones(3, dtype=torch.bool, device="cuda")
    assert phi.count_nonzero(mask).item() == 3
    with phi.trace() as trace:
        phi.count_nonzero(mask)
    assert [event.kind for event in trace.events] == ["dispatch", "alloc", "launch"]
    seen = []

    @phi.register_kernel("count_nonzero", "cuda", "bool")
    def count_nonzero(ctx, x, *, axis):
        seen.append((type(x), cupy.cuda.get_current_stream().ptr))
        return cupy.zeros((), "int64")

    with torch.cuda.stream(side := torch.cuda.Stream()):
        assert [phi.count_nonzero(mask).item() for _ in range(2)] == [0, 0]
    assert seen == [(cupy.ndarray, side.cuda_stream)] * 2


@pytest.mark.parametrize("shape", [(), (5,), (2, 1, 3), (2, 0, 3)])
def test_results_are_ordinary_tensors(shape):
    x = torch.ones(shape, device="cuda")
    out = phi.where(x > 0, x, x)
    assert (out.shape, out.stride(), out.device) == (x.shape, x.stride(), x.device)
    assert out.add_(1)._version == 1
    with torch.inference_mode():
        assert phi.where(x > 0, x, x).is_inference()
