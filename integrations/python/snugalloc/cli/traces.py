"""Decompresses or unpickles a trace, and feeds it to one of the engines in tools."""

from __future__ import annotations

import argparse
import contextlib
import gzip
import json
import lzma
import os
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from snugalloc.cli import snapshots
from snugalloc.errors import UserError

CHUNK = 1 << 20
_OPENERS: dict[str, Any] = {".xz": lzma.open, ".gz": gzip.open}


def add_arguments(parser: argparse.ArgumentParser, several: bool = False) -> None:
    kinds = "a file from --trace, a plain trace or a PyTorch snapshot; it may end in .xz or .gz"
    parser.add_argument("trace", type=Path, nargs="+" if several else None, help=kinds)
    parser.add_argument("--device", type=int, help="which of its GPUs; by default the fullest")


def _chunks(file: Any, device: int | None) -> Iterator[bytes]:
    """What `trace_read` in tools/trace/events.h takes. Only it knows the formats of traces."""
    if device is not None:
        if device < 0:
            raise UserError(f"it has no GPU {device}: they are numbered from 0")
        yield b"\x01%d\n" % min(device, sys.maxsize)
    if snapshots.is_pickle(file.peek(4)):
        yield from snapshots.listing(file)
    else:
        yield from iter(lambda: file.read(CHUNK), b"")


def _show_progress(fraction: float | None) -> None:
    if sys.stderr.isatty():
        bar = "" if fraction is None else f"Reading [{'#' * int(30 * fraction):30}] {fraction:.0%}"
        print(f"\r\x1b[K{bar}", end="", file=sys.stderr, flush=True)


def _pour(trace: Path, pipe: IO[bytes], device: int | None) -> None:
    with trace.open("rb") as raw, contextlib.suppress(BrokenPipeError):  # at the first bad line
        opener = _OPENERS.get(trace.suffix.lower())
        size = os.fstat(raw.fileno()).st_size
        for chunk in _chunks(opener(raw) if opener else raw, device):
            pipe.write(chunk)
            if size > CHUNK:
                _show_progress(min(raw.tell() / size, 1))


def feed(
    command: list[str], trace: Path, device: int | None, environment: dict[str, str] | None = None
) -> dict[str, Any]:
    pipe = subprocess.PIPE
    # An engine may print before it has read all, and a full pipe would then stop both sides.
    with (
        tempfile.TemporaryFile() as printed,
        subprocess.Popen(
            command, stdin=pipe, stdout=printed, stderr=pipe, env=environment
        ) as engine,
    ):
        assert engine.stdin is not None
        try:
            _pour(trace, engine.stdin, device)
        except (OSError, EOFError, lzma.LZMAError, zlib.error, UserError) as error:
            engine.kill()
            raise UserError(f"{trace}: {getattr(error, 'strerror', None) or error}") from error
        finally:
            complaint = engine.communicate()[1]
            _show_progress(None)
        printed.seek(0)
        output = printed.read()
    if not output or engine.returncode not in (0, 1):
        cause = complaint.decode(errors="replace").strip()
        raise UserError(f"{trace}: {cause or 'reading it crashed'}")
    os.write(2, complaint)
    figures: dict[str, Any] = json.loads(output.decode(errors="replace"))
    return figures
