"""The gate serves calls with no Python and no GIL."""

import gc
import inspect
import os
import subprocess
import sys
import weakref
from pathlib import Path

import pytest
import torch
from support.aten_differences import assert_indistinguishable, never_called
from support.processes import run_python
from torch.utils._pytree import tree_leaves

import phi_lite as phi
from phi_lite._torch.aten import serving, translations
from phi_lite._torch.aten.operators import operator_named

DTYPES = [
    *(torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.float16),
    *(torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.complex128),
]


def forget_kernels():
    translations.connected_bridge().forget_kernels()


def common_calls(device, dtype=torch.float32):
    """Return pairs of a call and its result, which was worked out by hand."""
    x = torch.tensor([[1, 2], [3, 4], [5, 6]], device=device).to(dtype)
    ids, mask = (torch.tensor(one, device=device) for one in ([2, 0], [True, False, True]))
    lines, two, nine = ids[:, None].expand(2, 2), x[:2], torch.tensor(9).to(dtype)
    added = [[4, 6], [3, 4], [6, 8]]
    return [
        (mask.nonzero, [[0], [2]]),
        (lambda: x.masked_select(mask[:, None]), [1, 2, 5, 6]),
        (lambda: x[mask], [[1, 2], [5, 6]]),
        (lambda: x[mask & ~mask], []),
        (lambda: x[:, mask[1:]], [[2], [4], [6]]),
        (lambda: x[ids - 3], [[5, 6], [1, 2]]),
        (lambda: x.index_select(-2, ids.int()), [[5, 6], [1, 2]]),
        (lambda: x.gather(0, lines), [[5, 6], [1, 2]]),
        (lambda: x.index_add(0, ids, two), added),
        (lambda: x.clone().index_add_(0, ids, two), added),
        (lambda: x.scatter_add(0, lines, two), added),
        (lambda: x.clone().scatter_add_(0, lines, two), added),
        (lambda: x.index_put((ids,), two, accumulate=True), added),
        (lambda: x.index_put((ids,), two), [[3, 4], [3, 4], [1, 2]]),
        (lambda: x.index_put((ids,), nine), [[9, 9], [3, 4], [9, 9]]),
        (lambda: x.index_put((mask,), two), [[1, 2], [3, 4], [3, 4]]),
        (lambda: x.index_put((mask,), nine), [[9, 9], [3, 4], [9, 9]]),
        (lambda: x.index_put((mask,), two, accumulate=True), [[2, 4], [3, 4], [8, 10]]),
    ]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_common_calls_never_reach_python(device, dtype, monkeypatch):
    monkeypatch.setattr(serving, "serve", never_called)
    calls = common_calls(device, dtype)
    if dtype in (torch.float16, torch.bfloat16):  # their sums are left to PyTorch
        calls = calls[:8] + calls[13:-1]
    with phi.accelerate(always=True) as run:
        found = [call() for call, _ in calls]
    assert [result.tolist() for result in found] == [expected for _, expected in calls]
    assert {result.dtype for result in found[1:]} == {dtype}
    assert sum(count["taken"] for count in run.counts.values()) == len(calls)


def test_arguments_and_results_are_freed(device):
    with phi.accelerate(always=True):
        x, ids = torch.ones(4, 2, device=device), torch.tensor([1, 3], device=device)
        mask, values = x[:, 0] > 1, torch.ones(2, 2, device=device)
        x[ids] = values
        tensors = [x, ids, mask, values, x[ids], x[mask], x.nonzero(), x.index_add_(0, ids, values)]
        storages = [weakref.ref(tensor.untyped_storage()) for tensor in tensors]
        assert all(storage() is not None for storage in storages)
        del x, ids, mask, values, tensors
        gc.collect()
        assert [storage() for storage in storages] == [None] * 8


def test_repeated_calls_leak_no_python_object(device):
    calls = common_calls(device)

    def blocks_added(rounds):
        before = sys.getallocatedblocks()
        for _ in range(rounds):
            for call, _ in calls:
                call()
        gc.collect()
        return sys.getallocatedblocks() - before

    with phi.accelerate(always=True):
        blocks_added(50)
        if os.environ.get("TEST_WITHOUT_EXTENSIONS"):
            blocks_added(2000)  # on the Python path, caches take longer to fill
        assert blocks_added(500) < 100


