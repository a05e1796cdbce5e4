import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.cuda_calls import (
    ASYNCHRONOUS,
    CALLS,
    LENGTHS,
    as_bytes,
    expected,
    host_inputs,
    on_gpu,
)

import phi_lite as phi

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("name", CALLS)
def test_runs_behind_pending_work_on_a_side_stream(cupy, delay, name, length):
    fresh = host_inputs(length, seed=1)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        inputs, pending = on_gpu(host_inputs(length)), on_gpu(fresh)
        as_bytes(CALLS[name](*inputs))  # compiling and growing the pool may wait
        delay()
        for array, source in zip(inputs, pending, strict=True):
            array.data.copy_from_device_async(source.data, source.nbytes, stream)
        result = CALLS[name](*inputs)
        assert name not in ASYNCHRONOUS or not stream.done
        assert as_bytes(result) == expected(name, fresh)


@pytest.mark.parametrize("own_streams", [True, False])
def test_two_threads_do_not_mix_their_calls(cupy, own_streams):
    both_ready = threading.Barrier(2, timeout=120)

    def work(length):
        arrays = host_inputs(length, seed=length)
        wanted = {name: expected(name, arrays) for name in CALLS}
        with cupy.cuda.Stream(null=not own_streams, non_blocking=own_streams):
            inputs = on_gpu(arrays)
            both_ready.wait()
            for _ in range(10):
                results = {name: call(*inputs) for name, call in CALLS.items()}
                assert {name: as_bytes(result) for name, result in results.items()} == wanted

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, [40_000, 50_000]))


def test_one_thread_alternates_between_streams(cupy, delay):
    jobs = []
    for seed in range(2):
        with cupy.cuda.Stream(non_blocking=True) as stream:
            arrays = host_inputs(LENGTHS[1], seed)
            jobs.append((stream, arrays, on_gpu(arrays), {}))
            delay()
    for name, call in ASYNCHRONOUS.items():
        for stream, _, inputs, results in jobs:
            with stream:
                results[name] = call(*inputs)
    for stream, arrays, _, results in jobs:
        with stream:
            assert all(as_bytes(results[name]) == expected(name, arrays) for name in results)


def test_a_new_thread_can_launch_before_any_other_cuda_call(cupy):
    mask = phi.to_tensor([True, False, True], "cuda")
    phi.count_nonzero(mask)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(phi.count_nonzero, mask).result().item() == 2


def test_runs_on_the_device_of_its_inputs(cupy):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    result = phi.where_index(phi.to_tensor([0, 1], "cuda:1"))
    assert (result.device.id, phi.to_numpy(result).tolist()) == (1, [[1]])
    assert cupy.cuda.runtime.getDevice() == 0


class Boxed:
    def __init__(self, array):
        self.array = array


@pytest.fixture
def library(cupy, sandbox):
    """An array library with a stream and a memory pool of its own."""

    class Library(phi.Adapter):
        name, interface_version = "boxed", 1
        own_stream, pool = cupy.cuda.Stream(non_blocking=True), cupy.cuda.MemoryPool()

        def owns(self, value):
            return isinstance(value, Boxed)

        def unwrap(self, array):
            return array.array

        def wrap(self, array, like):
            return Boxed(array)

        def stream(self, place):
            return self.own_stream.ptr

        def empty(self, shape, dtype, place):
            return cupy.ndarray(
                shape, dtype, self.pool.malloc(int(np.prod(shape)) * dtype.itemsize)
            )

    phi.register_adapter(adapter := Library())
    return adapter


def test_a_library_lends_its_stream_and_memory_to_plain_cupy_kernels(cupy, library):
    seen = []

    @phi.register_kernel("doubled", "cuda", "float32")
    def doubled(ctx, x):
        seen.extend([cupy.cuda.get_current_stream().ptr, ctx.stream.ptr])
        return x + x

    x = phi.to_tensor([1.0, 2.0], "cuda", "float32")
    cupy.cuda.Device().synchronize()
    result = phi.run("doubled", Boxed(x))
    assert seen == [library.own_stream.ptr] * 2
    assert library.pool.used_bytes() > 0
    assert phi.to_numpy(result).tolist() == [2, 4]
    assert cupy.cuda.get_current_stream().ptr == 0
    assert cupy.cuda.get_allocator() == cupy.get_default_memory_pool().malloc


def test_temporaries_and_casts_come_from_the_library_too(cupy, library):
    mask, x, index = host_inputs(LENGTHS[1])
    arrays = x, index.astype("uint32"), x.astype("float16")
    boxed_mask, *boxed = map(Boxed, on_gpu([mask, *arrays]))
    cupy.cuda.Device().synchronize()
    own_pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(own_pool.malloc):
        results = phi.scatter_nd(*boxed), phi.where(boxed_mask, boxed[0], 1)
        results += (phi.where_index(boxed_mask),)
    assert own_pool.total_bytes() == 0
    with phi.options(variant="reference"):
        wanted = phi.scatter_nd(*arrays), np.where(mask, x, 1), np.argwhere(mask)
    assert as_bytes(results) == as_bytes(wanted)
