"""The chart: a bar for each target row, and a panel for each device."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .results import Row
from .tables import times

Panels = Mapping[str, Sequence[Row]]

_MET, _MISSED, _INK = "#2a6fb0", "#e08a1e", "#222222"


def fingerprint(panels: Panels) -> str:
    """Stored in the image, so that a stale one is found without drawing it again."""
    shown = [(title, r.name, r.ratio, r.target) for title, rows in panels.items() for r in rows]
    return hashlib.sha256(repr(shown).encode()).hexdigest()[:16]


def draw(panels: Panels, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch

    heights = [len(rows) + 1 for rows in panels.values()]
    with matplotlib.rc_context({"font.size": 9, "svg.hashsalt": "phi-lite"}):
        figure = Figure((8, 0.19 * sum(heights) + 0.5 * len(heights) + 0.6), layout="constrained")
        grid = figure.subplots(len(panels), height_ratios=heights, squeeze=False)
        for axes, (title, rows) in zip(grid[:, 0], panels.items(), strict=True):
            _draw_panel(axes, title, rows)
        grid[-1, 0].set_xlabel("time of the fastest peer / time of phi-lite (higher is better)")
        legend = [
            Patch(color=_MET, label="target met"),
            Patch(color=_MISSED, label="target missed"),
            Line2D([], [], color=_INK, marker="|", markersize=9, linestyle="", label="target"),
            Line2D([], [], color="gray", linestyle=":", label="fastest peer"),
        ]
        figure.legend(handles=legend, loc="outside upper center", ncols=4, frameon=False)
        figure.savefig(path, metadata={"Date": None, "Description": fingerprint(panels)})


def _draw_panel(axes: Any, title: str, rows: Sequence[Row]) -> None:
    places = range(len(rows))
    ratios, targets = [row.ratio or 0 for row in rows], [row.target or 0 for row in rows]
    axes.barh(places, ratios, 0.7, color=[_MISSED if row.missed else _MET for row in rows])
    axes.scatter(targets, places, marker="|", color=_INK, s=90, zorder=3)
    axes.axvline(1, color="gray", linestyle=":", linewidth=1)
    for place, ratio, target in zip(places, ratios, targets, strict=True):
        end = max(ratio, target), place
        axes.annotate(times(ratio), end, (4, 0), textcoords="offset points", va="center")
    axes.set_yticks(places, [row.name for row in rows])
    axes.set(xlim=(0, 1.1 * max(*ratios, *targets)), ylim=(len(rows) - 0.4, -0.6))
    axes.set_title(title, loc="left", fontweight="bold")
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(axis="y", length=0)
