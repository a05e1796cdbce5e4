"""The suite of the edge ops runs, and checks its results."""

import pytest

from benchmarks import devices, edges
from benchmarks.race import WrongResultError


def assert_each_case_has_its_rows(device):
    for case in edges.CASES:
        small = case.capped(8)
        in_order, unsorted = edges.against_csr(device, small, 0)
        assert (in_order.name, unsorted.name) == (small.name, f"{small.name}, unsorted")
        assert in_order.baseline.startswith("PyTorch")
        assert unsorted.ratio == pytest.approx(in_order.seconds / unsorted.seconds)


def test_each_case_has_a_sorted_and_an_unsorted_row(cpu_with_torch, one_round):
    assert_each_case_has_its_rows(cpu_with_torch)


@pytest.mark.cuda
def test_each_case_runs_on_a_gpu(one_round):
    assert_each_case_has_its_rows(devices.Cuda(8, ["PyTorch"], print))


@pytest.mark.skipif(not devices.Cpu.can_measure_memory(), reason="needs Linux and glibc")
def test_ten_times_the_edges_get_a_row_of_time_and_one_of_memory(cpu_with_torch, one_round):
    for case in edges.TENFOLD:
        rows = edges.tenfold(cpu_with_torch, case.capped(8), 0)
        assert [list(row.series) for row in rows] == [["1x", "10x"]] * 2


def test_a_wrong_result_is_not_timed(cpu_with_torch, one_round, monkeypatch):
    monkeypatch.setattr("phi_lite.gather_reduce", lambda x, *_, **__: x)
    with pytest.raises(WrongResultError, match="of gather_reduce differs"):
        edges.against_csr(cpu_with_torch, edges.CASES[0].capped(8), 0)
