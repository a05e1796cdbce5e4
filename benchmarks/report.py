"""`python -m benchmarks.report`: write the tables and the chart from benchmarks/results."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from . import chart, pages
from .results import PUBLISHED, ROOT, Results


def stale_files(results: Path = PUBLISHED, root: Path = ROOT) -> list[Path]:
    sections = _load(results)
    texts = _updated_pages(sections, root)
    stale = [path for path, text in texts.items() if path.read_text("utf-8") != text]
    image, panels = root / "docs" / pages.CHART, pages.chart_panels(sections)
    if panels and not (image.exists() and chart.fingerprint(panels) in image.read_text("utf-8")):
        stale.append(image)
    return stale


def write(results: Path = PUBLISHED, root: Path = ROOT) -> None:
    sections = _load(results)
    for path, text in _updated_pages(sections, root).items():
        path.write_text(text, "utf-8")
    if panels := pages.chart_panels(sections):
        chart.draw(panels, root / "docs" / pages.CHART)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.report", description=__doc__)
    parser.add_argument("--check", action="store_true", help="only list what is out of date")
    check, stale = parser.parse_args(argv).check, stale_files()
    if stale and not check:
        write()
    for path in stale:
        print("out of date:" if check else "wrote", path.relative_to(ROOT))
    return int(check and bool(stale))


def _load(results: Path) -> list[pages.Section]:
    return pages.sections_of([Results.load(path) for path in sorted(results.glob("*.json"))])


def _updated_pages(sections: Sequence[pages.Section], root: Path) -> dict[Path, str]:
    updated = {}
    for name, marker, render in (
        ("docs/performance.md", "results", pages.performance),
        ("README.md", "headline", pages.headline),
    ):
        path, start, end = root / name, f"<!-- {marker}:start -->", f"<!-- {marker}:end -->"
        before, _, rest = path.read_text("utf-8").partition(start)
        if end in rest:
            after = rest.partition(end)[2]
            updated[path] = f"{before}{start}\n\n{render(sections)}\n\n{end}{after}"
    return updated


if __name__ == "__main__":
    sys.exit(main())
