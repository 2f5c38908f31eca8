"""The drawings of the report's page, as SVG. All text from a trace is escaped here."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape
from typing import Any

from snugalloc.cli.findings import ROLES, size

Points = Sequence[tuple[float, float]]
WIDTH, HEIGHT, LEFT, BOTTOM, MARGIN, MOST_TICKS = 860, 280, 72, 28, 16, 6
FLAME_ROW, LETTER_WIDTH = 20, 6.8


def _round_step(extent: float) -> float:
    """The least of 1, 2 and 5 times a power of ten that cuts `extent` into MOST_TICKS or fewer."""
    power = 10.0 ** math.floor(math.log10(extent / MOST_TICKS))
    return next(power * each for each in (1, 2, 5, 10) if extent / (power * each) <= MOST_TICKS)


class Chart:
    """Bytes against time or a count, with round numbers on both axes."""

    def __init__(self, title: str, unit: str, right: float, top: float) -> None:
        self.title, self.right, self.parts = title, right or 1, list[str]()
        power = min(max(int(top).bit_length() - 1, 0) // 10, 4)
        scale, name = 1024**power, ("B", "KiB", "MiB", "GiB", "TiB")[power]
        rise = _round_step(max(top, 1) / scale)
        ticks = math.ceil(max(top, 1) / scale / rise)
        self.top = ticks * rise * scale
        for tick in range(ticks + 1):
            _, y = self.place(0, tick * rise * scale)
            self.parts.append(f'<line x1="{LEFT}" x2="{WIDTH - MARGIN}" y1="{y}" y2="{y}"/>')
            self._label(LEFT - 6, y + 4, "end", f"{tick * rise:,.10g} {name}")
        run = _round_step(self.right) if unit == "s" else max(_round_step(self.right), 1)
        for tick in range(int(self.right / run) + 1):
            x, _ = self.place(tick * run, 0)
            text = f"{tick * run:,.10g}{'' if tick else f' {unit}'}"
            self._label(x, HEIGHT - 8, "end" if x > WIDTH - 3 * MARGIN else "middle", text)

    def _label(self, x: float, y: float, anchor: str, text: str) -> None:
        self.parts.append(f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>')

    def place(self, x: float, y: float) -> tuple[float, float]:
        across = LEFT + x / self.right * (WIDTH - LEFT - MARGIN)
        return round(across, 1), round(MARGIN + (1 - y / self.top) * (HEIGHT - BOTTOM - MARGIN), 1)

    def _path(self, points: Points) -> str:
        return " ".join("{},{}".format(*self.place(*point)) for point in points)

    def line(self, style: str, points: Points) -> None:
        self.parts.append(f'<polyline class="{style}" points="{self._path(points)}"/>')

    def area(self, style: str, label: str, lower: Points, upper: Points) -> None:
        outline = self._path([*upper, *reversed(lower)])
        title = f"<title>{escape(label)}</title>"
        self.parts.append(f'<polygon class="{style}" points="{outline}">{title}</polygon>')

    def level(self, label: str, height: float) -> None:
        _, y = self.place(0, height)
        self.parts.append(f'<path class="mark" d="M{LEFT} {y}H{WIDTH - MARGIN}"/>')
        self._label(LEFT + 6, y - 4, "start", label)

    def moment(self, label: str, at: float) -> None:
        x, y = self.place(at, 0)
        self.parts.append(f'<path class="mark failure" d="M{x} {y}V{MARGIN}"/>')
        late = x > WIDTH / 2
        self._label(x + (-6 if late else 6), MARGIN - 4, "end" if late else "start", label)

    def __str__(self) -> str:
        return _svg(self.title, HEIGHT, self.parts)


def _svg(title: str, height: int, parts: list[str]) -> str:
    frame = f'viewBox="0 0 {WIDTH} {height}" role="img" aria-label="{title}"'
    return f"<svg {frame}>{''.join(parts)}</svg>"


@dataclass
class _Frame:
    bytes: int = 0
    style: str = "rest"
    called: dict[str, _Frame] = field(default_factory=dict)


def _draw(frame: _Frame, x: float, depth: int, scale: float, parts: list[str]) -> int:
    """Draws what `frame` called, and gives the depth that this reached."""
    deepest = depth
    for name, each in sorted(frame.called.items(), key=lambda item: -item[1].bytes):
        width, y = each.bytes * scale, depth * FLAME_ROW
        if width < 1:
            break
        letters, full = int((width - 8) / LETTER_WIDTH), f"{name}: {size(each.bytes)}"
        text = full if len(full) <= letters else name
        if len(text) > letters:
            text = f"{name.rpartition('/')[2][: letters - 1]}…" if letters > 4 else ""
        parts.append(
            f'<g><title>{escape(full)}</title><rect class="{each.style}" x="{x:.1f}" y="{y}" '
            f'width="{width - 0.5:.1f}" height="{FLAME_ROW - 1}"/>'
            f'<text x="{x + 4:.1f}" y="{y + 14}">{escape(text)}</text></g>'
        )
        deepest = max(deepest, _draw(each, x, depth + 1, scale, parts))
        x += width
    return deepest


def flame_graph(sites: list[dict[str, Any]], style_of_line: dict[int, str]) -> str:
    """Callers are above, and below each line are the kinds of memory and the modules."""
    root = _Frame()
    for site in sites:
        callers = site["stack"].splitlines()[::-1]
        below = [*([ROLES[site["role"]]] if site["role"] else []), *filter(None, [site["detail"]])]
        frame, style = root, style_of_line.get(site["line"], "rest")
        root.bytes += site["bytes"]
        for name in [*callers, *below] or ["no line of Python"]:
            frame = frame.called.setdefault(name, _Frame(style=style))
            frame.bytes += site["bytes"]
            frame.style = style if frame.style == style else "rest"
    parts: list[str] = []
    depth = _draw(root, 0, 0, WIDTH / root.bytes, parts)
    return _svg("Flame graph of the peak", depth * FLAME_ROW, parts)
