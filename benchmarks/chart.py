"""The chart: a bar for each case of the `overview` suite, and a panel for each device."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .tables import times

#: Ratios, by the title of a panel and the label of a bar.
Panels = Mapping[str, Mapping[str, float]]

_FASTER, _SLOWER = "#2a6fb0", "#e08a1e"


def fingerprint(panels: Panels) -> str:
    """Stored in the image, so that a stale one is found without drawing it again."""
    return hashlib.sha256(repr(panels).encode()).hexdigest()[:16]


def draw(panels: Panels, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    labels = list(dict.fromkeys(label for ratios in panels.values() for label in ratios))
    style = {"font.size": 9, "svg.hashsalt": "phi-lite", "svg.fonttype": "none"}
    with matplotlib.rc_context(style):
        figure = Figure((4.4 + 2.2 * len(panels), 0.24 * len(labels) + 1.2), layout="constrained")
        (grid,) = figure.subplots(ncols=len(panels), sharey=True, squeeze=False)
        for axes, (title, ratios) in zip(grid, panels.items(), strict=True):
            _draw_panel(axes, title, {labels.index(label): r for label, r in ratios.items()})
        grid[0].set_yticks(range(len(labels)), labels)
        grid[0].invert_yaxis()
        figure.supxlabel(
            "time of PyTorch / time of phi-lite, both with their defaults (higher is better)",
            size=9,
        )
        figure.savefig(path, metadata={"Date": None, "Description": fingerprint(panels)})


def _draw_panel(axes: Any, title: str, ratios: Mapping[int, float]) -> None:
    colors = [_FASTER if ratio >= 1 else _SLOWER for ratio in ratios.values()]
    bars = axes.barh(list(ratios), list(ratios.values()), 0.7, color=colors)
    axes.bar_label(bars, [times(ratio, digits=2) for ratio in ratios.values()], padding=3)
    axes.axvline(1, color="gray", linestyle=":", linewidth=1)
    axes.set_xlim(0, 1.2 * max(1, *ratios.values()))
    axes.set_title(title, loc="left", fontweight="bold", size=9)
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(axis="y", length=0)
