"""Programs that are composed of phases. Each phase draws from a seed of its own, so that it keeps
its sizes when a search takes other phases away."""

import random
from collections.abc import Callable
from dataclasses import dataclass

from programs.program import KIB, MIB, Program

MOST_BLOCKS = 3000  # that one phase keeps alive


@dataclass(frozen=True)
class Phase:
    kind: str
    seed: int
    stream: int = 0
    length: float = 1  # the share of its usual steps or blocks


def _room(p: Program, low: float, high: float) -> int:
    return int((p.card - p.live) * p.random.uniform(low, high))


def _layer_sizes(p: Program, largest: int) -> list[int]:
    """A few sizes that go together. Half of all models have round ones."""
    top = p.size(max(largest / 64, MIB), max(largest, 2 * MIB))
    sizes = [top] + [p.size(top / 64, top) for _ in range(p.random.randint(0, 3))]
    if p.random.random() < 0.5:
        sizes = [p.random.choice([2, 3]) << size.bit_length() - 2 for size in sizes]
    p.random.shuffle(sizes)
    return sizes


def load(p: Program, phase: Phase) -> None:
    """Weights or samples arrive and stay, some by way of a larger temporary."""
    room = _room(p, 0.2, 0.7)
    sizes, converts = _layer_sizes(p, room // 32), p.random.random() < 0.3
    for _ in range(int(min(room // sum(sizes), MOST_BLOCKS // len(sizes)) * phase.length)):
        for size in sizes:
            staging = [p.alloc(2 * size, phase.stream)] if converts else []
            p.alloc(size, phase.stream)
            p.free(*staging)


def train(p: Program, phase: Phase) -> None:
    """Activations pile up and are freed in reverse. Half of all jobs change their shapes."""
    room = _room(p, 0.4, 0.85)
    sizes = _layer_sizes(p, room // 16)
    layers = min(room // sum(sizes) - 2, 400 // len(sizes))
    varies = p.random.random() < 0.5
    for _ in range(max(1, int(8 * phase.length))):
        scale = p.random.uniform(0.4, 1) if varies else 1
        saved = []
        for size in sizes * layers:
            temporary = p.alloc(int(sizes[0] * scale), phase.stream)
            saved.append(p.alloc(int(size * scale), phase.stream))
            p.free(temporary)
        gradient = p.alloc(KIB, phase.stream)
        for block in reversed(saved):
            later, gradient = gradient, p.alloc(p.sizes[block], phase.stream)
            p.free(later, block)
        p.free(gradient)
        p.step()


def evaluate(p: Program, phase: Phase) -> None:
    """Batches of changing size pass through a model, and a little of each is kept."""
    room = _room(p, 0.3, 0.8)
    sizes = _layer_sizes(p, room // 3)
    kept = p.size(KIB, max(min(room // 400, sizes[0] // 4), 2 * KIB))
    for _ in range(max(1, int(60 * phase.length))):
        scale = p.random.uniform(0.3, 1)
        previous = p.alloc(kept, phase.stream)
        for size in sizes * 4:
            earlier, previous = previous, p.alloc(int(size * scale), phase.stream)
            p.free(earlier)
        p.alloc(int(kept * scale), phase.stream)
        p.free(previous)
        p.step()


def generate(p: Program, phase: Phase) -> None:
    """Each layer's cache grows by concatenation. Half of all jobs keep the caches afterwards."""
    layers, prompt = p.random.choice([24, 64]), p.random.randint(16, 512)
    tokens = p.random.randint(50, 200)
    per_token = max(_room(p, 0.1, 0.8) // (layers + 1) // (prompt + tokens) // 512 * 512, 512)
    keeps = p.random.random() < 0.5
    cache = [p.alloc(per_token * prompt, phase.stream) for _ in range(layers)]
    for length in range(prompt + 1, prompt + int(tokens * phase.length)):
        for layer, old in enumerate(cache):
            cache[layer] = p.alloc(per_token * length, phase.stream)
            p.free(old)
        if length % 16 == 0:
            p.step()
    p.free(*[] if keeps else cache)


def drop(p: Program, phase: Phase) -> None:
    """Some of the live blocks go: the larger ones, every few in turn, or any."""
    blocks, way = list(p.sizes), p.random.choice(["larger", "stride", "any"])
    share = p.random.choice([0.5, 0.75, 0.9])
    if way == "larger":
        blocks.sort(key=p.sizes.__getitem__, reverse=True)
    elif way == "stride":
        stride = round(1 / (1 - share))
        blocks = [block for n, block in enumerate(blocks) if n % stride] + blocks[::stride]
    else:
        p.random.shuffle(blocks)
    p.free(*blocks[: int(len(blocks) * share)])
    p.step()


def fill(p: Program, phase: Phase) -> None:
    """The card is full for a moment."""
    p.free(*p.fill_card())


KINDS: dict[str, Callable[[Program, Phase], None]] = {
    each.__name__: each for each in (load, train, evaluate, generate, drop, fill)
}


def compose(seed: int) -> list[Phase]:
    draw = random.Random(seed)
    streams = draw.choice([1, 1, 1, 2, 4])
    kinds = draw.choices(list(KINDS), weights=(4, 3, 2, 2, 3, 1), k=draw.randint(2, 6))
    kinds += draw.choice([[], ["fill"], ["drop", "fill"]])
    return [Phase(kind, draw.getrandbits(32), draw.randrange(streams)) for kind in ["load", *kinds]]


def trace(seed: int, phases: list[Phase]) -> str:
    program = Program(seed)
    for phase in phases:
        program.random.seed(phase.seed)
        KINDS[phase.kind](program, phase)
    return program.trace()
