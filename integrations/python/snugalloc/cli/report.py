"""`snug report`: how much memory a run needed, and what for."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from snugalloc.cli import findings, page, traces
from snugalloc.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    traces.add_arguments(parser, several=True)
    page = "also write one self-contained page; by default beside the trace"
    parser.add_argument("--html", nargs="?", const="", metavar="PAGE", help=page)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def main(arguments: argparse.Namespace) -> int:
    paths: list[Path] = arguments.trace
    runs = [findings.Run.read(path, arguments.device) for path in paths]
    run = findings.fullest(runs)
    rows = [*findings.ranks_row(runs), *run.what_happened(), *run.what_it_needs()]
    if arguments.html is not None:
        target = Path(arguments.html or f"{paths[0]}.html")
        if target.exists() and any(map(target.samefile, paths)):
            raise UserError(f"{target} is the trace itself; choose another name for the page")
        page.save(target, page.render(run, rows))
        rows.append(("Page", str(target)))
    if arguments.json:
        files = [{"file": str(each.path), **each.as_json()} for each in runs]
        print(json.dumps({**run.as_json(), "files": files}))
    else:
        print(findings.show(rows))
    return 0
