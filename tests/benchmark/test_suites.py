"""The suites of kernels, tuning, dispatch and torch devices run, and check their results."""

import pytest

import phi_lite as phi
from benchmarks import (
    devices,
    dispatch,
    kernels,
    overview,
    scaling,
    torch_device,
    tuning,
)
from benchmarks.cases import Case
from benchmarks.race import WrongResultError


def test_tuning_rows_cover_unmeasured_sizes_and_a_new_process():
    before = phi.kernels()
    rows = {row.name: row for row in (*tuning.choice(0), *tuning.dispatch(0))}
    assert rows["tuned choice 2^9, not measured, new process"].series.keys() == {"set", "sort"}
    assert rows["tuned dispatch to an empty kernel"].baseline == "untuned"
    assert phi.kernels() == before


def test_dispatch_rows_leave_no_kernels_behind():
    before = phi.kernels()
    (row,) = dispatch.crowded_table(0, kernels=20)
    assert row.ratio > 0
    assert phi.kernels() == before


def assert_kernel_rows_run(device, listed):
    rows = [row for case in listed for row in kernels.against_peers(device, case.capped(10), 0)]
    for row in rows:
        assert row.ratio > 0 and not row.left_out, row
    return rows


def test_every_cpu_row_of_kernels_runs(cpu_with_torch, one_round):
    listed = list(kernels.cpu_cases())
    assert len(assert_kernel_rows_run(cpu_with_torch, listed)) == len(listed)


def test_the_gpu_rows_of_kernels_run_on_a_cpu_too(cpu_with_torch, one_round, monkeypatch):
    monkeypatch.setattr("benchmarks.peers.pytorch.uses_atomics", lambda x: True)
    cpu_with_torch.wait = lambda: None
    deterministic, atomics, *_ = assert_kernel_rows_run(cpu_with_torch, kernels.cuda_cases())
    assert deterministic.baseline.startswith("PyTorch deterministic")
    assert atomics.baseline.startswith("PyTorch default")
    assert atomics.seconds == deterministic.seconds


def test_the_overview_races_each_library_with_its_defaults(cpu_with_torch, one_round):
    for case in overview.CASES:
        rows = overview.against_each_library(cpu_with_torch, case.capped(10), 0)
        assert [row.name.rpartition(" ")[2] for row in rows] == ["[NumPy]", "[PyTorch]"]
        for row, library in zip(rows, ["NumPy", "PyTorch"], strict=True):
            assert all(label.startswith(library) for label in row.series) and not row.left_out
            assert "deterministic" not in row.baseline


@pytest.mark.cuda
def test_every_gpu_row_of_kernels_runs(one_round):
    assert_kernel_rows_run(devices.Cuda(8, ["PyTorch"], print), kernels.cuda_cases())


def test_a_floor_row_is_the_time_of_the_bytes_over_ours(cpu, one_round):
    (row,) = kernels.against_floor(cpu, Case("where", 10), 0)
    assert row.ratio * row.seconds == pytest.approx(1024 * (1 + 3 * 4) / 1e9)


@pytest.mark.parametrize("measure", [kernels.against_peers, scaling.tenfold])
def test_a_call_that_leaves_out_unwritten_is_caught(cpu, one_round, monkeypatch, measure):
    case = Case("scatter_nd", 8, row=4, slots=16, reduce="add", out="x")
    if measure is scaling.tenfold and not devices.Cpu.can_measure_memory():
        pytest.skip("needs Linux and glibc")
    assert measure(cpu, case, 0)
    monkeypatch.setattr(phi, "scatter_nd", lambda *inputs, reduce, out: out)
    with pytest.raises(WrongResultError):
        measure(cpu, case, 0)


def test_each_call_on_a_torch_device_gets_a_row():
    if reason := torch_device.unavailable_reason():
        pytest.skip(reason)
    rows = torch_device.op_cost(0)
    assert [row.seconds * row.ratio for row in rows] == pytest.approx([25e-6] * 5 + [15e-6])
