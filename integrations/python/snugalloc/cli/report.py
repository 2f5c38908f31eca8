"""`snug report`: how much memory a run needed, and what for."""

from __future__ import annotations

import argparse
import os
from pathlib import Path
from typing import Any

from snugalloc import _FOLDER
from snugalloc.cli import page, traces
from snugalloc.cli.page import size
from snugalloc.errors import UserError

GIB = 1 << 30
CARDS_GIB = (4, 6, 8, 11, 12, 16, 20, 24, 32, 40, 48, 80, 94, 140, 180, 268)
USUAL_CONTEXT, LARGEST_CONTEXT = 3 * GIB // 4, 3 * GIB // 2
FIT_WASTE = 0.01
# Clean-up and error messages allocate a little after a fatal failure.
ALLOCATIONS_OF_A_DYING_RUN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    traces.add_arguments(parser)
    page = "also write one self-contained page; by default beside the trace"
    parser.add_argument("--html", nargs="?", const="", metavar="PAGE", help=page)


def _host_ran_out(figures: dict[str, Any]) -> bool:
    """The run was killed when a few more samples like the last would have reached nothing."""
    last, before = figures["host_available"], figures["host_available_before"]
    return bool(
        figures["host_samples"]
        and figures["unfinished"]
        and last < GIB // 4 + 4 * max(before - last, 0)
    )


def _describe_run(figures: dict[str, Any]) -> str:
    text = f"GPU {figures['device']}, {figures['allocations']:,} allocations"
    if figures["ms"]:
        text += f" in {figures['ms'] / 1e3:,.1f} s"
    if others := ", ".join(str(each) for each in figures["devices"] if each != figures["device"]):
        text += f"; --device also takes {others}"
    return text


def findings(figures: dict[str, Any]) -> list[tuple[str, str]]:
    peak = needed = max(figures["peak_live"], figures["recorded_peak"])
    went_on = figures["allocations_since_failure"] > ALLOCATIONS_OF_A_DYING_RUN
    died = figures["failures"] and not went_on
    rows = [("Run", _describe_run(figures)), ("Peak live", size(peak))]
    if died:
        asked, live = figures["failed_size"], figures["failed_live"]
        needed = max(peak, live + asked)
        rows.append(
            ("Ended", f"out of GPU memory, asking for {size(asked)} with {size(live)} live")
        )
    elif _host_ran_out(figures):
        left, own = size(figures["host_available"]), size(figures["host_resident"])
        cause = f"the host's memory ran out, not the GPU's: {left} was left, the process had {own}"
        rows.append(("Ended", cause))
    elif figures["unfinished"]:
        rows.append(("Ended", "without a normal exit, or not yet"))
    if figures["failures"] and went_on:
        rows.append(("Failures", f"{figures['failures']:,}, after which the run went on"))

    context = min(figures["outside"] or USUAL_CONTEXT, LARGEST_CONTEXT)
    total = int(needed * (1 + FIT_WASTE)) + context
    bound = "at least " if died or figures["unfinished"] else ""
    card = next(
        (f"{bound}{each} GiB" for each in CARDS_GIB if each * GIB >= total), "none is large enough"
    )
    rows.append(("Needs", f"{bound}{size(total)}, with 1% for snug and {size(context)} for CUDA"))
    rows.append(("Smallest card", card))
    if figures["start_is_lost"]:
        rows.append(
            ("Note", "the file keeps only the last events; the peak is that of the whole run")
        )
    return rows


def main(arguments: argparse.Namespace) -> int:
    trace: Path = arguments.trace
    figures = traces.feed([os.path.join(_FOLDER, "snug-report")], trace, arguments.device)
    rows = findings(figures)
    if arguments.html is not None:
        target = Path(arguments.html or f"{trace}.html")
        if target.exists() and target.samefile(trace):
            raise UserError(f"{target} is the trace itself; choose another name for the page")
        page.save(target, page.render(trace.name, rows, figures))
        rows.append(("Page", str(target)))
    print("\n".join(f"{label:14} {text}" for label, text in rows))
    return 0
