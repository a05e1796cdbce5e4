"""What the README and docs/performance.md show. Every label comes from a recorded run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from .pages import Section
from .tables import markdown, tabulate, times

CHART = "performance.svg"
_NO_RESULTS = "No results are recorded yet. `make bench` measures them."


def _overview(sections: Sequence[Section]) -> dict[tuple[str, str], dict[str, float]]:
    """Return the ratios of the `overview` suite, by machine and library, and then by case."""
    found: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    for section in sections:
        for row in section.rows:
            if row.suite == "overview" and row.ratio and section.has_default_settings:
                case, _, library = row.name.removesuffix("]").rpartition(" [")
                found[section.title, f"{library} {_version(section, library)}"][case] = row.ratio
    return found


def _version(section: Section, library: str) -> str:
    return section.run.versions[library].partition("+")[0]


def chart_panels(sections: Sequence[Section]) -> dict[str, dict[str, float]]:
    """Return the ratios on tensors, by the title of a panel and by case."""
    return {
        f"{title}\n{library} tensors": ratios
        for (title, library), ratios in _overview(sections).items()
        if library.startswith("PyTorch")
    }


def wins(sections: Sequence[Section]) -> str:
    records: dict[str, dict[str, str]] = {}
    for (title, library), ratios in _overview(sections).items():
        for case, ratio in ratios.items():
            record = records.setdefault(case, {"case": f"`{case}`"})
            record[f"{library}; {title}"] = times(ratio, digits=2)
    return markdown(tabulate([*records.values()])) if records else _NO_RESULTS


def losses(sections: Sequence[Section]) -> str:
    records = []
    for section in sections:
        races = [row for row in section.rows if row.ratio and row.is_peer]
        if not races:
            continue
        slower = sorted((row for row in races if row.slower), key=lambda row: row.ratio or 0)
        worst = "; ".join(f"`{row.name}` {times(row.ratio or 0)}" for row in slower[:2])
        counts = f"{len(slower)} of {len(races)}"
        records.append({"machine": section.title, "slower rows": counts, "the slowest": worst})
    return markdown(tabulate(records)) if records else _NO_RESULTS
