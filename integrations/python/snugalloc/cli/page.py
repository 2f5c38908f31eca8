"""The page of `snug report --html`. It has no script and loads nothing."""

from __future__ import annotations

import os
import re
from html import escape
from pathlib import Path
from typing import Any

from snugalloc.cli.charts import Chart, Points, flame_graph
from snugalloc.cli.findings import Rows, Run, size
from snugalloc.errors import UserError

STRETCHES, ROOMY = 20, 4
LINE_NAMES = {"live": "live", "held": "held on the card", "host": "the process's own host memory"}
OPENING = (
    '<!doctype html><html lang="en"><meta charset="utf-8">'
    '<meta name="viewport" content="width=device-width">'
)
STYLE = """
:root { color-scheme: light dark }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 860px; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.4em; overflow-wrap: anywhere } h2 { font-size: 1.1em; margin: 1.8em 0 .3em }
th, td { text-align: left; padding: .15em 1.2em .15em 0 } .peak td { text-align: right }
svg { width: 100% } text { fill: currentColor; font-size: 12px } line { stroke: #8884 }
polyline { fill: none; stroke-width: 1.6; stroke: currentColor } meter { width: 14em }
th { vertical-align: top; white-space: nowrap }
td { white-space: pre-line; overflow-wrap: anywhere }
.live { color: #2a78d6 } .held { color: #e0742b } .host { color: #9a6fb0 }
polygon, rect { fill: currentColor; opacity: .6 } g text { font: 11px monospace }
.mark { fill: none; stroke: currentColor; stroke-dasharray: 5 4 } .failure { stroke: #d62a2a }
ul { list-style: "■ "; font-size: 13px; overflow-wrap: anywhere } li span { color: CanvasText }
.layer0 { color: #4e9be6 } .layer1 { color: #f0a040 } .layer2 { color: #4fb878 }
.layer3 { color: #e86a6a } .layer4 { color: #a98ae0 } .layer5 { color: #3cc0c8 }
.layer6 { color: #c8b830 } .rest { color: #a8a8a8 }
"""


def _stack(chart: Chart, figures: dict[str, Any], live: Points) -> str:
    """Sampled bytes may add up to a little more than is live, so each layer is held below that."""
    lower: Points = [(x, 0) for x, _ in live[1:]]
    legend = []
    for number, (_, label) in enumerate(figures["layers"]):
        upper = [
            (x, min(below + layers[number], total))
            for (x, below), (_, total), layers in zip(
                lower, live[1:], figures["layer_points"], strict=True
            )
        ]
        chart.area(f"layer{number}", label, lower, upper)
        legend.append(f'<li class="layer{number}"><span>{escape(label)}</span>')
        lower = upper
    if not legend:
        return ""
    chart.area("rest", "all other lines", lower, live[1:])
    return f'<ul>{"".join(legend)}<li class="rest"><span>all other lines</span></ul>'


def _over_time(run: Run) -> str:
    figures, points = run.figures, run.figures["points"]
    axis, scale, unit = (1, 1e-3, "s") if figures["ms"] >= 1000 else (0, 1, "events")
    lines: dict[str, Points] = {
        name: [(point[axis] * scale, point[column]) for point in points]
        for name, column in (("host", 5), ("held", 4), ("live", 3))
        if name == "live" or any(point[column] for point in points)
    }
    top = max(y for each in lines.values() for _, y in each)
    # A card that is many times as large would flatten all else.
    card = figures["device_size"] if figures["device_size"] <= ROOMY * top else 0
    chart = Chart("Memory over time", unit, lines["live"][-1][0], 1.04 * max(top, card))
    legend = _stack(chart, figures, lines["live"])
    for name, each in lines.items():
        chart.line(name, each)
    if card:
        beyond = "; above it, blocks lie in host memory" if run.peak > run.capacity else ""
        chart.level(f"the card: {size(card)}{beyond * (run.capacity == card)}", card)
    if 0 < run.capacity < min(figures["device_size"], chart.top):
        chart.level(f"within snug's reach: {size(run.capacity)}", run.capacity)
    if figures["failures"]:
        at = figures["failed_ms"] * scale if axis else figures["failed_at"]
        chart.moment(f"out of memory, asking for {size(figures['failed_size'])}", at)
    names = ", ".join(f'<b class="{name}">{LINE_NAMES[name]}</b>' for name in reversed(lines))
    roomy = f"; the card has {size(figures['device_size'])}" * (card != figures["device_size"])
    return f"<h2>Memory over time</h2><p>{names}{roomy}</p>{chart}{legend}"


