import gc

import numpy as np
import pytest
from support.cuda_calls import (
    ASYNCHRONOUS,
    LENGTHS,
    WAITING,
    as_bytes,
    expected,
    host_inputs,
    on_gpu,
)

import phi_lite as phi

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("name", ASYNCHRONOUS)
def test_replays_on_new_data_and_writes_nowhere_else(cupy, name, length):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        inputs = on_gpu(host_inputs(length))
        stream.begin_capture()
        try:
            result = ASYNCHRONOUS[name](*inputs)
        finally:
            graph = stream.end_capture()
        # These would be given any block that the call had returned to the pool.
        bystanders = [cupy.zeros(size, "uint8") for size in (512, length // 8, length) * 8]
        for seed in 1, 2:
            fresh = host_inputs(length, seed)
            for array, values in zip(inputs, fresh, strict=True):
                array.set(values)
            graph.launch()
            assert as_bytes(result) == expected(name, fresh)
        assert not any(phi.to_numpy(array).any() for array in bystanders)


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("name", WAITING)
def test_a_call_that_waits_is_refused_and_the_capture_goes_on(cupy, name, length):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        inputs = on_gpu(host_inputs(length))
        stream.begin_capture()
        try:
            with pytest.raises(phi.InvalidArgumentError, match=r"CUDA graph.*_static"):
                WAITING[name](*inputs)
            with phi.trace() as trace:
                count = phi.count_nonzero(inputs[0])
        finally:
            graph = stream.end_capture()
        graph.launch()
        assert count.item() == length // 2
        assert "count_rows" in [event.name for event in trace.events]


def test_a_refused_default_size_leaves_a_graph_that_writes_nowhere_else(cupy):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x, ids = cupy.ones(100, "float32"), cupy.arange(100)
        phi.gather_reduce(x, ids, ids, mode="fill")  # compiles the kernels
        stream.begin_capture()
        try:
            with pytest.raises(phi.InvalidArgumentError, match="Pass size"):
                phi.gather_reduce(x, ids, ids, mode="fill")
        finally:
            graph = stream.end_capture()
        gc.collect()
        bystanders = [cupy.zeros(512, "uint8") for _ in range(64)]
        graph.launch()
        assert not any(phi.to_numpy(array).any() for array in bystanders)


def test_a_plugins_scratch_and_small_upload_survive_replays(cupy, sandbox):
    @phi.register_kernel("shifted", "cuda", "int64")
    def shifted(ctx, x):
        with ctx.scratch() as scratch:
            staged = scratch.empty(x.shape, x.dtype)
            cupy.add(x, ctx.copy_from_host(np.array(5)), out=staged)
            return staged + 1, ctx.copy_from_host(np.arange(3))

    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.arange(1000)
        phi.run("shifted", x)
        stream.begin_capture()
        try:
            result, uploaded = phi.run("shifted", x)
        finally:
            graph = stream.end_capture()
        bystanders = [cupy.zeros(size, "uint8") for size in (8, 8000) * 8]
        for _ in range(3):
            graph.launch()
        assert (result.tolist(), uploaded.tolist()) == (list(range(6, 1006)), [0, 1, 2])
        assert not any(array.any() for array in bystanders)


@pytest.mark.parametrize("length", LENGTHS)
def test_replays_in_a_pytorch_graph(length):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a PyTorch with CUDA")
    names = ["where_scalar", "where_index_static", "masked_select_static", "gather_fill"]
    names += ["count_nonzero", "scatter_add_clip"]
    inputs = [torch.from_numpy(array).cuda() for array in host_inputs(length)]
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = {name: ASYNCHRONOUS[name](*inputs) for name in names}
    for seed in 1, 2:
        fresh = host_inputs(length, seed)
        for tensor, values in zip(inputs, fresh, strict=True):
            tensor.copy_(torch.from_numpy(values))
        graph.replay()
        assert all(as_bytes(results[name]) == expected(name, fresh) for name in names)


def test_a_tuple_of_coordinates_survives_replays(cupy):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x, rows = cupy.arange(12).reshape(3, 4), cupy.asarray([2, 0], "int32")
        phi.gather_nd(x, (rows, 1), mode="clip")  # compiles the kernels
        stream.begin_capture()
        try:
            result = phi.gather_nd(x, (rows, 1), mode="clip")
        finally:
            graph = stream.end_capture()
        bystanders = [cupy.zeros(512, "uint8") for _ in range(8)]
        rows.set(np.array([1, 2], "int32"))
        graph.launch()
        assert result.tolist() == [5, 9]
        assert not any(phi.to_numpy(array).any() for array in bystanders)
