"""`phi.accelerate`: which calls it takes, what it reports, and how it stops."""

import re
import threading
import warnings

import numpy as np
import pytest
import torch
from support.aten_differences import never_called
from support.processes import run_python

import phi_lite as phi
from phi_lite._torch.aten import serving, translations
from phi_lite._torch.bridge.build import translated_ops

SELECT = "aten::index_select"


def select(device="cpu"):
    rows = torch.arange(6.0, device=device).view(3, 2)
    assert rows.index_select(0, torch.tensor([2, 0], device=device)).tolist() == [[4, 5], [0, 1]]


def test_small_calls_go_to_pytorch_and_large_ones_do_not():
    x = torch.arange(2**20, dtype=torch.int32)
    with phi.accelerate() as run:
        small, large = x[:10][x[:10] % 4 == 1], x[x % 4 == 1]
    assert small.tolist() == [1, 5, 9]
    np.testing.assert_array_equal(large.numpy(), np.arange(1, 2**20, 4))
    assert run.counts["aten::index.Tensor"] == {"taken": 1, "declined": 1}
    assert "PyTorch is faster at this size (1)" in str(run)


def test_an_install_with_no_compiler_takes_no_call():
    shown = run_python("""
        import sys
        sys.modules["phi_lite_registry._dispatch"] = None
        import torch, phi_lite as phi
        with phi.accelerate() as run:
            print(len(torch.ones(2**22).nonzero()), run.counts["aten::nonzero"]["taken"])
    """)
    assert shown.stdout.split() == [str(2**22), "0"]
    assert "without its C++ extensions" in shown.stderr


def test_the_reference_of_verify_mode_is_pytorchs_alone():
    x = torch.arange(6.0)
    with phi.accelerate(always=True, verify=True) as run:
        assert x[x > 3].tolist() == [4, 5]  # PyTorch's kernel for it calls nonzero
    assert run.counts["aten::index.Tensor"]["taken"] == 1
    assert run.counts["aten::nonzero"] == {"taken": 0, "declined": 0}


def test_small_calls_never_reach_python(device, monkeypatch):
    monkeypatch.setattr(serving, "serve", never_called)
    x, ids = torch.ones(4, 2, device=device), torch.tensor([1, 1], device=device)
    with phi.accelerate() as run:
        x[ids] = x[x > 0][:2] * 3
        x.index_add_(0, ids, x.index_select(0, ids), alpha=2)
        assert x.gather(0, ids[:, None]).tolist() == [[15], [15]]
        with pytest.raises(IndexError, match="out of range"):
            x.index_select(5, ids)
    assert run.counts[SELECT] == {"taken": 0, "declined": 2}


def test_an_axis_of_one_element_keeps_pytorchs_stride(device):
    x, mask = torch.ones(3, 1, 3, 1, device=device), torch.ones(3, dtype=torch.bool, device=device)
    keys = (mask, ..., None, slice(None, None, 2)), (None, mask, ..., None, slice(None, None, 2))
    expected = [x[key].stride() for key in keys]
    with phi.accelerate(always=True):
        assert [x[key].stride() for key in keys] == expected


def test_repeated_indices_in_a_transposed_write_keep_pytorchs_winner():
    index, values = torch.tensor([[0, 1], [1, 2]]), torch.tensor([[1.0, 2], [3, 4]])
    for pair in (index, values.T), (index.T, values.T), (index.T, values[0]):
        expected = torch.zeros(3).index_put_(pair[:1], pair[1])
        with phi.accelerate(always=True):
            assert torch.zeros(3).index_put_(pair[:1], pair[1]).tolist() == expected.tolist()


def test_the_report_gives_each_reason():
    x, ids = torch.ones(3, 3), torch.tensor([0, 1])
    with phi.accelerate(always=True, ops="index_add") as run:
        x.index_add(0, ids, x[:2])
        x.index_add(0, ids, x[:2], alpha=2)
    assert re.search(r"aten::index_add +1 .* 1 .*\n  an invalid or unusual call \(1\)", str(run))
    assert set(run.counts) == {"aten::index_add", "aten::index_add_", "aten::index_add.out"}


def test_stopping_restores_pytorchs_tables_and_warns_of_nothing():
    def tables():
        return [torch._C._dispatch_dump_table(op) for op in sorted(translated_ops())]

    before = tables()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        run = phi.accelerate()
        assert tables() != before
        run.stop()
        run.stop()
    select()
    assert tables() == before and not any(run.counts[SELECT].values())


def test_runs_nest_and_may_stop_in_any_order():
    outer = phi.accelerate()
    inner = phi.accelerate(always=True)
    select()
    outer.stop()
    select()
    inner.stop()
    assert outer.counts[SELECT] == {"taken": 1, "declined": 0}
    assert inner.counts[SELECT] == {"taken": 2, "declined": 0}


def test_it_holds_on_every_thread(device):
    with phi.accelerate(always=True) as run:
        threads = [threading.Thread(target=select, args=[device]) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert run.counts[SELECT]["taken"] == 4


def test_results_can_be_resized_and_shared_like_pytorchs():
    pytest.importorskip("phi_lite_cpu._native", reason="a NumPy kernel's result cannot grow")
    x = torch.arange(4.0)
    with phi.accelerate(always=True):
        results = x[x > 1], x.nonzero(), x.index_select(0, torch.tensor([3, 1]))
    for result in results:
        first = result.flatten()[0].item()
        assert result.resize_(1000).share_memory_()[0] == first


def test_sums_repeat_in_deterministic_mode(device):
    ids = (torch.rand(200_000, device=device) ** 4 * 1000).long()
    values, table = torch.randn(200_000, 8, device=device), torch.zeros(1000, 8, device=device)
    torch.use_deterministic_algorithms(True)
    try:
        with phi.accelerate(always=True) as run:
            first, *others = (table.index_add(0, ids, values) for _ in range(4))
    finally:
        torch.use_deterministic_algorithms(False)
    assert run.counts["aten::index_add"]["taken"] == 4
    assert all(torch.equal(first, other) for other in others)
    exact = table.double().index_add(0, ids, values.double())
    torch.testing.assert_close(first.double(), exact, rtol=0, atol=0.01)


def test_a_kernel_that_cannot_be_loaded_warns_once(sandbox, monkeypatch):
    monkeypatch.setattr(translations, "failures", set())

    @phi.register_kernel("take", "cpu", "float32", priority=99)
    def take(ctx, *inputs, **attrs):
        raise phi.BackendUnavailableError("The compiler is missing.")

    with pytest.warns(RuntimeWarning) as caught, phi.accelerate(always=True) as run:
        select()
        select()
    assert len(caught) == 1 and "The compiler is missing." in str(caught[0].message)
    assert "cannot be compiled or loaded (1)" in str(run)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"ops": ["index_selct"]}, "'index_selct', which has no kernel.*aten::index_select"),
        ({"ops": 3}, "ops names 3"),
        ({"always": "yes"}, "always must be True or False, not 'yes'"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(phi.InvalidArgumentError, match=message):
        phi.accelerate(**arguments)
