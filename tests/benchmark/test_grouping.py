"""The benchmark of grouping runs, and checks its results."""

import numpy as np
import pytest

from benchmarks import grouping


def test_each_table_has_a_line_for_each_case(one_round):
    run = grouping.Run(np, 256, 0)
    assert len(list(run.peers())) == 1 + len(grouping.CASES)
    assert len(list(run.awkward())) == 1 + len(grouping.AWKWARD)
    assert len(list(run.tenfold())) == 1 + sum("inverse" in case.name for case in grouping.CASES)


def test_a_wrong_result_is_not_timed(one_round, monkeypatch):
    monkeypatch.setattr("phi_lite.unique", lambda keys, **_: (np.unique(keys), keys * 0))
    with pytest.raises(AssertionError, match="range of 128: the result differs"):
        list(grouping.Run(np, 256, 0).peers())
