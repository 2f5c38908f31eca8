"""The README's chart: one panel for each measure, one bar for each allocator."""

import statistics
from pathlib import Path

import matplotlib
import memory_use
from matplotlib.figure import Figure
from subjects import SNUG, Figures

MEASURES = ("Fit waste, %", "Driver ms, 1.5x", "Footprint waste, %")
OURS, THEIRS = "#1a7f64", "#a8b0b8"


def _label(title: str, value: float) -> str:
    return f"{value:,.{1 if '%' in title else 0}f}" if value else "runs out"


def draw(by_trace: Figures, host_ns: Figures | None, path: Path) -> None:
    totals = memory_use.summary(by_trace)
    names = [subject.name for subject in (SNUG, *memory_use.PEERS)]
    panels = {measure: [totals[name][measure] or 0 for name in names] for measure in MEASURES}
    if host_ns:
        panels["Host ns a pair"] = [statistics.mean(host_ns[name].values()) for name in names]
    figure = Figure(figsize=(11, 2.4), layout="constrained")
    figure.suptitle(
        f"{len(by_trace)} traces on a simulated GPU, driver time modelled. Lower is better."
    )
    all_axes = figure.subplots(1, len(panels), sharey=True)
    for axes, (title, values) in zip(all_axes, panels.items(), strict=True):
        bars = axes.barh(names, values, color=[OURS, *[THEIRS] * len(memory_use.PEERS)])
        axes.bar_label(bars, [_label(title, value) for value in values], padding=3)
        axes.set(title=title, xticks=[], xlim=(0, 1.45 * max(values)))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    all_axes[0].invert_yaxis()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "snug"}):
        figure.savefig(path, metadata={"Date": None})