@pytest.mark.cuda
def test_the_host_does_not_wait_and_scratch_memory_is_returned():
    x, ids = torch.ones(1000, 64, device="cuda"), torch.arange(5000, device="cuda") % 1000

    def step():
        rows = x.index_select(0, ids) + x[ids]
        x.index_add(0, ids, rows).index_put_((ids,), rows, accumulate=True)

    with phi.accelerate(always=True) as run:
        step()
        before, done = torch.cuda.memory_allocated(), torch.cuda.Event()
        torch.cuda._sleep(2_000_000_000)
        done.record()
        step()
        assert not done.query()
    assert torch.cuda.memory_allocated() == before
    assert sum(count["taken"] for count in run.counts.values()) == 8


def test_torchscript_keeps_the_rest_of_its_stack(device, monkeypatch):
    monkeypatch.setattr(serving, "serve", never_called)
    unit = torch.jit.CompilationUnit("def f(x, ids):\n    return x * 10 + x[ids] + x[x > 0]\n")
    x, ids = torch.tensor([1, 2, 3], device=device), torch.tensor([2, 2, 0], device=device)
    with phi.accelerate(always=True):
        assert unit.f(x, ids).tolist() == [14, 25, 34]


def test_lazy_tensors_are_read_and_written_as_pytorch_does(device):
    ids = torch.tensor([1, 0, 1], device=device)

    def calls_on(make):
        def write():
            x = torch.tensor([1 + 2j, 3 - 4j], device=device)
            lazy = make(x)
            lazy.index_add_(0, ids, torch.full((3,), 1j, device=device))
            return x, lazy

        return [write, lambda: [make(torch.tensor([1 + 2j, 3 - 4j], device=device))[ids]]]

    makers = torch.conj, torch._neg_view, torch._lazy_clone
    assert_indistinguishable([(make, call) for make in makers for call in calls_on(make)])


@pytest.mark.parametrize("size", [8, 0])
@pytest.mark.parametrize(
    ("op", "arguments"),
    [
        ("index.Tensor", lambda x, ids, other: (x, [ids > 0])),
        ("index.Tensor", lambda x, ids, other: (x, [ids])),
        ("index.Tensor", lambda x, ids, other: (x.view(10, 100), [ids, other])),
        (
            "_index_put_impl_",
            lambda x, ids, other: (x.view(10, 100), [ids, other], x + 1, True, False),
        ),
        ("index_select", lambda x, ids, other: (x, 0, ids)),
        ("embedding_dense_backward", lambda x, ids, other: (x[:, None], ids, 5, 1, False)),
        ("_unique2", lambda x, ids, other: (ids, True, True, True)),
    ],
)
def test_a_tensor_whose_storage_was_shrunk_is_not_read(sandbox, op, arguments, size):
    """Some of PyTorch's ops crash on one, so a translation may not pass it to them either."""
    translation = translations.Translation(operator_named(f"aten::{op}"))

    def fresh():
        return arguments(torch.ones(1000), torch.arange(1000) % 5, torch.arange(1000) % 3)

    translation(None, *fresh())
    for position in range(len(tree_leaves(fresh()))):
        given = fresh()
        if isinstance(tensor := tree_leaves(given)[position], torch.Tensor):
            tensor.untyped_storage().resize_(size)
            with pytest.raises(translations.DeclinedError):
                translation(None, *given)


def test_the_gradient_of_an_embedding_skips_bad_ids_with_any_kernel(sandbox, device):
    """A check of the ids would wait for a GPU, and break the capture of a CUDA graph."""
    ids = torch.tensor([1, -1, 1, 3, 0], device=device)
    gradient = torch.arange(5.0, device=device)[:, None]
    with phi.accelerate(always=True) as run, phi.options(variant="native"):  # runs in Python
        found = torch.ops.aten.embedding_dense_backward(gradient, ids, 3, -1, False)
    assert found.tolist() == [[4], [2], [0]]
    assert run.counts["aten::embedding_dense_backward"] == {"taken": 1, "declined": 0}


