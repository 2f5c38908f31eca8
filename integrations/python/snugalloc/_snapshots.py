"""PyTorch's memory snapshots, turned into the records of allocator/insight/trace_format.h."""

from __future__ import annotations

import io
import pickle
import struct
from collections import Counter
from collections.abc import Iterator
from typing import IO, Any, NoReturn

from snugalloc.errors import UserError

LARGEST_BYTES = 2 << 30
ALLOC, FREE, FAILED, HELD, TIME = 1, 2, 5, 6, 7
_GROWTH = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}
_MALFORMED = (KeyError, TypeError, IndexError, ValueError, AttributeError, struct.error)


class _DataOnly(pickle.Unpickler):
    """A pickle can run code only through the names that it looks up."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise UserError(f"it would run {module}.{name}, which no snapshot does; nothing was run")


class Snapshot:
    def __init__(self, file: IO[bytes]) -> None:
        content = io.BytesIO()
        while chunk := file.read(1 << 24):
            if content.write(chunk) and content.tell() > LARGEST_BYTES:
                raise UserError("a snapshot may have at most 2 GiB")
        content.seek(0)
        try:
            loaded = _DataOnly(content).load()
            self._segments = [dict(each) for each in loaded["segments"]]
            self._traces = dict(enumerate(loaded.get("device_traces", [])))
            self._weights: Counter[int] = Counter({n: len(t) for n, t in self._traces.items() if t})
            for segment in self._segments:
                self._weights[int(segment["device"])] += int(segment["total_size"])
        except (pickle.UnpicklingError, EOFError, MemoryError, OverflowError, *_MALFORMED) as error:
            raise UserError(
                f"it is no PyTorch memory snapshot, or is damaged ({error!r})"
            ) from error

    def weights(self) -> dict[int, int]:
        """The devices that it knows; the fullest has the largest number."""
        return dict(self._weights)

    def records(self, device: int) -> bytes:
        streams = {0: 0}
        pack = struct.Struct("<2Q").pack
        try:
            return b"".join(
                pack(
                    kind
                    | device << 4
                    | streams.setdefault(stream, len(streams)) % 1024 << 10
                    | key << 20,
                    value,
                )
                for kind, key, value, stream in self._events(device)
            )
        except _MALFORMED as error:
            raise UserError(f"this snapshot is damaged ({error!r})") from error

    def _older_blocks(self, device: int) -> dict[int, tuple[int, int]]:
        """Those from before the recording: live at its end or freed in it, but never allocated."""
        blocks: dict[int, tuple[int, int]] = {}
        for segment in (each for each in self._segments if each["device"] == device):
            address = segment["address"]
            for block in segment["blocks"]:
                if block["state"] == "active_allocated":
                    blocks[address] = block.get("requested_size", block["size"]), segment["stream"]
                address += block["size"]
        for entry in reversed(self._traces.get(device, [])):
            if entry["action"] == "free_requested":
                blocks[entry["addr"]] = entry["size"], entry["stream"]
            elif entry["action"] == "alloc":
                blocks.pop(entry["addr"], None)
        return blocks

    def _events(self, device: int) -> Iterator[tuple[int, int, int, int]]:
        trace: list[Any] = self._traces.get(device, [])
        held = sum(each["total_size"] for each in self._segments if each["device"] == device)
        held -= sum(_GROWTH.get(entry["action"], 0) * entry.get("size", 0) for entry in trace)
        yield HELD, 0, max(held, 0), 0
        keys: dict[int, int] = {}
        for address, (size, stream) in self._older_blocks(device).items():
            yield ALLOC, keys.setdefault(address, len(keys)), size, stream
        start, written = trace[0].get("time_us", 0) if trace else 0, 0
        for entry in trace:
            action = entry["action"]
            if (now := (entry.get("time_us", 0) - start) // 1000) > written:
                yield TIME, 0, (written := now), 0
            if action in ("alloc", "free_requested"):
                key = keys.setdefault(entry["addr"], len(keys))
                yield ALLOC if action == "alloc" else FREE, key, entry["size"], entry["stream"]
            elif action == "oom":
                yield FAILED, 0, entry["size"], 0
            elif action in _GROWTH:
                held += _GROWTH[action] * entry["size"]
                yield HELD, 0, max(held, 0), 0
