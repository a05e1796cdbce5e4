"""`python -m benchmarks.report`: write the tables and the chart from benchmarks/results."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from . import chart, pages, summary
from .programs import table
from .results import PUBLISHED, ROOT, Results


def stale_files(results: Path = PUBLISHED, root: Path = ROOT) -> list[Path]:
    texts = _updated_pages(results, root)
    stale = [path for path, text in texts.items() if _text_of(path) != text]
    image, panels = root / "docs" / summary.CHART, summary.chart_panels(_sections(results))
    if panels and chart.fingerprint(panels) not in _text_of(image):
        stale.append(image)
    return stale + [page for page in results.glob("*.md") if page not in texts]


def write(results: Path = PUBLISHED, root: Path = ROOT) -> None:
    texts = _updated_pages(results, root)
    for page in results.glob("*.md"):
        if page not in texts:
            page.unlink()
    for path, text in texts.items():
        path.write_text(text, "utf-8")
    if panels := summary.chart_panels(_sections(results)):
        chart.draw(panels, root / "docs" / summary.CHART)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.report", description=__doc__)
    parser.add_argument("--check", action="store_true", help="only list what is out of date")
    check, stale = parser.parse_args(argv).check, stale_files()
    if stale and not check:
        write()
    for path in stale:
        print("out of date:" if check else "wrote", path.relative_to(ROOT))
    return int(check and bool(stale))


def _text_of(path: Path) -> str:
    return path.read_text("utf-8") if path.exists() else ""


def _runs(results: Path) -> dict[Path, Results]:
    return {path: Results.load(path) for path in sorted(results.glob("*.json"))}


def _sections(results: Path) -> list[pages.Section]:
    return pages.sections_of(list(_runs(results).values()))


def _updated_pages(results: Path, root: Path) -> dict[Path, str]:
    updated = {
        path.with_suffix(".md"): pages.full_tables(run) for path, run in _runs(results).items()
    }
    sections, programs = _sections(results), results / "programs"
    for name, marker, render in (
        ("docs/performance.md", "wins", summary.wins),
        ("docs/performance.md", "losses", summary.losses),
        ("README.md", "headline", lambda _: table.headline(programs)),
        ("docs/programs.md", "programs", lambda _: table.tables(programs)),
    ):
        path, start, end = root / name, f"<!-- {marker}:start -->", f"<!-- {marker}:end -->"
        before, _, rest = (updated.get(path) or _text_of(path)).partition(start)
        if end in rest:
            after = rest.partition(end)[2]
            updated[path] = f"{before}{start}\n\n{render(sections)}\n\n{end}{after}"
    return updated


if __name__ == "__main__":
    sys.exit(main())
