"""The report of `accelerate`: what it measures, and how it words that."""

import re
import sys
from collections import Counter
from pathlib import Path

import pytest
import torch
from support.processes import run_python

import phi_lite as phi
from phi_lite._torch import tally
from phi_lite._torch.bridge import build
from phi_lite._torch.report import FAILED_STARTS, report

INDEX = "aten::index.Tensor"


def totals(op=INDEX, calls=(), **times):
    found = Counter({("calls", op, reason): n for reason, n in dict(calls).items()})
    return found + Counter({("times", op, k.replace("_", " ")): v for k, v in times.items()})


def measured(run, op, label):
    return run._so_far()[0][tally.TIMES, op, label]


def test_the_whole_text():
    found = totals(calls={"": 40, "too small": 7}, taken_cpu=2_500_000_000, declined_cpu=30_000)
    found += totals("aten::gather", {"too small": 1, "transposed": 2}, declined_cpu=12_000_000)
    found += {("pool", "", "served"): 3 * 2**30, ("pool", "", "fresh"): 2**29}
    assert report(found, 10).splitlines() == [
        "phi-lite accelerate: a run of 10 s in this process",
        "",
        "op                                        taken       time   declined       time",
        "aten::index.Tensor                           40      2.5 s          7    0.03 ms",
        "  too small (7)",
        "aten::gather                                  0          -          3      12 ms",
        "  transposed (2)",
        "  too small (1)",
        "",
        "The pool gave out 3.0 GiB, of which 2.5 GiB was reused.",
        "The calls that were taken ran for 2.5 s, 25.0% of the run.",
        "To learn the time saved, compare with a run without accelerate.",
    ]
    assert "Little time was in these ops" in report(found, 100)


def test_a_start_that_failed_in_some_processes_is_mentioned():
    found = totals(calls={"": 1}, taken_cpu=1) + Counter({FAILED_STARTS: 2})
    assert "could not start: 2." in report(found, 1, processes=3)


def test_a_run_whose_handle_was_lost_can_be_found_and_stopped():
    try:
        for _ in range(2):
            run = phi.accelerate()
        assert repr(run).startswith("phi-lite: accelerate is on")
        run.stop()
        assert "phi.Acceleration.running()" in str(run)
    finally:
        for lost in phi.Acceleration.running():
            lost.stop()
    assert "phi_lite" not in torch._C._dispatch_dump("aten::nonzero")
    assert "still on" not in str(run) and "is on" not in str(lost)


def test_long_names_and_reasons_fit_80_columns():
    found = totals("aten::" + "x" * 90, {"": 10**9, "why " * 40: 10**9}, taken_cpu=10**15)
    assert max(map(len, report(found, 1e6, processes=1000).splitlines())) == 80


def test_time_on_a_gpu_is_scaled_from_the_sample_or_not_stated():
    sampled = totals(
        calls={"": 100}, taken_gpu_calls=100, taken_sampled_time=8 * 10**6, taken_sampled_calls=80
    )
    assert re.search(r"100 +~10 ms", report(sampled, 1))
    text = report(totals(calls={"": 100}, taken_gpu_calls=100), 1)
    assert "were not timed" in text and "Little" not in text and "ran for" not in text


def test_graph_layers_are_listed_unless_ops_are_chosen():
    with phi.accelerate() as run, phi.accelerate(ops="nonzero") as narrow:
        for reason in "", "", "it has a hook":
            tally.count(tally.LAYERS, "MyConv", reason)
    assert re.search(r"\nMyConv +2 +1\n  it has a hook \(1\)\n", str(run))
    assert "MyConv" not in str(narrow) and "Little" not in str(run)


def test_time_goes_to_the_op_and_outcome_that_it_was_spent_in(sandbox):
    @phi.register_kernel("aten::silu", "cpu", "float32", arrays="torch", min_size=100)
    def silu(ctx, x):
        return x * x.sigmoid()

    with phi.accelerate(ops="silu") as run:
        torch.nn.functional.silu(torch.ones(2))
        assert measured(run, "aten::silu", "declined cpu") > 0
        assert measured(run, "aten::silu", "taken cpu") == 0
        torch.nn.functional.silu(torch.ones(200))
    assert measured(run, "aten::silu", "taken cpu") > 0
    text = str(run)
    with phi.accelerate():
        torch.nn.functional.silu(torch.ones(200))
    assert str(run) == text


def test_memory_counts_as_reused_only_from_its_second_use():
    if not sys.modules.get("phi_lite_registry._dispatch"):
        pytest.skip("the pool is native")
    size = 64 << 20
    with phi.accelerate() as run:
        for _ in range(5):
            torch.empty(size, dtype=torch.uint8)
    found = run._so_far()[0]
    assert found[tally.POOL, "", "served"] == 5 * size
    assert found[tally.POOL, "", "fresh"] <= size + (4 << 20)


@pytest.mark.skipif(sys.platform != "linux", reason="stands in for libcuda.so.1")
def test_the_sampling_of_a_simulated_gpu(tmp_path):
    library, installed = tmp_path / "libcuda.so.1", Path(torch.__file__).parent
    folders = f"-I{installed}/include", f"-I{build._SOURCES}", f"-L{installed}/lib"
    links = "-lc10", f"-Wl,-rpath,{installed}/lib", "-Wl,-soname,libcuda.so.1"
    source = Path(__file__).with_name("gpu_timer.cpp")
    build._run("-std=c++20", "-shared", "-fPIC", *folders, source, *links, "-o", library)
    run_python(f"import ctypes; ctypes.CDLL({str(library)!r}).check()")


@pytest.mark.cuda
def test_a_gpu_is_timed_with_no_wait_and_not_during_a_capture():
    if not torch.cuda.is_available():
        pytest.skip("this build of PyTorch has no CUDA")
    x, ids = torch.randn(512, 64, device="cuda"), torch.arange(512, device="cuda").flip(0)
    with phi.accelerate(always=True):
        x[ids]  # compiles the kernel
    torch.cuda._sleep(1)  # loads this one, which may wait
    torch.cuda.synchronize()

    with phi.accelerate(always=True) as run:
        torch.cuda._sleep(2 * 10**9)  # about a second
        (slept := torch.cuda.Event()).record()
        for _ in range(5):
            x[ids]
        assert "were not timed" in str(run) and not slept.query()
        torch.cuda.synchronize()
        assert measured(run, INDEX, "taken sampled calls") == 5
        assert measured(run, INDEX, "taken sampled time") > 0 and "~" in str(run)

        x[ids]  # its events are read by the report below, in the middle of the capture
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            rows = x[ids]
            str(run)
        graph.replay()
        torch.cuda.synchronize()
    assert torch.equal(rows, x.flip(0))
    assert run.counts[INDEX]["taken"] == measured(run, INDEX, "taken gpu calls") == 7
    assert measured(run, INDEX, "taken sampled calls") == 6
