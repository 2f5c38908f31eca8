"""Writes down what a made-up program allocates."""

import math
import random
from collections.abc import Callable

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


class Program:
    """The seed picks the card, of 10 to 76 GiB, and all that is drawn afterwards."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.card = self.random.choice([10, 22, 38, 76]) * GIB
        self.lines: list[str] = []
        self.sizes: dict[int, int] = {}
        self.live = 0

    def size(self, low: float, high: float) -> int:
        """Each power of two between the bounds is as likely as any other."""
        return int(math.exp(self.random.uniform(math.log(low), math.log(high)))) // 512 * 512

    def alloc(self, size: int, stream: int = 0) -> int:
        block = len(self.lines)
        self.sizes[block] = size
        self.live += size
        self.lines.append(f"a {block} {size} {stream}")
        return block

    def free(self, *blocks: int) -> None:
        for block in blocks:
            self.live -= self.sizes.pop(block)
            self.lines.append(f"f {block}")

    def step(self) -> None:
        self.lines.append("s")

    def fill_card(self) -> list[int]:
        """A step ends, and the next takes all that is left in large blocks."""
        parts = self.random.choice([4, 32, 128])
        size = (self.card - self.live) // parts
        self.step()
        return [self.alloc(size) for _ in range(parts)]

    def trace(self) -> str:
        return "".join(line + "\n" for line in self.lines)


Family = Callable[[Program], None]


def trace_of(family: Family, seed: int) -> str:
    program = Program(seed)
    family(program)
    return program.trace()
