"""The benchmark of whole programs checks what it times, and keeps its contenders apart."""

import contextlib
import sys

import pytest

from benchmarks.programs import contenders, runner, table
from benchmarks.programs.catalog import PROGRAMS, Program
from benchmarks.results import Results, Row

pytest.importorskip("torch", reason="needs PyTorch")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these tests read /proc")

SAMPLES = """
import itertools, os, sys
from pathlib import Path

def is_ours():
    return "phi_lite" in sys.modules

def hungry(device, shrink):
    assert "OMP_WAIT_POLICY" not in os.environ
    assert not hasattr(sys, "has_run"), "another program ran in this process"
    sys.has_run = True
    return lambda: float(len(b"x" * (2**27 if is_ours() else 1)) > 0)

def alone(device, shrink):
    folder = Path(__file__).parent
    (folder / f"{os.getpid()}.pid").touch()

    def step():
        (other,) = {file.stem for file in folder.glob("*.pid")} - {str(os.getpid())}
        while Path("/proc", other, "stat").read_text().split()[2] != "T":
            pass  # a stop takes a moment to arrive
        return 1.0

    return step

def wrong(device, shrink):
    return lambda: float(is_ours())

def wrong_later(device, shrink):
    steps = itertools.count()
    return lambda: float(next(steps) > 0 and is_ours())

def raises(device, shrink):
    return lambda: 1 / (not is_ours())

def dies(device, shrink):
    return lambda: os._exit(3) if is_ours() else 0.0

def wrong_with_huge_pages(device, shrink):
    return lambda: float("THP_MEM_ALLOC_ENABLE" in os.environ)
"""


@pytest.fixture(scope="module")
def race(tmp_path_factory):
    """All tests share the processes, so each also shows that they outlive what came before."""
    folder = tmp_path_factory.mktemp("programs")
    (folder / "sample_programs.py").write_text(SAMPLES)
    with pytest.MonkeyPatch.context() as patch, contextlib.ExitStack() as stack:
        patch.setenv("PYTHONPATH", str(folder), prepend=":")
        patch.setenv("OMP_WAIT_POLICY", "passive")
        started = [
            stack.enter_context(contextlib.closing(contenders.Contender(name, "cpu", 120)))
            for name in ("PyTorch", "accelerate", "THP")
        ]
        yield lambda function, module="sample_programs", count=2: runner.Race(
            Program(module, function, ""), started[:count], "cpu"
        ).run(0)


def test_each_program_has_a_fresh_process_and_its_own_peak(race):
    for row in race("hungry"), race("hungry"):
        assert row.error is None
        assert row.peak_bytes["PyTorch"] < 2**26 < row.peak_bytes["accelerate"]
        assert (row.rounds, row.noise) == (1, None)


def test_an_idle_contender_is_stopped(race):
    assert race("alone").error is None


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        ("wrong", "the checksum is 1.0, not 0.0"),
        ("wrong_later", "the checksum is 1.0, not 0.0"),
        ("raises", "ZeroDivisionError: division by zero"),
        ("dies", "its process died"),
    ],
)
def test_a_program_that_fails_under_accelerate_has_no_time(race, function, reason):
    row = race(function)
    assert row.error == f"ContenderError: accelerate: {reason}"
    assert row.ratio is None


def test_a_peer_that_differs_is_left_out(race):
    row = race("wrong_with_huge_pages", count=3)
    assert list(row.series) == ["PyTorch", "accelerate"]
    assert row.left_out == {"THP": "THP: the checksum is 1.0, not 0.0"}


def test_a_silent_contender_fails():
    with contextlib.closing(contenders.Contender("PyTorch", "cpu", 0)) as contender:
        contender.send(PROGRAMS[0])
        with pytest.raises(contenders.ContenderError, match="no answer in 0 s"):
            contender.receive()


def test_the_command_skips_what_is_missing_and_labels_its_file(tmp_path, monkeypatch, capsys):
    import torch

    (tmp_path / "torchfm.py").write_text("raise AttributeError('too old')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setitem(contenders.PEERS, "tcmalloc", {"LD_PRELOAD": "absent.so"})
    options = ["--seconds", "0", "--with", "tcmalloc", "--out", str(tmp_path)]
    assert runner.main(["rec_deepfm", "declined_m*", *options]) == 0
    printed = capsys.readouterr().out
    assert "skipped tcmalloc: cannot load" in printed
    assert "skipped rec_deepfm: cannot import torchfm (AttributeError: too old)" in printed
    (run,) = map(Results.load, tmp_path.glob("*.json"))
    assert (run.machine["threads"], run.versions) == (1, {"PyTorch": torch.__version__})
    assert [row.name for row in run.rows] == ["declined_mask"]


def test_an_unknown_name_is_refused(capsys):
    with pytest.raises(SystemExit):
        runner.main(["gnn_sage_10m"])
    assert "no program on cpu matches 'gnn_sage_10m'" in capsys.readouterr().err


def test_the_table_shows_each_peer_the_added_time_and_the_memory(tmp_path):
    series = {"PyTorch": 0.6, "accelerate": 0.2, "THP": 0.4, "tcmalloc": 0.3, "tuned": 0.1}
    peaks = {"PyTorch": 100, "accelerate": 105}
    rows = [
        Row("gnn_gcn", device="cpu", ratio=3, series=series, peak_bytes=peaks),
        Row("gnn_gat", device="cpu", error="it raised"),
        Row("declined_ids", device="cpu", ratio=0.8, series={"PyTorch": 2e-6, "accelerate": 25e-7}),
    ]
    machine = {"cpu": "Z80", "threads": 2, "isa": "avx2"}
    Results(machine, {"PyTorch": "2.13.0+cpu"}, rows=rows).save(tmp_path / "run.json")
    assert table.tables(tmp_path).splitlines() == [
        "## Z80, 2 threads, avx2, PyTorch 2.13.0",
        "",
        "| program | PyTorch | accelerate | noise | tcmalloc | THP | peak memory |",
        "| --- | --- | --- | --- | --- | --- | --- |",
        "| GCN training, 1M edges | 600 ms | 3x | ±? | 2x | 1.50x | 1.05x |",
        "| GAT training, 500k edges |  | failed |  |  |  |  |",
        "| a declined `x[ids]` | 2 µs | +0.50 µs |  |  |  |  |",
    ]
    assert "| GCN training, 1M edges | 3x ±? |" in table.headline(tmp_path).splitlines()
