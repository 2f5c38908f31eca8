"""What one trace says: its need, its lines and how it ended. `report` and `measure` share this."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from snugalloc import _FOLDER
from snugalloc.binding import Role
from snugalloc.cli import traces

GIB = 1 << 30
# The size in a card's name, and about the least that cards of that name give to CUDA, in GiB.
CARDS = {
    **{4: 3.8, 6: 5.7, 8: 7.6, 11: 10.6, 12: 11.6, 16: 14.6, 20: 19.5, 24: 22.0},
    **{32: 31.3, 40: 39.3, 48: 44.3, 80: 79.1, 94: 93.0, 140: 139.0, 180: 178.0, 268: 267.0},
}
ROLES = {role.value: role.name.lower() for role in Role} | {Role.OPTIMISER: "optimiser state"}
USUAL_CONTEXT, LARGEST_CONTEXT = 3 * GIB // 4, 3 * GIB // 2
FIT_WASTE = 0.01
LINES_SHOWN = 6
# The share of the peak from which a pile is a leak: in a run that came to its end, and in another.
LEAK_SHARE_IF_WHOLE, LEAK_SHARE = 0.1, 0.02

Rows = list[tuple[str, str]]


def size(count: float) -> str:
    for unit, name in ((1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")):
        if abs(count) >= unit:
            return f"{count / unit:,.2f} {name}"
    return f"{count:.0f} B"


def show(rows: Rows) -> str:
    return "\n".join(f"{label:14} {text}".replace("\n", "\n" + " " * 15) for label, text in rows)


@dataclass
class Run:
    """`figures` are those of tools/report."""

    path: Path
    figures: dict[str, Any]
    was_cut_short: bool = False

    @classmethod
    def read(cls, path: Path, device: int | None = None) -> Run:
        return cls(path, traces.feed([os.path.join(_FOLDER, "snug-report")], path, device))

    @property
    def peak(self) -> int:
        return int(max(self.figures["peak_live"], self.figures["recorded_peak"]))

    @property
    def died(self) -> bool:
        return bool(self.figures["died"])

    @property
    def is_lower_bound(self) -> bool:
        return self.died or self.was_cut_short or bool(self.figures["unfinished"])

    @property
    def context(self) -> int:
        return int(min(self.figures["outside"] or USUAL_CONTEXT, LARGEST_CONTEXT))

    @property
    def needs(self) -> int:
        failed = self.figures["failed_live"] + self.figures["failed_size"] if self.died else 0
        return int(max(self.peak, failed) * (1 + FIT_WASTE)) + self.context

    @property
    def card(self) -> int | None:
        fitting = (name for name, usable in CARDS.items() if usable * GIB >= self.needs)
        return None if self.leaks else next(fitting, None)

    @property
    def capacity(self) -> int:
        """What snug could have held of the card that it ran on. It is 0 unless that is recorded."""
        free = self.figures["device_size"] - self.figures["outside"]
        return int(min(free, self.figures["limit"] or free))

    @property
    def overflow_gib(self) -> int:
        """A block lies wholly on one side, so up to the largest one is lost to the split."""
        excess = self.peak * (1 + FIT_WASTE) - self.capacity
        return math.ceil((excess + self.figures["largest_block"]) / GIB) if excess > 0 else 0

    @property
    def leaks(self) -> bool:
        whole = not (self.is_lower_bound or self.figures["stopped"])
        piled = self.figures["piled"] - self.figures["piled_in_caches"]
        if self.died and self.figures["verdict"]:
            return bool(self.figures["verdict"].startswith("steady growth"))
        return bool(piled > self.peak * (LEAK_SHARE_IF_WHOLE if whole else LEAK_SHARE))

    @property
    def verdict(self) -> str | None:
        if self.died and self.figures["verdict"]:
            return str(self.figures["verdict"])
        piles = self.figures["piles"]
        if self.leaks:
            return f"steady growth that looks like a leak. It has piled up {piles}."
        if self.figures["piled_in_caches"] > self.peak * LEAK_SHARE:
            return f"a cache grows, so a longer run needs more. It has piled up {piles}."
        return None

    @cached_property
    def lines(self) -> list[dict[str, Any]]:
        """Those that hold the peak, the largest first, each labelled as its largest site."""
        found: dict[int, dict[str, Any]] = {}
        for site in sorted(self.figures["sites"], key=lambda site: -site["bytes"]):
            line = found.setdefault(
                site["line"],
                {
                    "label": site["label"],
                    "stack": site["stack"].splitlines(),
                    "kind": ROLES[site["role"]],
                    "bytes": 0,
                    "blocks": 0,
                },
            )
            line["bytes"] += site["bytes"]
            line["blocks"] += site["blocks"]
        return sorted(found.values(), key=lambda line: -line["bytes"])

    def _host_ran_out(self) -> bool:
        """The run was killed when a few more samples like the last would have reached nothing."""
        last, before = self.figures["host_available"], self.figures["host_available_before"]
        return bool(
            self.figures["host_samples"]
            and self.figures["unfinished"]
            and last < GIB // 4 + 4 * max(before - last, 0)
        )

    @property
    def ending(self) -> str | None:
        figures = self.figures
        if self.died:
            asked, live = size(figures["failed_size"]), size(figures["failed_live"])
            return f"out of GPU memory, asking for {asked} with {live} live"
        if self._host_ran_out():
            left, own = size(figures["host_available"]), size(figures["host_resident"])
            return (
                f"the host's memory ran out, not the GPU's: {left} was left, the process had {own}"
            )
        if figures["stopped"]:
            return "after the steps that were asked for"
        return "without a normal exit, or not yet" if figures["unfinished"] else None

    def _describe(self) -> str:
        figures = self.figures
        text = f"GPU {figures['device']}, {figures['allocations']:,} allocations"
        if figures["ms"]:
            text += f" in {figures['ms'] / 1e3:,.1f} s"
        if others := [str(each) for each in figures["devices"] if each != figures["device"]]:
            text += f"; --device also takes {', '.join(others)}"
        return text

    def what_happened(self) -> Rows:
        figures = self.figures
        rows = [("Run", self._describe()), ("Peak live", size(self.peak))]
        if lines := self.lines[:LINES_SHOWN]:
            each = (f"{size(line['bytes']):>10}  {line['label']}" for line in lines)
            rows.append(("Held by", "\n".join(each)))
        if self.ending:
            rows.append(("Ended", self.ending))
        if figures["failures"] and not self.died:
            rows.append(("Failures", f"{figures['failures']:,}, after which the run went on"))
        if self.verdict:
            rows.append(("Verdict", self.verdict))
        if figures["start_is_lost"]:
            note = "the file keeps only the last events; the peak is that of the whole run"
            rows.append(("Note", note))
        if before := figures["before_history"]:
            note = f"the history was cut or began late: {size(before)} was live before it"
            rows.append(("Note", f"{note}, and an earlier peak would not show"))
        return rows

    def what_it_needs(self) -> Rows:
        if self.leaks:
            return [("Needs", "more with every step, so no card is named: mend the leak first")]
        bound = "at least " if self.is_lower_bound else ""
        shares = f"with 1% for snug and {size(self.context)} for CUDA"
        card = "none is large enough"
        if self.card:
            card = f"{bound}{self.card} GiB (such cards give CUDA about {CARDS[self.card]} or more)"
        return [("Needs", f"{bound}{size(self.needs)}, {shares}"), ("Smallest card", card)]

    def as_json(self) -> dict[str, Any]:
        return {
            "device": self.figures["device"],
            "peak_bytes": self.peak,
            "needs_bytes": None if self.leaks else self.needs,
            "is_lower_bound": self.is_lower_bound,
            "smallest_card_gib": self.card,
            "ended": self.ending,
            "verdict": self.verdict,
            "lines": self.lines,
        }


def fullest(runs: list[Run]) -> Run:
    """A rank that died or leaks matters more than one that was only larger."""
    return max(runs, key=lambda run: (run.died, run.leaks, run.needs))


def ranks_row(runs: list[Run]) -> Rows:
    each = (f"{size(run.peak):>10}  GPU {run.figures['device']} in {run.path.name}" for run in runs)
    return [("Peaks", "\n".join(each))] if len(runs) > 1 else []
