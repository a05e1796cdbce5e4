"""The page of full tables that stands beside each file of results."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from . import machine
from .cases import CORE_OPS, INDEXED_OPS
from .results import TORCH_INPUT, Results, Row
from .tables import cells_of, markdown, size_grid, tabulate, times

_PREFACE = """\
`python -m benchmarks.report` writes this page from the JSON file of the same name. A ratio is the
fastest peer's time over phi-lite's, and a bold one is a loss by more than noise. The
[method](../README.md) explains the names."""
_SERIES_CAPTIONS = {
    "memory": "Peak memory beyond the result:",
    "growth": "Time by number of elements:",
    "tenfold": "Time and peak memory at ten times the size:",
    "threads": "Time by number of threads:",
}


class Section(NamedTuple):
    """One device of one run."""

    title: str
    device: str
    run: Results
    rows: list[Row]

    @property
    def has_default_settings(self) -> bool:
        """False for a run that forces the portable loops, or gives PyTorch huge pages."""
        settings = self.run.machine
        is_forced = settings["isa"] == "portable" or settings.get("torch_huge_pages")
        return self.device != "cpu" or not is_forced


def sections_of(runs: Sequence[Results]) -> list[Section]:
    found = [
        Section(machine.title(run.machine, device), device, run, rows)
        for run in runs
        for device in ("cpu", "cuda")
        if (rows := [row for row in run.rows if row.device == device])
    ]
    return sorted(found, key=lambda one: (not one.has_default_settings, one.device, one.title))


def full_tables(run: Results) -> str:
    blocks = ["# Benchmark results", _PREFACE]
    for section in sections_of([run]):
        blocks += [f"## {section.title}", *_section_blocks(section), *_losses(section.rows)]
    return "\n\n".join(blocks) + "\n"


def _losses(rows: Sequence[Row]) -> Iterator[str]:
    if slower := [row for row in rows if row.slower]:
        yield from ("Slower than the fastest peer:", _table(map(_cells, slower)))
    if beaten := [text for row in rows if (text := _loss_to_uncounted(row))]:
        yield f"Slower than a spelling that is not counted: {'; '.join(beaten)}."
    if failed := [f"{row.name} ({row.error})" for row in rows if row.error]:
        yield f"Failed: {'; '.join(failed)}."


def _loss_to_uncounted(row: Row) -> str | None:
    if not (row.group and row.uncounted and row.seconds) or row.name.endswith(TORCH_INPUT):
        return None
    fastest = min(row.uncounted, key=row.uncounted.__getitem__)
    ratio = row.uncounted[fastest] / row.seconds
    return f"{row.name} ({times(ratio)} of {fastest})" if replace(row, ratio=ratio).slower else None


def _cells(row: Row) -> dict[str, str]:
    """Return the figures of a row. Its target is for developers, who see it in the terminal."""
    cells = {
        k: text for k, text in cells_of(row).items() if k not in ("target", "limit", "verdict")
    }
    if row.error or row.ratio:
        cells["ratio"] = _marked(cells.get("ratio", "failed"), row)
    return cells


def _table(records: Iterable[dict[str, str]]) -> str:
    return markdown(tabulate(list(records)))


def _section_blocks(section: Section) -> Iterator[str]:
    run, rows = section.run, section.rows
    absent = {"cpu": ("CuPy",), "cuda": ("Paddle",)}[section.device]
    versions = (f"{name} {version}" for name, version in run.versions.items() if name not in absent)
    facts = [f"{', '.join(versions)}."]
    if bandwidth := run.bandwidth.get(section.device):
        facts.append(f"Copy bandwidth: {bandwidth / 1e9:.0f} GB/s.")
    facts += [f"Skipped {reason}." for reason in run.skipped if not reason.startswith("cuda:")]
    yield " ".join(facts)

    for caption, chosen in (
        ("Each library's arrays and defaults:", [row for row in rows if row.suite == "overview"]),
        ("Core ops:", [row for row in rows if row.group == "targets"]),
        ("Beyond the core:", [row for row in rows if row.group == "beyond"]),
        ("Kernels:", [row for row in rows if row.suite == "kernels"]),
        ("Along edges:", [row for row in rows if row.suite == "edges"]),
        ("Grouping:", [row for row in rows if row.suite == "grouping"]),
        ("Dispatch:", [row for row in rows if row.suite == "dispatch"]),
    ):
        if chosen:
            yield from (caption, _race_table(chosen))
    if calls := [row for row in rows if row.suite == "calls"]:
        yield from ("The cost of a call:", _calls_table(calls, section.device))
    if varied := [row for row in rows if row.group in ("awkward", "sizes")]:
        yield from ("Other inputs, as ratios to the fastest peer:", _ratio_matrix(varied))
    for suite, caption in _SERIES_CAPTIONS.items():
        if series := [_cells(row) for row in rows if row.suite == suite]:
            yield from (caption, _table(series))
    reasons = {label: why for row in rows for label, why in row.left_out.items()}
    if reasons:
        listed = "; ".join(f"`{label}` ({why.split(':')[0]})" for label, why in reasons.items())
        yield f"Left out of at least one row: {listed}."


def _race_table(rows: Sequence[Row]) -> str:
    """A row with torch inputs becomes one more column of the row that it repeats."""
    by_name, records = {row.name: row for row in rows}, []
    for row in rows:
        if row.name.endswith(TORCH_INPUT):
            continue
        cells, twin = _cells(row), by_name.get(row.name + TORCH_INPUT)
        uncounted = cells.pop("not counted", "")
        cells["torch input"] = _short_ratio(twin) if twin else ""
        records.append({**cells, "not counted": uncounted})
    return _table(records)


def _calls_table(rows: Sequence[Row], device: str) -> str:
    return (
        markdown(size_grid(rows, _short_ratio)) if device == "cuda" else _table(map(_cells, rows))
    )


def _ratio_matrix(rows: Sequence[Row]) -> str:
    records: dict[str, dict[str, str]] = {}
    for row in rows:
        op, size, details = _parts(row)
        # These inputs have rank 2 only because they need it.
        needs_rank = op in INDEXED_OPS or {"transposed", "sliced", "broadcast"} & {*details}
        usual = ("50%", "rank 2") if needs_rank else ("50%",)
        variation = ", ".join([size, *(part for part in details if part not in usual)])
        blank = {"input": variation, **dict.fromkeys([*CORE_OPS, "others"], "")}
        cells = records.setdefault(variation, blank)
        if op in CORE_OPS:
            cells[op] = _short_ratio(row)
        else:
            cells["others"] += f"{', ' if cells['others'] else ''}{op} {_short_ratio(row)}"
    return _table(records.values())


def _short_ratio(row: Row) -> str:
    return _marked(times(row.ratio) if row.ratio else "failed", row)


def _marked(text: str, row: Row) -> str:
    return f"**{text}**" if row.slower or row.error else text


def _parts(row: Row) -> tuple[str, str, list[str]]:
    """The op, the size and the other details in the name of a case."""
    op, _, rest = row.name.partition(" ")
    size, *details = rest.split(", ")
    return op, size, details
