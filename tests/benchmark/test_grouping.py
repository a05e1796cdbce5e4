"""The suite of grouping runs, and checks its results."""

from importlib.util import find_spec

import numpy as np
import pytest

from benchmarks import devices, grouping
from benchmarks.race import WrongResultError


def assert_each_case_has_a_row(device):
    for case in grouping.CASES[device.name]:
        if installed := [name for name in case.peers or ["numpy"] if find_spec(name)]:
            (row,) = grouping.race(device, case.capped(8), 0)
            assert row.ratio > 0 and row.target == case.target
            assert [label.split()[0] for label in row.series] == (installed if case.peers else [])


def test_each_case_has_a_row_with_every_installed_peer(cpu_with_torch, one_round):
    assert_each_case_has_a_row(cpu_with_torch)


@pytest.mark.cuda
def test_each_case_runs_on_a_gpu(one_round):
    assert_each_case_has_a_row(devices.Cuda(8, ["PyTorch"], print))


@pytest.mark.skipif(not devices.Cpu.can_measure_memory(), reason="needs Linux and glibc")
def test_ten_times_the_keys_get_a_row_of_time_and_one_of_memory(cpu, one_round):
    for case in grouping.TENFOLD:
        rows = grouping.tenfold(cpu, case.capped(8), 0)
        assert [list(row.series) for row in rows] == [["1x", "10x"]] * 2


@pytest.mark.parametrize("case", [0, -1], ids=["against peers", "against random keys"])
def test_a_wrong_result_is_not_timed(cpu, one_round, monkeypatch, case):
    wrong = lambda keys, **_: (np.unique(keys), np.zeros(len(keys), int))  # noqa: E731
    monkeypatch.setattr("phi_lite.unique", wrong)
    with pytest.raises(WrongResultError):
        grouping.race(cpu, grouping.CASES["cpu"][case].capped(8), 0)


@pytest.mark.parametrize("keys", [np.ones((2, 3), int), np.array([1, np.nan, np.nan])])
def test_keys_that_are_left_twice_are_noticed(cpu, one_round, monkeypatch, keys):
    monkeypatch.setattr("phi_lite.unique", lambda keys, **_: (keys, np.arange(len(keys))))
    with pytest.raises(WrongResultError):
        grouping.tenfold(cpu, grouping.Case("unique", "", lambda n: keys), 0)
