"""Two kinds of trouble: survivors scattered among freed blocks, and sizes that never repeat."""

from programs.program import KIB, MIB, Program


def pairs(p: Program) -> None:
    """Samples are loaded with their labels, and dropped once they are encoded."""
    label = p.size(300 * KIB, 6 * MIB)
    sample, samples = label * p.random.randint(4, 16), []
    while p.live < 0.7 * p.card:
        samples.append(p.alloc(sample))
        p.alloc(label)
    p.free(*samples)
    p.fill_card()


def adapters(p: Program) -> None:
    """A model goes to the GPU with its LoRA adapters; the base weights are then offloaded."""
    width, rank, base = p.random.choice([2048, 4096, 5120]), p.random.choice([16, 32, 64, 128]), []
    wide = width * 7 // 2
    while p.live < 0.6 * p.card:
        for rows, columns in (
            [(width, width)] * 2 + [(width, width // 4)] * 2 + [(width, wide)] * 2 + [(wide, width)]
        ):
            base.append(p.alloc(2 * rows * columns))
            p.alloc(4 * rows * rank)
            p.alloc(4 * columns * rank)
    p.free(*base)
    p.fill_card()


def experts(p: Program) -> None:
    """Half of a mixture's experts are pruned."""
    size, groups = p.size(3 * MIB, 40 * MIB), []
    while p.live < 0.6 * p.card:
        groups.append([p.alloc(size) for _ in range(3)])
    for group in p.random.sample(groups, len(groups) // 2):
        p.free(*group)
    p.fill_card()


def requests(p: Program) -> None:
    """A server keeps a KV cache for each request. The load drains, and one long prompt comes."""
    p.alloc(p.card // 5)
    served: list[list[int]] = []
    for _ in range(1500):
        size = int(p.random.lognormvariate(6, 1) + 16) * 8192
        while served and p.live + 16 * size > p.card:
            p.free(*served.pop(p.random.randrange(len(served))))
        served.append([p.alloc(size) for _ in range(16)])
    for request in p.random.sample(served, len(served) * 9 // 10):
        p.free(*request)
    p.fill_card()


def generation(p: Program) -> None:
    """Text generation: each layer's keys and values grow by concatenation at every token."""
    p.alloc(p.card // 4)
    prompt, tokens = p.random.randint(256, 2048), p.random.randint(300, 800)
    per_token = int(p.card * p.random.uniform(0.2, 0.6) / 64 / (prompt + tokens)) // 2048 * 2048
    cache = [p.alloc(per_token * prompt) for _ in range(64)]
    for length in range(prompt + 1, prompt + tokens):
        for layer, old in enumerate(cache):
            cache[layer] = p.alloc(per_token * length)
            p.free(old)
        p.step()


def workers(p: Program) -> None:
    """Workers on streams of their own, with sizes and lifetimes at random."""
    count = p.random.choice([2, 4])
    share, used = p.card // count, [0] * count
    owned: list[list[int]] = [[] for _ in range(count)]
    for turn in range(20000):
        if turn % 5000 == 0:
            largest = [p.size(share / 160, share / 8) for _ in range(count)]
        worker = turn % count
        size = p.size(MIB, largest[worker])
        while used[worker] + size > share:
            block = owned[worker].pop(p.random.randrange(len(owned[worker])))
            used[worker] -= p.sizes[block]
            p.free(block)
        owned[worker].append(p.alloc(size, worker))
        used[worker] += size


FAMILIES = (pairs, adapters, experts, requests, generation, workers)