def test_a_plugins_kernel_and_the_options_keep_their_say(sandbox):
    x, ids = torch.tensor([1.0, 2.0]), torch.tensor([1])
    with phi.accelerate(always=True):
        assert x[ids].tolist() == [2]

        @phi.register_kernel("take", "cpu", "float32", priority=99)
        def take(ctx, x, index, **attrs):
            return x[index] + 100

        assert x[ids].tolist() == [102]
        assert x.double()[ids].tolist() == [2]
        with phi.options(variant="reference"), phi.accelerate(always=True) as run:
            x.double()[ids]
    assert run.counts["aten::index.Tensor"] == {"taken": 0, "declined": 1}


def test_an_interrupt_while_a_kernel_is_looked_up_is_not_lost(monkeypatch):
    def interrupt(*key):
        raise KeyboardInterrupt

    x, ids = torch.tensor([1.0, 2.0]), torch.tensor([1])
    with phi.accelerate(always=True):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(translations, "find_launch", interrupt)
            forget_kernels()
            x[ids]
        with phi.trace():
            assert x[ids].tolist() == [2]


def test_an_error_at_the_recursion_limit_does_not_reach_a_later_call():
    x, ids = torch.ones(2, 2), torch.tensor([1])

    def at_depth(depth):
        return at_depth(depth - 1) if depth else x[ids]

    failures, room = 0, sys.getrecursionlimit() - len(inspect.stack(0))
    with phi.accelerate(always=True):
        for depth in range(room - 60, room):
            forget_kernels()
            try:
                at_depth(depth)
            except RecursionError:
                failures += 1
            assert x[ids, ids].tolist() == [1]
    assert failures


def test_a_daemon_thread_may_be_inside_one_at_exit():
    code = """
        import threading, time, torch, phi_lite as phi
        from phi_lite._torch.aten import translations
        def linger(*key):
            is_inside.set()
            while True:
                time.sleep(0.001)
        phi.accelerate(always=True)
        translations.find_launch, is_inside = linger, threading.Event()
        translations.connected_bridge().forget_kernels()
        threading.Thread(target=torch.ones(2).nonzero, daemon=True).start()
        print(is_inside.wait(60))
    """
    assert run_python(code).stdout == "True\n"


def test_a_thread_of_pytorchs_own_may_be_at_work_at_exit():
    """PyTorch itself may crash if that thread frees a Python object, or outlives its code."""
    code = """
        import ctypes, torch, phi_lite as phi
        unit = torch.jit.CompilationUnit('''
        def work(size: int):
            x = torch.ones(size)
            mask = x > 0
            for _ in range(500):
                x = x[mask]
            return x
        def start(size: int):
            return torch.jit._fork(work, size)
        ''')
        run = phi.accelerate(always=True)
        future = unit.start(2**20)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object((unit, future)))
        while not run.counts["aten::index.Tensor"]["taken"]:
            pass
        print("started")
    """
    assert run_python(code).stdout == "started\n"


def extension_of(source, folder):
    root, library = Path(torch.__file__).parent, folder / "extension.so"
    flags = "-std=c++20", "-fopenmp", "-shared", "-fPIC", f"-I{root}/include", "-xc++", "-"
    libraries = f"-L{root}/lib", "-ltorch_cpu", "-lc10"
    subprocess.run(["c++", *flags, "-o", library, *libraries], input=source.encode(), check=True)
    return str(library)


def test_threads_that_work_for_one_that_holds_the_gil_do_not_wait_for_it(tmp_path):
    """A pybind11 function keeps the GIL by default, as `ctypes.PyDLL` does."""
    source = """
        #include <ATen/Parallel.h>
        #include <ATen/ops/neg.h>
        #include <ATen/ops/nonzero.h>
        #include <ATen/ops/ones.h>
        #include <thread>
        extern "C" void work() {
          const auto calls = [] { at::nonzero(at::neg(at::ones({1 << 20}))); };
          std::thread(calls).join();
          at::parallel_for(0, 2, 1, [&](int64_t, int64_t) { calls(); });
        }
    """
    code = f"""
        import ctypes, signal, torch, phi_lite as phi
        torch.set_num_threads(2)
        phi.register_kernel("aten::neg", "cpu", "float32")(lambda ctx, x: -x)
        phi.kernels("aten::nonzero"), phi.kernels("aten::neg")  # a first use empties the caches
        with phi.accelerate() as run, phi.options(threads=1):
            signal.alarm(60)
            ctypes.PyDLL({extension_of(source, tmp_path)!r}).work()
        print(*run.counts["aten::nonzero"].values(), *run.counts["aten::neg"].values())
    """
    assert run_python(code).stdout.split() == ["3", "0", "1", "2"]


