"""The tables of whole programs, in docs/programs.md and the README."""

from __future__ import annotations

from pathlib import Path

from .. import machine
from ..results import Results, Row
from ..tables import duration, markdown, noise, tabulate, times
from .catalog import PROGRAMS, Program
from .contenders import OURS, PEERS, PLAIN

#: The README's programs, from those that gain most to those that gain nothing.
_HEADLINE = (
    *("gnn_gcn", "gnn_gat", "nerf_compact", "detection_post", "metrics_eval"),
    *("pyg_molecules_gine", "moe_mixtral"),
)


def title(run: Results, device: str) -> str:
    version = run.versions["PyTorch"].partition("+")[0]
    return f"{machine.title(run.machine, device)}, PyTorch {version}"


def gain(program: Program, row: Row) -> str:
    if row.ratio is None:
        return "failed"
    if program.is_one_call:
        return f"{(row.series[OURS] - row.series[PLAIN]) * 1e6:+.2f} µs"
    return _times(row.ratio)


def _times(ratio: float) -> str:
    """Near 1, a few percent matter."""
    return f"{ratio:.2f}x" if ratio < 2 else times(ratio, digits=2)


def _rows(folder: Path) -> dict[str, dict[str, Row]]:
    """Return the rows by machine and by program."""
    found: dict[str, dict[str, Row]] = {}
    for run in map(Results.load, sorted(folder.glob("*.json"))):
        for row in sorted(run.rows, key=lambda row: row.device):
            found.setdefault(title(run, row.device), {})[row.name] = row
    return found


def _record(program: Program, row: Row) -> dict[str, str]:
    record = {"program": program.description, PLAIN: "", OURS: gain(program, row)}
    if row.ratio is None:
        return record
    record[PLAIN] = duration(row.series[PLAIN])
    if not program.is_one_call:
        record["noise"] = noise(row)
        for peer in PEERS:
            record[peer] = "failed" if peer in row.left_out else ""
            if peer in row.series:
                record[peer] = _times(row.series[PLAIN] / row.series[peer])
        record["peak memory"] = _times(row.peak_bytes[OURS] / row.peak_bytes[PLAIN])
    return record


def tables(folder: Path) -> str:
    blocks = []
    for name, rows in _rows(folder).items():
        records = [_record(one, rows[one.name]) for one in PROGRAMS if one.name in rows]
        blocks += f"## {name}", markdown(tabulate(records))
    return "\n\n".join(blocks)


def headline(folder: Path) -> str:
    machines, programs = _rows(folder), {one.name: one for one in PROGRAMS}
    records = [
        {"program": programs[name].description}
        | {
            column: f"{gain(programs[name], rows[name])} {noise(rows[name])}"
            if name in rows
            else ""
            for column, rows in machines.items()
        }
        for name in _HEADLINE
    ]
    return markdown(tabulate(records))
