"""Turns the stacks in PyTorch's snapshots into sites, as a recorded trace has them."""

from __future__ import annotations

import fnmatch
import functools
import re
from typing import Any

from snugalloc.binding import Role
from snugalloc.frameworks.lines import LIBRARIES

MOST_SITES, MOST_FRAMES, LIBRARY_FRAMES, LONGEST_ROW = 65535, 12, 3, 150
_NODE = re.compile(r"autograd::generated::(\w+)::apply")


@functools.cache
def _is_users(file: str) -> bool:
    """The snapshot may be another machine's, so any Python's own library counts."""
    return not any(fnmatch.fnmatchcase(file, each) for each in (*LIBRARIES, "*/lib/python3*/*"))


def _describe(frames: list[Any]) -> bytes:
    users, libraries, node = [], [], None
    for frame in filter(lambda each: isinstance(each, dict), frames):
        file, function = str(frame.get("filename", "")), str(frame.get("name", ""))
        if not (file.endswith(".py") or file.startswith("<")):  # a frame of C++
            node = node or _NODE.search(function)
            continue
        row = f"{file}:{frame.get('line', 0)} in {function}"[-LONGEST_ROW:]
        if _is_users(file):
            users.append(row)
        elif "/torch/" not in file:
            libraries.append(row)
    if len(users) > MOST_FRAMES:
        del users[MOST_FRAMES - 1 : -1]
    rows = [re.sub(r"[\x00-\x1f]", "?", row) for row in users or libraries[:LIBRARY_FRAMES]]
    if not (rows or node):
        return b""
    role, detail = (Role.GRADIENTS.value, node[1][:LONGEST_ROW]) if node else (0, "")
    return "\t".join([str(role), detail, "\n".join(rows)]).encode(errors="replace")


class Sites:
    def __init__(self) -> None:
        self._numbers: dict[bytes, int] = {b"": 0}
        # Entries share their lists of frames. Each is kept here, so that its id stays its own.
        self._seen: dict[int, tuple[list[Any], int]] = {}

    def find(self, frames: list[Any]) -> tuple[int, bytes]:
        """The site's number and, the first time, its text."""
        if not frames or id(frames) in self._seen:
            return self._seen[id(frames)][1] if frames else 0, b""
        text = _describe(frames)
        is_new = text not in self._numbers and len(self._numbers) <= MOST_SITES
        if is_new:
            self._numbers[text] = len(self._numbers)
        self._seen[id(frames)] = frames, self._numbers.get(text, 0)
        return self._numbers.get(text, 0), text if is_new else b""
