"""Runs a command for `snug measure`, shows its progress, and reads what its processes recorded."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from snugalloc import binding
from snugalloc.cli import run
from snugalloc.cli.findings import Run, size
from snugalloc.errors import UserError
from snugalloc.launch.environment import STOP_AFTER

PROGRESS_SECONDS, SECONDS_TO_END = 2, 5


@dataclass
class Outcome:
    runs: list[Run]
    status: int
    interrupted: bool


def _versions(trace: Path) -> dict[Path, int]:
    """The trace and those of further processes, with the times of their last change."""
    further = trace.parent.glob(f"{glob.escape(trace.name)}.*")
    paths = [trace, *sorted(each for each in further if re.search(r"\.\d+$", each.name))]
    return {path: path.stat().st_mtime_ns for path in paths if path.exists()}


def _written_since(earlier: dict[Path, int], trace: Path) -> list[Path]:
    return [path for path, changed in _versions(trace).items() if earlier.get(path) != changed]


def _follow(job: subprocess.Popen[bytes], trace: Path, earlier: dict[Path, int]) -> None:
    """The job shares the terminal, so progress is whole lines, at ever longer intervals."""
    started, interval = time.monotonic(), float(PROGRESS_SECONDS)
    while True:
        with contextlib.suppress(subprocess.TimeoutExpired):
            job.wait(interval)
            return
        interval = min(1.5 * interval, 30)
        seen = [binding.trace_progress(path) for path in _written_since(earlier, trace)]
        peak, steps = max(seen, default=(0, 0))
        state = f"{steps:,} steps, peak {size(peak)}" if peak else "nothing on the GPU yet"
        print(f"snug measure: {time.monotonic() - started:.0f} s, {state}", file=sys.stderr)


def _end(job: subprocess.Popen[bytes]) -> None:
    """A terminal's Ctrl-C has reached the job too, and another sender's has not."""
    for patience, next_signal in ((1, signal.SIGINT), (SECONDS_TO_END, signal.SIGTERM)):
        with contextlib.suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
            job.wait(patience)
        job.send_signal(next_signal)
    with contextlib.suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
        job.wait(SECONDS_TO_END)
    job.kill()
    job.wait()


def _run(command: list[str], variables: dict[str, str], trace: Path) -> Outcome:
    earlier, interrupted = _versions(trace), False
    try:
        job = subprocess.Popen(command, env={**os.environ, **variables, "SNUG_TRACE": str(trace)})
    except OSError as error:
        raise UserError(run.why_not(command, error, "measure")) from error
    try:
        _follow(job, trace, earlier)
    except KeyboardInterrupt:
        interrupted = True
        _end(job)
    runs = [Run.read(path) for path in _written_since(earlier, trace)]
    for each in runs:
        each.was_cut_short = interrupted
    return Outcome([each for each in runs if each.peak or each.died], job.returncode, interrupted)


def record(command: list[str], steps: int | None, overflows: bool) -> Outcome:
    chosen = os.environ.get("SNUG_OVERFLOW", "").strip() or "auto"
    variables = {"SNUG_OVERFLOW": chosen if overflows else "0"}
    if steps:
        variables[STOP_AFTER] = str(steps)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="snug-measure-") as folder:
        trace = os.environ.get("SNUG_TRACE", "").strip() or os.path.join(folder, "run")
        return _run(command, variables, Path(trace))
