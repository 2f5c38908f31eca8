"""`snug replay`: hands a trace to the engine and prints what it found."""

from __future__ import annotations

import argparse
import json
import os
from pathlib import Path
from typing import Any

from snugalloc import _FOLDER, _LIBRARY
from snugalloc.cli import traces


def add_arguments(parser: argparse.ArgumentParser) -> None:
    traces.add_arguments(parser)
    parser.add_argument("--capacity", metavar="SIZE", help="memory to play it in, such as 12GiB")
    parser.add_argument("--fit", action="store_true", help="find the least memory that it needs")
    parser.add_argument("--simulate", action="store_true", help="leave a real GPU alone")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def replay(
    trace: Path,
    mode: str = "play",
    capacity: str | None = None,
    simulate: bool = False,
    library: str = _LIBRARY,
    environment: dict[str, str] | None = None,
    device: int | None = None,
) -> dict[str, Any]:
    """Runs tools/replay/main.c, which lists the modes."""
    command = [
        os.path.join(_FOLDER, "snug-replay"),
        library,
        os.path.join(_FOLDER, "simulator", "libcuda.so.1"),
        "simulated" if simulate else "auto",
        mode,
        *([] if capacity is None else [capacity]),
    ]
    result = traces.feed(command, trace, device, environment)
    if result["completed"] and "peak_held" in result:
        result["footprint_waste"] = result["peak_held"] / result["peak_live"] - 1
    if "smallest_capacity" in result:
        result["fit_waste"] = result["smallest_capacity"] / result["peak_live"] - 1
    return result


def _size(count: int) -> str:
    return f"{count / 2**20:,.1f} MiB"


def _describe(result: dict[str, Any]) -> list[tuple[str, str]]:
    device = "simulated GPU" if result["simulated"] else result["device"]
    rows = [
        ("Device", f"{device}, {_size(result['capacity'])}"),
        ("Trace", f"{result['allocations']:,} allocations, {result['steps']:,} steps"),
        ("Peak live", _size(result["peak_live"])),
    ]
    if not result["completed"]:
        return [*rows, ("Failed", f"line {result['failed_line']}: {result['error']}")]
    rows.append(("Peak held", f"{_size(result['peak_held'])} ({result['footprint_waste']:+.2%})"))
    if "fit_waste" in result:
        rows.append(
            ("Fits in", f"{_size(result['smallest_capacity'])} ({result['fit_waste']:+.2%})")
        )
    if result["simulated"]:
        calls = f"{result['maps']:,} maps, {result['unmaps']:,} unmaps, {result['stalls']:,} stalls"
        rows.append(("Driver time", f"{result['driver_us'] / 1e3:,.1f} ms, modelled ({calls})"))
    else:
        rows.append(("Time", f"{result['elapsed_ns'] / 1e6:,.1f} ms, measured"))
    return rows


def main(arguments: argparse.Namespace) -> int:
    mode = "fit" if arguments.fit else "play"
    result = replay(
        arguments.trace, mode, arguments.capacity, arguments.simulate, device=arguments.device
    )
    if arguments.json:
        print(json.dumps(result))
    else:
        print("\n".join(f"{label:12} {text}" for label, text in _describe(result)))
    return 0 if result["completed"] else 1