def _flames(figures: dict[str, Any]) -> str:
    if not figures["sites"]:
        return ""
    styles = {line: f"layer{number}" for number, (line, _) in enumerate(figures["layers"])}
    hint = "Callers are above, and width is bytes. Point at a box for its full name."
    return f"<h2>Who held the peak</h2><p>{hint}</p>{flame_graph(figures['sites'], styles)}"


def _peak(figures: dict[str, Any]) -> str:
    peak = figures["peak_live"]
    groups = [(f"{count:,} &times; {size(each)}", each * count) for each, count in figures["peak"]]
    if rest := peak - sum(total for _, total in groups):
        groups.append(("all others", rest))
    rows = "".join(
        f"<tr><td>{label}<td>{size(total)}<td>{total / peak:.0%}"
        f'<td><meter value="{total / peak:.4f}"></meter>'
        for label, total in groups
    )
    return f'<h2>The peak, by size of block</h2><table class="peak">{rows}</table>'


def _growth(figures: dict[str, Any]) -> str:
    floors, unit, meaning = figures["steps"], "steps", "Live memory at the end of each step."
    if len(floors) < 2:
        points = figures["points"][1:]
        stride = len(points) // STRETCHES + 1
        stretches = [points[start : start + stride] for start in range(0, len(points), stride)]
        lows = [min(point[2] for point in each) for each in stretches[:-1]]  # the last tears down
        floors = [(each[-1][0], min(lows[n:])) for n, each in enumerate(stretches[:-4])]
        unit = "events"
        meaning = (
            "No steps are marked, so this is the level below which live memory never fell again."
        )
    if len(floors) < 2:
        return ""
    later = floors[len(floors) // 2 :]
    change = f"Over the second half it changed by {size(later[-1][1] - later[0][1])}."
    chart = Chart("Growth", unit, floors[-1][0], max(y for _, y in floors))
    chart.line("live", floors)
    return f"<h2>Growth from step to step</h2><p>{meaning} {change} A leak keeps rising.</p>{chart}"


def render(run: Run, rows: Rows) -> str:
    name, figures = run.path.name, run.figures
    summary = "".join(f"<tr><th>{escape(label)}<td>{escape(text)}" for label, text in rows)
    return (
        f"{OPENING}<title>{escape(name)}: GPU memory</title><style>{STYLE}</style>"
        f"<h1>GPU memory of {escape(name)}</h1><table>{summary}</table>"
        f"{_over_time(run)}{_flames(figures)}{_growth(figures)}{_peak(figures)}</html>\n"
    )


def _is_earlier_page(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(4096).decode(errors="replace")
    return not start or bool(re.match(f"{re.escape(OPENING)}<title>[^<]*: GPU memory<", start))


def save(path: Path, text: str) -> None:
    """Replaces an earlier page or an empty file, and only once the new page is whole."""
    content = text.encode(errors="replace")
    try:
        if path.exists() and not path.is_file():  # such as /dev/stdout, which holds nothing to lose
            path.write_bytes(content)
            return
        if path.exists() and not _is_earlier_page(path):
            raise UserError(f"{path} exists and is no page of snug's; choose another name")
        target = Path(os.path.realpath(path))
        unfinished = target.with_name(f".snug-{os.urandom(8).hex()}.html")
        try:
            unfinished.write_bytes(content)
            unfinished.replace(target)
        finally:
            unfinished.unlink(missing_ok=True)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from error
