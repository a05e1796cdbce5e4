"""Whose stream and memory a call uses, and for how long. These run against the stand-in."""

import gc
from types import SimpleNamespace

import numpy as np
import pytest
from support.cuda_stand_in import (
    ASYNCHRONOUS,
    CALLS,
    LENGTHS,
    WAITING,
    Boxed,
    array,
    inputs,
    register_library,
)

import phi_lite as phi


def alive(gpu):
    gc.collect()
    return [block for block in gpu.blocks if not block.is_freed]


def begin_capture(gpu):
    import cupy

    gpu.capturing.add(handle := cupy.Stream().use().ptr)
    return handle


def test_all_work_is_on_the_current_stream_and_only_results_outlive_a_call(gpu):
    import cupy

    stream = cupy.Stream().use()
    for length in LENGTHS:
        arrays = inputs(length)
        for name, call in CALLS.items():
            result = call(*arrays)
            results = result if isinstance(result, tuple) else (result,)
            assert alive(gpu) == [one.data.mem.block for one in (*arrays, *results)], name
    assert {work.stream for work in gpu.work} == {stream.ptr}
    assert len(gpu.pinned) == 1


@pytest.mark.parametrize("lends", [True, False])
def test_another_library_supplies_the_stream_and_any_memory_that_it_lends(gpu, lends):
    arrays = [inputs(length) for length in LENGTHS]
    transposed = array((300, 400), order="F")
    stream, first = register_library(lends), len(gpu.blocks)
    for group in arrays:
        for call in CALLS.values():
            call(*map(Boxed, group))
    phi.where_index(Boxed(transposed))
    assert "to_bool" in gpu.names
    assert {work.stream for work in gpu.work} == {stream}
    # A block of CuPy's pool is safe to drop only if it was taken for the stream that uses it.
    assert {(block.origin, block.stream) for block in gpu.blocks[first:]} == {
        ("library" if lends else "pool", stream)
    }


@pytest.mark.parametrize("owner", ["cupy", "library"])
def test_results_are_aligned_whatever_the_allocator(gpu, owner):
    import cupy

    mask, x, index = inputs(300_000)
    if owner == "cupy":
        allocate = lambda size: cupy.MemoryPointer(cupy.Memory(size, offset=8), 0)  # noqa: E731
        cupy.cuda.memory._set_thread_local_allocator(allocate)
        results = phi.where_index(mask), phi.scatter_nd(x, index, x)
    else:
        register_library("empty", offset=8)
        boxed = phi.where_index(Boxed(mask)), phi.scatter_nd(*map(Boxed, (x, index, x)))
        results = [one.array for one in boxed]
    for result in results:
        block = result.data.mem.block
        assert block.address % 16 == 8 and result.data.ptr % 16 == 0
        assert result.data.ptr + result.nbytes <= block.address + block.size


@pytest.mark.parametrize("through_library", [False, True])
def test_a_capture_returns_no_block_to_the_pool(gpu, through_library):
    groups = [inputs(length) for length in LENGTHS]
    if through_library:
        gpu.capturing.add(register_library())
        groups = [[Boxed(one) for one in group] for group in groups]
    else:
        begin_capture(gpu)
    results = [call(*group) for group in groups for call in ASYNCHRONOUS.values()]
    gc.collect()
    assert results and {block.origin for block in gpu.blocks if block.is_freed} == {"graph"}
    assert {block.origin for block in alive(gpu)} == {"pool"}


@pytest.mark.parametrize("through_library", [False, True])
def test_a_result_that_is_copied_to_out_belongs_to_the_graph(gpu, through_library):
    import cupy

    cupy.ndarray.__setitem__ = lambda out, key, values: None
    mask, x, index = inputs(200)
    # This overlaps `x`, so no kernel can write to it directly.
    backwards = cupy.ndarray((200,), "float32", x.data + 199 * 4, (-4,))
    if through_library:
        gpu.capturing.add(register_library())
        mask, x, index, backwards = map(Boxed, (mask, x, index, backwards))
    else:
        begin_capture(gpu)
    assert phi.where(mask, x, 0, out=backwards) is backwards
    assert phi.gather_nd(x, index, mode="fill", out=backwards) is backwards
    gc.collect()
    assert {block.origin for block in gpu.blocks if block.is_freed} == {"graph"}


