"""Unpickles PyTorch's memory snapshots, and lists them for tools/trace/read_snapshot.c."""

from __future__ import annotations

import contextlib
import io
import itertools
import pickle
import re
import resource
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import IO, Any, NoReturn

from snugalloc.cli.snapshot_sites import Sites
from snugalloc.errors import UserError

LARGEST_BYTES = 2 << 30
ROWS_IN_A_CHUNK = 1 << 14
_ZIP_START = b"PK\x03\x04"
_NO_SNAPSHOT = "it is no PyTorch memory snapshot"
_REMEDY = "write one with torch.cuda.memory._dump_snapshot"


class _DataOnly(pickle.Unpickler):
    """A pickle can run code only through the names that it looks up."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise UserError(f"it would run {module}.{name}, which no snapshot does; nothing was run")


def is_pickle(start: bytes) -> bool:
    """The archives of torch.save count, so that they are refused with their cause."""
    return start.startswith((pickle.PROTO, _ZIP_START))


def _bytes_in(file: str, field: str) -> int:
    found = re.search(rf"^{field}:\s*(\d+) kB", Path(file).read_text(), re.MULTILINE)
    return int(found[1]) << 10 if found else 1 << 60


@contextlib.contextmanager
def _within_available_memory() -> Iterator[None]:
    """A few bytes of a pickle can ask for any amount. This makes that an error, and not a kill."""
    before = soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    room = _bytes_in("/proc/self/status", "VmSize") + _bytes_in("/proc/meminfo", "MemAvailable")
    if soft == resource.RLIM_INFINITY or room < soft:
        resource.setrlimit(resource.RLIMIT_AS, (room, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def _unpickle(file: IO[bytes]) -> object:
    content = io.BytesIO()
    while chunk := file.read(1 << 24):
        if not content.tell() and chunk.startswith(_ZIP_START):
            raise UserError(f"{_NO_SNAPSHOT} but an archive, as from torch.save: {_REMEDY}")
        content.write(chunk)
        if content.tell() > LARGEST_BYTES:
            raise UserError("a snapshot may have at most 2 GiB: record fewer max_entries")
    content.seek(0)
    try:
        return _DataOnly(content).load()
    except (UserError, MemoryError):
        raise
    except Exception as error:  # pickle documents no bound on what damaged input raises
        cut_off = isinstance(error, EOFError) or "truncated" in str(error)
        cause = "is cut off" if cut_off else f"is damaged ({error})"
        raise UserError(f"{_NO_SNAPSHOT}, or not a whole one: the pickle {cause}") from error


def _field(owner: object, place: str, name: str, kind: type, default: object = None) -> Any:
    if not isinstance(owner, dict):
        raise UserError(f"this snapshot is damaged: {place} is no dictionary")
    value = owner.get(name, default)
    if value is None:
        raise UserError(f"this snapshot is damaged: {place} has no {name!r}")
    if not isinstance(value, kind) or (isinstance(value, int) and not 0 <= value < 1 << 64):
        expected = "a whole number from 0 to 2^64" if kind is int else f"a {kind.__name__}"
        raise UserError(f"this snapshot is damaged: the {name!r} of {place} is not {expected}")
    return value


def _row(word: str, *numbers: int) -> bytes:
    known = word.isascii() and word.isidentifier() and len(word) < 64
    return f"{word if known else 'other'} {' '.join(map(str, numbers))}\n".encode()


def _site_of(sites: Sites, owner: object, place: str) -> Generator[bytes, None, int]:
    """Yields the site's definition if it is new."""
    number, text = sites.find(_field(owner, place, "frames", list, []))
    if text:
        yield _row("site", 0, 0, len(text), 0, 0, number) + text
    return number


def _history_rows(sites: Sites, device: int, entries: object) -> Iterator[bytes]:
    if not isinstance(entries, list):
        raise UserError(f"this snapshot is damaged: the history of GPU {device} is no list")
    for number, entry in enumerate(entries, 1):
        place = f"entry {number} of GPU {device}'s history"
        action = _field(entry, place, "action", str)
        default = None if action in ("alloc", "free_requested") else 0
        numbers = [_field(entry, place, name, int, default) for name in ("addr", "size", "stream")]
        site = (yield from _site_of(sites, entry, place)) if action == "alloc" else 0
        yield _row(action, device, *numbers, _field(entry, place, "time_us", int, 0), site)


def _segment_rows(sites: Sites, place: str, segment: object) -> Iterator[bytes]:
    device, address, total, stream = (
        _field(segment, place, name, int) for name in ("device", "address", "total_size", "stream")
    )
    yield _row("segment", device, address, total, stream, 0, 0)
    for block in _field(segment, place, "blocks", list):
        inner = f"a block of {place}"
        size = _field(block, inner, "size", int)
        requested = _field(block, inner, "requested_size", int, size)
        site = yield from _site_of(sites, block, inner)
        yield _row(_field(block, inner, "state", str), device, address, requested, stream, 0, site)
        address += size


def _rows(snapshot: object) -> Iterator[bytes]:
    if not isinstance(snapshot, dict) or "segments" not in snapshot:
        what = type(snapshot).__name__
        raise UserError(f"{_NO_SNAPSHOT} but a pickled {what} without 'segments': {_REMEDY}")
    sites = Sites()
    for device, entries in enumerate(_field(snapshot, "it", "device_traces", list, [])):
        yield from _history_rows(sites, device, entries)
    for number, segment in enumerate(_field(snapshot, "it", "segments", list), 1):
        yield from _segment_rows(sites, f"segment {number}", segment)


def listing(file: IO[bytes]) -> Iterator[bytes]:
    try:
        with _within_available_memory():
            rows = _rows(_unpickle(file))
        yield pickle.PROTO
        while chunk := b"".join(itertools.islice(rows, ROWS_IN_A_CHUNK)):
            yield chunk
    except MemoryError:
        raise UserError("unpickling it needs more memory than the host has") from None
