"""The benchmark of the edge ops runs, and checks its results."""

import pytest

from benchmarks import edges

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:Sparse (CSR|invariant)")


def test_each_table_has_a_line_for_each_case(one_round):
    run = edges.Run(torch, "cpu", 0)
    for table, cases in ("peers", edges.CASES), ("tenfold", edges.TENFOLD):
        small = [case._replace(edges=200) for case in cases]
        lines = list(run.lines(table, small))
        assert all(case.name in line for case, line in zip(small, lines, strict=True))


def test_a_wrong_result_is_not_timed(one_round, monkeypatch):
    monkeypatch.setattr("phi_lite.gather_reduce", lambda x, *_, **__: x)
    with pytest.raises(AssertionError, match="unsorted, gives a wrong result"):
        edges.Run(torch, "cpu", 0).peers(edges.CASES[0]._replace(edges=200))