def test_scratch_belongs_to_the_graph_and_a_small_upload_lives_as_long_as_it(gpu):
    @phi.register_kernel("mine", "cuda", "float32")
    def mine(ctx, x):
        with ctx.scratch() as scratch:
            assert scratch.empty((2, 50), "bfloat16").data.mem.block.origin == "graph"
        return ctx.copy_from_host(np.arange(3))

    x = array(4)
    begin_capture(gpu)
    upload = phi.run("mine", x).data.mem.block
    assert upload.origin == "pool" and upload in alive(gpu)
    gpu.destroy_graph()
    phi.run("mine", x)
    assert upload.is_freed


def test_a_call_that_would_wait_queues_nothing_in_a_capture(gpu):
    groups = [inputs(length) for length in LENGTHS]
    begin_capture(gpu)
    for group in groups:
        for call in WAITING.values():
            with pytest.raises(phi.InvalidArgumentError, match=r"CUDA graph.*_static"):
                call(*group)
    assert set(gpu.names) <= {"write_bytes"} and not gpu.waits


def test_a_refused_default_size_frees_nothing_that_the_graph_writes(gpu):
    x, ids = array(100), array(100, "int64")
    begin_capture(gpu)
    with pytest.raises(phi.InvalidArgumentError, match="Pass size"):
        phi.gather_reduce(x, ids, ids, mode="fill")
    gc.collect()
    assert not gpu.waits and not any(one.is_freed and one.origin == "pool" for one in gpu.blocks)


def test_reading_another_librarys_array_waits_for_its_stream_alone(gpu):
    boxed, stream = Boxed(array(8)), register_library()
    phi.to_tensor(boxed)
    assert gpu.waits == [stream]
    phi.to_numpy(boxed)
    assert None not in gpu.waits
    gpu.capturing.add(stream)
    for function in phi.to_numpy, phi.to_tensor:
        with pytest.raises(phi.InvalidArgumentError, match="CUDA graph"):
            function(boxed)


def test_a_cast_of_another_librarys_array_ends_before_that_array_can_be_freed(gpu):
    import cupy

    boxed, stream = Boxed(array(8)), register_library()
    gpu.is_busy = True
    phi.warm_up("cuda", "where", "bool")
    original, seen = gpu.wait, []
    cupy.cuda.runtime.streamSynchronize = lambda handle: (
        seen.append((handle, gpu.names)),
        original(handle),
    )
    phi.to_tensor(boxed, dtype="float64")
    assert seen == [(stream, []), (0, ["cast_dense"])]


@pytest.mark.parametrize("length", [1000, 1 << 20])
def test_an_upload_has_the_values_that_its_source_had(gpu, length):
    gpu.is_busy, values = True, np.arange(length)
    on_gpu = phi.to_tensor(values, "cuda")
    assert bool(gpu.waits) == (length > 1000)
    values[:] = -1
    others = [phi.to_tensor(values[:1000] * k, "cuda") for k in range(5)]
    assert np.array_equal(phi.to_numpy(on_gpu), np.arange(length))
    assert phi.to_numpy(others[3]).tolist() == [-3] * 1000


class Foreign:
    """An array that speaks DLPack. The stand-in passes the CuPy array in place of a capsule."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **_):
        return self.array

    def __dlpack_device__(self):
        return 2, self.array.data.device_id

    def __array_namespace__(self):
        return SimpleNamespace(from_dlpack=Foreign)


def speak_dlpack():
    from phi_lite._adapters import capsules

    capsules.relabel_bfloat16 = lambda handle: False


def test_a_result_over_dlpack_returns_to_the_pool_only_after_its_readers(gpu):
    speak_dlpack()
    result = phi.where_index(Foreign(array(8, "bool")))
    block, was_freed = gpu.block_at(result.array.data.ptr), []
    gpu.is_busy = True
    gpu.queue(12345, lambda: was_freed.append(block.is_freed))  # a reader on the library's stream
    del result
    assert was_freed == [False] and block.is_freed


def test_dlpack_never_spoils_a_capture(gpu):
    speak_dlpack()
    mask = Foreign(array(8, "bool"))
    first, second = phi.count_nonzero(mask), phi.count_nonzero(mask)
    block = gpu.block_at(first.array.data.ptr)
    begin_capture(gpu)
    gpu.forget()
    with pytest.raises(phi.InvalidArgumentError, match="CUDA graph"):
        phi.count_nonzero(mask)
    del first
    assert not (gpu.work or gpu.waits or block.is_freed)
    gpu.capturing.clear()
    del second
    assert block.is_freed
