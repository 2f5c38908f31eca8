"""The page of `snug report --html`. It has no script and loads nothing."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import Any

from snugalloc.errors import UserError

Points = Sequence[tuple[float, float]]
WIDTH, HEIGHT, LEFT, BOTTOM, MARGIN, TICKS = 860, 260, 96, 28, 12, 4
STRETCHES = 20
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
.live { color: #2a78d6 } .held { color: #e0742b }
"""


def size(count: float) -> str:
    for unit, name in ((1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")):
        if abs(count) >= unit:
            return f"{count / unit:,.2f} {name}"
    return f"{count:.0f} B"


def _chart(title: str, unit: str, lines: dict[str, Points]) -> str:
    right = max(x for points in lines.values() for x, _ in points) or 1
    top = max(y for points in lines.values() for _, y in points) or 1

    def place(x: float, y: float) -> tuple[float, float]:
        across = LEFT + x / right * (WIDTH - LEFT - MARGIN)
        return round(across, 1), round(MARGIN + (1 - y / top) * (HEIGHT - BOTTOM - MARGIN), 1)

    parts = []
    decimals = 1 if right < 20 and unit == "s" else 0
    for share in (tick / TICKS for tick in range(TICKS + 1)):
        x, y = place(right * share, top * share)
        suffix, anchor = (f" {unit}", "end") if share == 1 else ("", "middle")
        along, up = f"{right * share:,.{decimals}f}{suffix}", size(top * share)
        parts.append(f'<line x1="{LEFT}" x2="{WIDTH - MARGIN}" y1="{y}" y2="{y}"/>')
        parts.append(f'<text x="{LEFT - 6}" y="{y + 4}" text-anchor="end">{up}</text>')
        parts.append(f'<text x="{x}" y="{HEIGHT - 8}" text-anchor="{anchor}">{along}</text>')
    for name, points in lines.items():
        path = " ".join("{},{}".format(*place(*point)) for point in points)
        parts.append(f'<polyline class="{name}" points="{path}"/>')
    frame = f'viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{title}"'
    return f"<svg {frame}>{''.join(parts)}</svg>"


def _over_time(figures: dict[str, Any]) -> str:
    axis, scale, unit = (1, 1e-3, "s") if figures["ms"] >= 100 else (0, 1, "events")
    lines: dict[str, Points] = {
        name: [(point[axis] * scale, point[column]) for point in figures["points"]]
        for name, column in (("held", 4), ("live", 3))
        if name == "live" or any(point[column] for point in figures["points"])
    }
    legend = " and ".join(f'<b class="{name}">{name}</b>' for name in reversed(lines))
    return f"<h2>Memory over time: {legend}</h2>{_chart('Memory over time', unit, lines)}"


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
    return f'<h2>What made up the peak</h2><table class="peak">{rows}</table>'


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
    chart = _chart("Growth", unit, {"live": floors})
    return f"<h2>Growth from step to step</h2><p>{meaning} {change} A leak keeps rising.</p>{chart}"


def render(name: str, rows: list[tuple[str, str]], figures: dict[str, Any]) -> str:
    summary = "".join(f"<tr><th>{escape(label)}<td>{escape(text)}" for label, text in rows)
    return (
        f"{OPENING}<title>{escape(name)}: GPU memory</title><style>{STYLE}</style>"
        f"<h1>GPU memory of {escape(name)}</h1><table>{summary}</table>"
        f"{_over_time(figures)}{_peak(figures)}{_growth(figures)}</html>\n"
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