@pytest.mark.slow
def test_starting_and_stopping_is_safe_beside_an_override_with_state(tmp_path):
    source = """
        #include <ATen/ops/arange.h>
        #include <ATen/ops/index_select.h>
        #include <torch/library.h>
        static std::atomic<bool> is_done;
        TORCH_LIBRARY_IMPL(aten, CPU, library) {
          const auto first = [at = std::make_shared<int>(0)](
              const at::Tensor& x, int64_t, const at::Tensor&) { return x[*at]; };
          library.impl("index_select", first);
        }
        extern "C" void work() {
          const at::Tensor x = at::arange(4);
          while (!is_done) TORCH_CHECK(at::index_select(x, 0, x).dim() == 0);
        }
        extern "C" void stop() { is_done = true; }
    """
    code = f"""
        import ctypes, threading, torch, phi_lite as phi
        library = ctypes.CDLL({extension_of(source, tmp_path)!r})
        threading.Thread(target=library.work).start()
        declined = 0
        for _ in range(40_000):
            with phi.accelerate(ops="aten::index_select") as run:
                pass
            declined += run.counts["aten::index_select"]["declined"]
        library.stop()
        print(declined > 0)
    """
    assert run_python(code).stdout.split() == ["True"]


def test_a_plugins_small_calls_never_reach_python(sandbox, monkeypatch):
    phi.register_kernel("aten::neg", "cpu", "float32", min_size=4)(lambda ctx, x: x + 9)
    with phi.accelerate() as run:
        assert (-torch.ones(4)).tolist() == [10] * 4
    monkeypatch.setattr(serving, "serve", never_called)
    with phi.accelerate() as run:
        assert (-torch.ones(3)).tolist() == [-1] * 3
    assert run.counts["aten::neg"] == {"taken": 0, "declined": 1}
    monkeypatch.undo()
    assert phi.run("aten::neg", torch.ones(3)).tolist() == [-1] * 3


def test_a_common_call_is_declined_without_boxing(device):
    """The bridge would quietly box every call on a PyTorch that renamed its private members."""
    x, ids = torch.arange(4.0, device=device), torch.tensor([3, 1], device=device)
    with phi.accelerate() as run:
        assert x.index_select(0, ids).tolist() == [3, 1]
        entries = torch._C._dispatch_dump("aten::index_select").splitlines()
    (ours,) = (line for line in entries if line.startswith(f"{device.upper()}: registered by phi"))
    assert "unboxed" in ours
    assert run.counts["aten::index_select"] == {"taken": 0, "declined": 1}
    assert x._use_count() == ids._use_count() == 1


def test_interrupts_leave_no_op_unserved():
    code = """
        import random, signal, torch, phi_lite as phi
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        random.seed(0)

        def interrupted(call, longest):
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, longest))
                call()
                signal.setitimer(signal.ITIMER_REAL, 0)
                signal.getsignal(signal.SIGALRM)
            except KeyboardInterrupt:
                pass

        x = torch.ones(9)
        for _ in range(100):
            run = phi.accelerate(ops="nonzero", always=True, verify=True)
            x.nonzero()
            assert run.counts["aten::nonzero"]["taken"]
            for _ in range(20):
                interrupted(x.nonzero, 2e-4)
            interrupted(run.stop, 3e-4)
            run.stop()
        print("phi_lite" in torch._C._dispatch_dump("aten::nonzero"))
    """
    assert run_python(code).stdout == "False\n"


def test_starting_and_stopping_neither_leaks_nor_warns():
    code = """
        import ctypes, gc, torch, phi_lite as phi

        class Info(ctypes.Structure):
            _fields_ = [("counts", ctypes.c_size_t * 10)]

        def heap_after(blocks):
            for _ in range(blocks):
                phi.accelerate().stop()
            gc.collect()
            (mallinfo := ctypes.CDLL(None).mallinfo2).restype = Info
            return mallinfo().counts[7]

        torch.set_warn_always(True)
        before = heap_after(50)
        print((heap_after(200) - before) // 200)
    """
    done = run_python(code)
    assert int(done.stdout) < 128 and done.stderr == ""
