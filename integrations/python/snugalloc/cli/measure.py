"""`snug measure`: runs a job, on into host memory if need be, and says how much it needs."""

from __future__ import annotations

import argparse
import json
import re
import signal
import sys
from dataclasses import dataclass
from typing import Any

from snugalloc.cli import findings, jobs, largest, run
from snugalloc.cli.findings import Rows, Run, size
from snugalloc.errors import UserError


def _range(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d+):(\d+)", text.strip())
    if not found or int(found[1]) > int(found[2]):
        raise argparse.ArgumentTypeError(f"{text!r} is no range of whole numbers, such as 1:256")
    return int(found[1]), int(found[2])


def _count(text: str) -> int:
    if not re.fullmatch(r"[1-9]\d{0,17}", text.strip()):
        raise argparse.ArgumentTypeError(f"{text!r} is no whole number above zero")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--steps", type=_count, metavar="N", help="stop the job after N steps")
    summary = "find the largest value for {} in the command that fits without overflow"
    parser.add_argument("--largest", type=_range, metavar="LOW:HIGH", help=summary)
    parser.add_argument("--json", action="store_true", help="end with one line of JSON")
    run.add_arguments(parser)


@dataclass
class Answer:
    job: jobs.Outcome
    largest: int | None = None

    @property
    def run(self) -> Run | None:
        return findings.fullest(self.job.runs) if self.job.runs else None

    @property
    def obstacle(self) -> str | None:
        """Why no size can be named."""
        job, run = self.job, self.run
        if run and run.leaks:
            return "it leaks, and needs more with every step"
        if run and run.died:
            return "it ran out of memory before its end"
        if job.status and not job.interrupted:
            killed = f"was killed by signal {-job.status}"
            return f"the command {killed if job.status < 0 else f'failed with status {job.status}'}"
        return None if run else "it allocated nothing on a GPU through snug"

    def rows(self) -> Rows:
        run = self.run
        rows = [*findings.ranks_row(self.job.runs), *(run.what_happened() if run else [])]
        if self.job.interrupted:
            rows.append(("Interrupted", "these figures are of what had run so far"))
        if self.obstacle or not run:
            return [*rows, ("Needs", f"unknown: {self.obstacle}")]
        here = f"fits in the {size(run.capacity)} that it has"
        if overflow := max(each.overflow_gib for each in self.job.runs):
            fate = "is too small" if run.peak > run.capacity else "may just be too small"
            here = f"{fate}, with {size(run.capacity)}; use: snug run --overflow {overflow}G"
        return [*rows, *run.what_it_needs(), ("This card", here)]

    def as_json(self) -> dict[str, Any]:
        found = self.run.as_json() if self.run else {"peak_bytes": 0}
        overflow = max((each.overflow_gib for each in self.job.runs), default=0) * findings.GIB
        found |= {"overflow_bytes": overflow, "largest": self.largest, "reason": self.obstacle}
        if self.obstacle:
            found |= {"needs_bytes": None, "smallest_card_gib": None, "overflow_bytes": None}
        return {**found, "ranks": [each.as_json() for each in self.job.runs]}


class _SearchEnded(Exception):
    """A run has failed for another reason than its size."""


def _search(command: list[str], arguments: argparse.Namespace) -> tuple[Answer, Rows]:
    answers: dict[int, Answer] = {}

    def attempt(value: int, overflows: bool) -> float | None:
        print(f"snug measure: trying {value}", file=sys.stderr, flush=True)
        words = [word.replace("{}", str(value)) for word in command]
        answer = answers[value] = Answer(jobs.record(words, arguments.steps, overflows))
        run = answer.run
        if run and run.died and not run.leaks and not answer.job.interrupted:
            return None
        if answer.obstacle or answer.job.interrupted:
            raise _SearchEnded(value)
        return max(each.peak / max(each.capacity, 1) for each in answer.job.runs)

    low, high = arguments.largest
    try:
        best = largest.search(low, high, attempt)
    except _SearchEnded as end:
        return answers[end.args[0]], [("Largest", f"unknown: the run with {end.args[0]} ended it")]
    if best is None:
        return answers[low], [("Largest", f"none: not even {low} fits without overflow")]
    answers[best].largest = best
    return answers[best], [("Largest", f"{best}{', the top of the range' * (best == high)}")]


def main(arguments: argparse.Namespace) -> int:
    command = run.prepare(arguments, "measure")
    if arguments.largest and not any("{}" in word for word in command):
        raise UserError(
            "put {} where the value goes, as in: --largest 1:256 python x.py --batch {}"
        )
    if arguments.largest and arguments.SNUG_TRACE:
        raise UserError("--largest makes several runs, so --trace cannot name the file of one")
    if arguments.largest:
        answer, last_rows = _search(command, arguments)
    else:
        answer, last_rows = Answer(jobs.record(command, arguments.steps, overflows=True)), []
    print(f"\n{findings.show([*answer.rows(), *last_rows])}")
    if arguments.json:
        print(json.dumps(answer.as_json()))
    if answer.job.interrupted:
        return 128 + signal.SIGINT
    return int(bool(answer.obstacle or (arguments.largest and answer.largest is None)))
