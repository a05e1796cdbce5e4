"""`tune` on ATen ops, where PyTorch's own kernel is a candidate."""

import json
import subprocess
import sys
from functools import partial

import pytest
import torch
from support.aten_differences import never_called

import phi_lite as phi
from phi_lite._cli import main
from phi_lite._torch.aten import serving
from phi_lite_registry.tuning import timing

INDEX, ADD = "aten::index.Tensor", "aten::index_add_"


@pytest.fixture
def times(sandbox, monkeypatch):
    """Each kernel's milliseconds, by name. The race is run, but no test depends on real time."""
    milliseconds, race = {}, timing.race

    def fixed_race(*arguments):
        results = race(*arguments)
        return tuple(r._replace(seconds=milliseconds[r.name] / 1e3, noise=0) for r in results)

    monkeypatch.setattr(timing, "race", fixed_race)
    monkeypatch.setattr(timing, "_MOST_ROUNDS", 1)
    threads = torch.get_num_threads()
    torch.set_num_threads(2)  # the thresholds depend on it
    yield milliseconds
    torch.set_num_threads(threads)


def select(size, device, dtype=torch.int32):
    """Gather strided rows. `size` is scaled so that the device's threshold is at 2**18."""
    ids = torch.arange(scaled(size, device) // 16, device=device) % 2
    assert torch.eye(2, 32, dtype=dtype, device=device)[:, ::2][ids].sum() == len(ids) // 2


def scaled(size, device):
    return size if device == "cpu" else size * 8


def is_taken(size, device, dtype=torch.int32):
    with phi.accelerate() as run:
        select(size, device, dtype)
    return run.counts[INDEX]["taken"] == 1


def tune_on(device, *sizes):
    with phi.accelerate(ops="index") as run, phi.tune() as tuning:
        for size in sizes:
            select(size, device)
    assert sum(run.counts[INDEX].values()) == len(sizes)  # trials are not counted
    return tuning


def test_a_win_below_the_threshold_lowers_it_for_such_calls_alone(times, device):
    times.update(reference=2, native=1)
    assert not is_taken(2**15, device)
    (entry,) = tune_on(device, 2**15).entries
    assert (entry["form"], entry["sizes"], entry["winner"]) == (
        "index strided rows" if device == "cpu" else "index narrow rows",
        [scaled(2**15, device), 32, scaled(2**15, device) // 16],
        "native",
    )
    assert [is_taken(2**power, device) for power in (13, 15, 16, 17, 18)] == [0, 1, 1, 0, 1]
    assert not is_taken(2**15, device, torch.int64)


def test_a_loss_above_the_threshold_gives_such_calls_back_to_pytorch(times, device):
    times.update(reference=1, native=2)
    tune_on(device, 2**18)
    assert [is_taken(2**power, device) for power in (18, 20)] == [False, True]
    with phi.accelerate() as run:
        select(2**18, device)
    assert "PyTorch was measured to be faster (1)" in str(run)
    with phi.accelerate(always=True) as run:
        select(2**18, device)
    assert run.counts[INDEX]["taken"] == 1


def test_the_gates_of_a_running_acceleration_follow_the_measurements(times, device):
    times.update(reference=2, native=1)
    with phi.accelerate() as run:
        with phi.sandbox():
            with phi.tune():
                select(2**15, device)
            select(2**15, device)
        select(2**15, device)
    assert run.counts[INDEX] == {"taken": 2, "declined": 1}


@pytest.mark.parametrize(("small", "large"), [((1, 2), (2, 1)), ((1, 0.9), (0.9, 1))])
def test_where_tuning_gains_nothing_a_call_takes_the_untuned_way(
    times, device, monkeypatch, small, large
):
    times["reference"], times["native"] = small
    tune_on(device, 2**15)
    times["reference"], times["native"] = large
    tune_on(device, 2**19)
    times.update(reference=1, native=2)
    with phi.accelerate(), phi.tune():
        select(2**15, device, torch.int64)
    monkeypatch.setattr(serving, "serve", never_called)
    assert [is_taken(2**power, device) for power in (15, 19)] == [False, True]


def test_a_write_happens_once_and_gradients_survive(times, device):
    times.update(reference=2, native=1)
    ids = torch.arange(2**12, device=device) % 8
    rows = torch.ones(2**12, 8, device=device, requires_grad=True)
    total = torch.zeros(8, 8, device=device)
    with phi.accelerate() as run, phi.tune() as tuning:
        total.index_add_(0, ids, rows).sum().backward()
    assert (total.tolist(), total._version) == ([[512] * 8] * 8, 1)
    assert rows.grad.tolist() == [[1] * 8] * 2**12
    assert run.counts[ADD] == {"taken": 1, "declined": 0}
    assert {entry["op"] for entry in tuning.entries} >= {ADD}


def test_a_bad_call_raises_pytorchs_error(times):
    x, ids = torch.ones(8, 8), torch.full((2**12,), 8)
    with phi.accelerate(), phi.tune() as tuning, pytest.raises(IndexError, match="out of bounds"):
        x[ids]
    assert tuning.entries == []


def test_deterministic_mode_is_tuned_apart(times, device):
    times.update(reference=2, native=1)
    tune_on(device, 2**15)
    torch.use_deterministic_algorithms(True)
    try:
        assert not is_taken(2**15, device)
    finally:
        torch.use_deterministic_algorithms(False)


def register_negations(device):
    calls = []

    def add(label, priority, compute):
        @phi.register_kernel(
            "aten::neg", device, "float32", variant=label, priority=priority, arrays="torch"
        )
        def kernel(ctx, x):
            calls.append(label)
            return compute(x)

    add("wrong", 2, torch.abs)
    add("slow", 1, lambda x: 0 - x)
    add("fast", 0, lambda x: x * -1)
    return calls


@pytest.mark.parametrize(("torchs", "winner"), [(3, ["fast"]), (1.5, [])])
def test_a_plugins_kernels_race_with_pytorchs(times, device, torchs, winner):
    times.update(wrong=1, slow=4, fast=2, reference=torchs)
    calls, x = register_negations(device), torch.ones(64, device=device)
    with phi.accelerate():
        with phi.tune() as tuning:
            assert (-x).tolist() == [-1] * 64
        calls.clear()
        assert (-x[:9]).tolist() == [-1] * 9
    assert calls == winner
    assert "WRONG: the result holds 1.0 at [0], where PyTorch gives -1.0" in str(tuning)
    found = phi.explain("aten::neg", x)
    assert found.kernel.variant == [*winner, "reference"][0]
    assert "A measurement decided, on float32[64]" in str(found)


def test_bench_compares_a_plugins_kernels_with_pytorchs(times, capsys):
    times.update(wrong=1, slow=4, fast=2, reference=3)
    register_negations("cpu")
    assert main(["bench", "aten::neg", "--sizes", "64,4096", "--json"]) == 1
    entries = json.loads(capsys.readouterr().out)["entries"]
    assert [(one["sizes"], one["fastest"]) for one in entries] == [([64], "fast"), ([4096], "fast")]


def test_a_random_op_draws_what_it_would_without_tuning(times):
    phi.register_kernel("aten::poisson", "cpu", "float32", arrays="torch")(
        lambda ctx, x, generator: torch.poisson(x, generator)
    )
    rates = torch.full((64,), 9.0)
    expected = torch.poisson(rates, torch.manual_seed(0))
    with phi.accelerate(), phi.tune() as tuning:
        assert torch.equal(torch.poisson(rates, torch.manual_seed(0)), expected)
    assert "its results are random" in str(tuning)


@pytest.mark.cuda
def test_nothing_is_timed_during_a_capture(times):
    times.update(reference=2, native=1)
    x, ids = torch.ones(8, 64, device="cuda"), torch.zeros(2**10, dtype=torch.int64, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with phi.accelerate(), phi.tune() as tuning:
        with torch.cuda.graph(graph):
            rows = x[ids]
        assert tuning.entries == []
        graph.replay()
        assert torch.equal(rows, x[ids])
    assert [entry["op"] for entry in tuning.entries] == [INDEX]


def test_the_command_writes_a_file_that_a_later_run_goes_by(tmp_path, monkeypatch):
    def accelerate(*options):
        words = [sys.executable, "-m", "phi_lite", "accelerate", "--report", *options, "job.py"]
        done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, timeout=200)
        assert (done.returncode, done.stdout) == (0, "4096\n"), done.stderr
        return done.stderr

    program = "import os, torch; os.chdir('/'); print(len(torch.ones(2**12).nonzero()))"
    (tmp_path / "job.py").write_text(program)
    report = accelerate("--tune", "tuning.json")
    race = report.partition("aten::nonzero on cpu, float32[4096] (find elements)\n")[2]
    assert {line.split()[0] for line in race.splitlines()[:2]} == {"native", "reference"}
    assert "tuning.json: 1 new" in report

    path = tmp_path / "tuning.json"
    document = json.loads(path.read_text())
    (entry,) = document["environments"][0]["entries"]
    entry["winner"] = "reference"  # by hand, whatever the times were
    path.write_text(json.dumps(document))
    monkeypatch.setenv("PHI_LITE_TUNING", "tuning.json")
    assert accelerate().splitlines()[3].split()[:2] == ["aten::nonzero", "0"]


def test_the_command_refuses_to_tune_into_the_script(tmp_path, capsys):
    (script := tmp_path / "job.py").write_text("print(1)")
    assert main(["accelerate", "--tune", str(script), str(script)]) == 2
    assert "is not a tuning file" in " ".join(capsys.readouterr().err.split())
    assert script.read_text() == "print(1)"


def test_a_new_winner_leaves_calls_of_other_sizes_to_the_gate(times, device, monkeypatch):
    times.update(reference=2, native=1)
    tune_on(device, 2**15)
    assert is_taken(2**15, device)
    monkeypatch.setattr(serving, "serve", never_called)
    assert [is_taken(2**power, device) for power in (13, 19)] == [False, True]


def test_a_challenger_serves_only_the_arguments_at_which_it_was_checked(times):
    times.update(reference=2, last_axis=1, usual=3)
    register = partial(phi.register_kernel, "aten::cumsum", "cpu", "float32", arrays="torch")
    register(variant="usual", priority=1)(lambda ctx, x, dim, *, dtype: x.cumsum(dim))
    register(variant="last_axis")(lambda ctx, x, dim, *, dtype: x.cumsum(-1))
    x = torch.ones(2, 2)
    with phi.accelerate():
        with phi.tune() as tuning:
            x.cumsum(1)
        assert x.cumsum(0).tolist() == [[1, 1], [2, 2]]
    assert tuning.entries[0]["attrs"] == {"dim": "1", "dtype": "None"}
    assert phi.explain("aten::cumsum", x, 1).kernel.variant == "last_axis"


@pytest.mark.parametrize("verify", [False, True])
def test_our_kernels_and_pytorchs_get_no_copy_of_what_they_only_read(times, verify):
    times.update(reference=2, native=1)
    table, ids = torch.ones(2**14, 64), torch.arange(1024)
    with torch.profiler.profile(profile_memory=True) as profile:  # noqa: SIM117
        with phi.accelerate(always=verify, verify=verify), phi.tune() as tuning:
            assert table[ids].sum() == 2**16
    assert verify or tuning.entries
    assert max(event.cpu_memory_usage for event in profile.events()) < table.nbytes / 2


def test_a_kernel_that_draws_leaves_pytorchs_generator_alone(times):
    times.update(reference=1, drawing=2)
    phi.register_kernel("aten::neg", "cpu", "float32", variant="drawing", arrays="torch")(
        lambda ctx, x: torch.rand(1).floor() - x
    )
    state = torch.get_rng_state()
    with phi.accelerate(), phi.tune():
        assert (-torch.ones(2)).tolist() == [-1, -1]
    assert torch.equal(torch.get_rng_state(), state)
