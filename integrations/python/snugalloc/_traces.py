"""Opens a trace of any kind and feeds it to one of the engines in tools."""

from __future__ import annotations

import argparse
import contextlib
import gzip
import io
import json
import lzma
import os
import struct
import subprocess
import sys
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from snugalloc import _snapshots
from snugalloc.errors import UserError
from snugalloc.run import TRACE_MAGIC

CHUNK = 1 << 20
_OPENERS: dict[str, Any] = {".xz": lzma.open, ".gz": gzip.open}
_PICKLE_START = b"\x80"
# allocator/insight/trace_format.h
_VERSION, _HEADER_BYTES, _RECORD_BYTES, _DEVICES = 1, 4096, 16, 64


@dataclass
class Recording:
    """What a trace says beside its events."""

    device: int = 0
    devices: tuple[int, ...] = ()
    device_size: int = 0
    outside: int = 0
    peak_live: int = 0
    ended: bool = True
    start_is_lost: bool = False


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = "a file from --trace, a plain trace or a PyTorch snapshot; it may end in .xz or .gz"
    parser.add_argument("trace", type=Path, help=kinds)
    parser.add_argument("--device", type=int, help="which of its GPUs; by default the fullest")


def _choose(about: Recording, peaks: dict[int, int], device: int | None) -> bytes:
    """Gives the start of a stream of records."""
    if not peaks:
        raise UserError("the trace allocates nothing")
    about.devices = tuple(peaks)
    about.device = max(peaks, key=peaks.__getitem__) if device is None else device
    if about.device not in peaks:
        raise UserError(f"it has no GPU {device}, only {', '.join(map(str, peaks))}")
    return TRACE_MAGIC + struct.pack("<Q", about.device)


def _recorded(file: IO[bytes], about: Recording, device: int | None) -> Iterator[bytes]:
    header = file.read(_HEADER_BYTES)
    if len(header) < _HEADER_BYTES:
        raise UserError("the file is cut off in its header")
    version, half_bytes, newer, *used, switches, ended, _, _ = struct.unpack_from("<9Q", header, 8)
    if version != _VERSION:
        raise UserError(f"it has format {version}; upgrade snug to read it")
    if newer > 1 or max(used) * _RECORD_BYTES > half_bytes or half_bytes > 1 << 40:
        raise UserError("its header is damaged")
    devices = list(struct.iter_unpack("<3Q", header[80 : 80 + 24 * _DEVICES]))
    yield _choose(about, {n: peak for n, (size, peak, _) in enumerate(devices) if size}, device)
    about.device_size, about.peak_live, about.outside = devices[about.device]
    about.ended = bool(ended)
    # The other half is older, unless the run ended while it was being started anew.
    older = [1 - newer] if used[1 - newer] * _RECORD_BYTES == half_bytes else []
    about.start_is_lost = switches > len(older)
    for half in [*older, newer]:
        file.seek(_HEADER_BYTES + half * half_bytes)
        for left in range(used[half] * _RECORD_BYTES, 0, -CHUNK):
            chunk = file.read(min(left, CHUNK))
            if len(chunk) < min(left, CHUNK):
                raise UserError("the file is cut off")
            yield chunk


def _chunks(file: Any, about: Recording, device: int | None) -> Iterator[bytes]:
    start = file.peek(len(TRACE_MAGIC))
    if start.startswith(TRACE_MAGIC):
        yield from _recorded(file, about, device)
    elif start.startswith(_PICKLE_START):
        snapshot = _snapshots.Snapshot(file)
        yield _choose(about, snapshot.weights(), device)
        yield snapshot.records(about.device)
    else:
        _choose(about, {0: 0}, device)
        text = io.TextIOWrapper(file, encoding="utf-8-sig", errors="replace")
        while chunk := text.read(CHUNK):
            yield chunk.encode()
        text.detach()


def _show_progress(fraction: float | None) -> None:
    if sys.stderr.isatty():
        bar = "" if fraction is None else f"Reading [{'#' * int(30 * fraction):30}] {fraction:.0%}"
        print(f"\r\x1b[K{bar}", end="", file=sys.stderr, flush=True)


def _pour(trace: Path, pipe: IO[bytes], about: Recording, device: int | None) -> None:
    with trace.open("rb") as raw, contextlib.suppress(BrokenPipeError):  # at the first bad line
        opener = _OPENERS.get(trace.suffix.lower())
        size = os.fstat(raw.fileno()).st_size
        for chunk in _chunks(opener(raw) if opener else raw, about, device):
            pipe.write(chunk)
            if size > CHUNK:
                _show_progress(min(raw.tell() / size, 1))


def feed(
    command: list[str], trace: Path, device: int | None, environment: dict[str, str] | None = None
) -> tuple[dict[str, Any], Recording]:
    about, pipe = Recording(), subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment) as engine:
        assert engine.stdin is not None
        try:
            _pour(trace, engine.stdin, about, device)
        except (OSError, EOFError, lzma.LZMAError, zlib.error, UserError) as error:
            engine.kill()
            raise UserError(f"{trace}: {getattr(error, 'strerror', None) or error}") from error
        finally:
            output, complaint = engine.communicate()
            _show_progress(None)
    if not output or engine.returncode not in (0, 1):
        cause = complaint.decode(errors="replace").strip()
        raise UserError(f"{trace}: {cause or 'reading it crashed'}")
    os.write(2, complaint)
    return json.loads(output), about
