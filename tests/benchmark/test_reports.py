"""Verdicts, pages and comparisons, from recorded rows."""

from pathlib import Path

import pytest
from benchmark.samples import MACHINE

from benchmarks import (
    compare,
    pages,
    report,
    runner,
)
from benchmarks.results import Results, Row


def made_up_results():
    def row(name, ratio, target, group):
        timed = dict(seconds=1e-3, baseline="Rival", noise=0.03)
        return Row(name, "cpu", "cpu", group, ratio=ratio, target=target, **timed)

    return Results(
        MACHINE,
        rows=[
            row("where 2^24, 1%", 4.0, 3, "targets"),
            row("where 2^24, 1% [torch]", 2.9, 3, "targets"),
            row("where 2^24, 50%", 2.5, 3, "targets"),
            row("where 2^22, 50%, rank 2, sliced", 0.5, 1, "awkward"),
            row("where 2^22, 50%, uint8", 0.99, 1, "awkward"),
            Row("gather_nd 2^22, rank 3", "cpu", "cpu", "awkward", error="Boom: no"),
            Row("where_index 2^26, 50%", "memory", "cpu", value=2**26, limit=2**23),
        ],
    )


@pytest.mark.parametrize(
    ("fields", "verdict"),
    [
        (dict(ratio=2.0, noise=0.05, target=2), ""),
        (dict(ratio=1.99, noise=0.05, target=2), "MISSED"),
        (dict(ratio=0.97, noise=0.05, target=1), ""),
        (dict(ratio=0.9, noise=0.05, target=1), "MISSED, SLOWER"),
        (dict(ratio=0.5, noise=0.05, target=0.25), "SLOWER"),
        (dict(ratio=0.92, noise=0.02, target=0.9, is_peer=False), ""),
        (dict(value=5, limit=4), "MISSED"),
        (dict(value=4, limit=4), ""),
    ],
)
def test_verdicts(fields, verdict):
    assert Row("case", **fields).verdict == verdict


def test_calls_show_in_the_page_and_the_gpu_rows_end_the_summary(capsys):
    def row(name, device, ratio, target):
        timed = dict(seconds=1e-6, baseline="Rival", noise=0.02)
        return Row(name, "calls", device, ratio=ratio, target=target, **timed)

    rows = [
        row("where 2^4, 50% [torch]", "cpu", 1.5, 0.7),
        row("where 2^8, 50% [torch]", "cuda", 1.1, 1.15),
        row("where 2^22, 50% [torch]", "cuda", 1.0, 0.97),
        Row("where 2^8, 50% [CuPy]", "calls", "cuda", error="Boom: no"),
    ]
    results = Results(MACHINE, rows=rows)
    page = pages.full_tables(results)
    assert "| where 2^4, 50% [torch] | 1 µs | 1.5 µs Rival | 1.5x ±2% |" in page
    assert "| where, 50% [torch] | 1.1x | 1x |" in page
    runner._print_summary(rows, results)
    assert [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()[-4:-2]] == [
        "where, 50% [torch] 1.1x < 1.15x 1x",
        "where, 50% [CuPy] FAILED",
    ]


def test_compare_lists_only_what_got_worse_by_more_than_noise(tmp_path, capsys):
    old, new, empty = (str(tmp_path / name) for name in ("old.json", "new.json", "empty.json"))
    results = made_up_results()
    results.rows[-1].value = 0
    results.save(Path(old))
    results = made_up_results()  # its last row is over the limit
    results.rows[0].ratio *= 0.9
    results.rows[1].ratio *= 0.97
    results.rows[2].ratio *= 2
    results.rows[3] = Row(results.rows[3].name, "cpu", "cpu", error="Boom: no")
    results.save(Path(new))
    assert compare.main([old, new]) == 1
    assert [line.split("  ")[0] for line in capsys.readouterr().out.splitlines()[1:-1]] == [
        "cpu cpu where 2^24, 1%",
        "cpu cpu where 2^22, 50%, rank 2, sliced",
        "cpu memory where_index 2^26, 50%",
    ]
    assert compare.main([new, new]) == 0
    Results(MACHINE).save(Path(empty))
    assert compare.main([old, empty]) == 2


def test_the_page_lists_every_loss_and_failure_and_no_target():
    results = made_up_results()
    results.rows[0].uncounted = {"Racy": 2.5e-4}
    page = pages.full_tables(results)
    listed = page.split("Slower than the fastest peer:")[1]
    assert [line.split(" | ")[0][2:] for line in listed.splitlines() if line[:1] == "|"][2:] == [
        "where 2^22, 50%, rank 2, sliced"
    ]
    assert "not counted: where 2^24, 1% (0.25x of Racy)." in listed
    assert "Failed: gather_nd 2^22, rank 3 (Boom: no)." in listed
    assert "| 2^22, sliced | **0.5x** |" in page
    assert "target" not in page and "MISSED" not in page


def test_the_report_fills_the_markers_and_notices_new_results(tmp_path):
    pytest.importorskip("matplotlib", reason="matplotlib is not installed")
    readme, page = tmp_path / "README.md", tmp_path / "docs" / "performance.md"
    folder, tables_page = tmp_path / "results", tmp_path / "results" / "run.md"
    page.parent.mkdir()
    page.write_text("".join(f"<!-- {m}:start -->\n<!-- {m}:end -->\n" for m in ("wins", "losses")))
    readme.write_text("above\n<!-- headline:start -->old<!-- headline:end -->\nbelow\n")
    results = made_up_results()
    results.rows[2].name, results.rows[2].suite = "masked_select 2^24, 50% [PyTorch]", "overview"
    results.versions["PyTorch"] = "2.13.0+cpu"
    results.save(folder / "run.json")
    report.write(folder, tmp_path)
    assert report.stale_files(folder, tmp_path) == []
    lines = readme.read_text("utf-8").splitlines()
    assert (lines[0], lines[-1]) == ("above", "below")
    assert "old" not in lines
    assert "| case | PyTorch 2.13.0; Some CPU, 2 threads, avx2 |" in page.read_text("utf-8")
    assert "| `masked_select 2^24, 50%` | 2.5x |" in page.read_text("utf-8")
    assert "| 1 of 5 | `where 2^22, 50%, rank 2, sliced` 0.5x |" in page.read_text("utf-8")

    results.rows[2].ratio = 5.0
    results.save(folder / "run.json")
    chart = page.with_suffix(".svg")
    assert report.stale_files(folder, tmp_path) == [tables_page, page, chart]
    (folder / "run.json").unlink()
    report.write(folder, tmp_path)
    assert not tables_page.exists()


def test_the_docs_match_the_recorded_results():
    assert report.stale_files() == [], "run `python -m benchmarks.report`"
