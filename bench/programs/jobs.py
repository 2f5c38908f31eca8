"""Made-up jobs of further kinds: memory that is replaced piecemeal, and shapes that drift."""

import collections

from programs.program import KIB, MIB, Program


def _layer(p: Program) -> list[int]:
    """The bytes of a transformer layer's matrices, in half precision."""
    width = p.random.choice([1024, 1280, 2048, 2560, 3584, 4096])
    wide = p.random.choice([4 * width, width * 8 // 3 // 128 * 128])
    return [2 * width * width] * 4 + [2 * width * wide] * p.random.choice([2, 3])


def _model(p: Program, size: float) -> list[int]:
    layer = _layer(p)
    return layer * max(1, int(size / sum(layer)))


def _train_step(p: Program, activations: list[int]) -> None:
    saved = []
    for size in activations:
        temporary = p.alloc(size)
        saved.append(p.alloc(size))
        p.free(temporary)
    for block in reversed(saved):
        p.free(p.alloc(p.sizes[block]), block)
    p.step()


def quantisation(p: Program) -> None:
    """Each weight is replaced by a smaller copy and its scales."""
    shrink = p.random.choice([2, 4])
    for weight in [p.alloc(size) for size in _model(p, 0.8 * p.card)]:
        size = p.sizes[weight]
        widened = p.alloc(2 * size)
        p.alloc(size // shrink), p.alloc(size // 64)
        p.free(widened, weight)
    p.fill_card()


def swapping(p: Program) -> None:
    """A server keeps the models that were used last."""
    models = [_model(p, p.card * p.random.uniform(0.1, 0.35)) for _ in range(8)]
    loaded: dict[int, list[int]] = {}
    for _ in range(30):
        chosen = p.random.randrange(len(models))
        blocks = loaded.pop(chosen, [])
        while not blocks and p.live + sum(models[chosen]) > 0.85 * p.card:
            p.free(*loaded.pop(next(iter(loaded))))
        loaded[chosen] = blocks or [p.alloc(size) for size in models[chosen]]
        _train_step(p, [p.size(p.card / 2000, p.card / 60)] * 6)


def queue(p: Program) -> None:
    """A replay buffer drops its oldest episodes, whose lengths vary."""
    typical, episodes = p.size(p.card / 3000, p.card / 100), collections.deque[int]()
    for turn in range(8000):
        size = p.size(typical / 3, typical * 3)
        while p.live + size > 0.8 * p.card:
            p.free(episodes.popleft())
        episodes.append(p.alloc(size))
        if turn % 400 == 0:
            _train_step(p, [p.card // 100] * 16)


def curriculum(p: Program) -> None:
    """Batches are sorted by length, upwards or downwards."""
    for size in _model(p, 0.2 * p.card):
        p.alloc(size)
    shares = [1, 1, 3, 1, 4, 4] * p.random.choice([12, 24, 48])
    unit = 0.75 * p.card / sum(shares)
    for length in range(20, 101, 2)[:: p.random.choice([1, -1])]:
        _train_step(p, [int(share * unit * length / 100) for share in shares])


def sharded(p: Program) -> None:
    """FSDP gathers the next layer on one stream, and reduces gradients on another."""
    layer = p.size(p.card / 200, p.card / 30)
    layers, activation = p.random.choice([16, 32]), int(p.card / 400 * p.random.uniform(0.5, 1))
    for _ in range(4 * layers):
        p.alloc(layer // 8)
    for _ in range(8):
        size, saved = int(activation * p.random.uniform(0.6, 1)), []
        gathered = p.alloc(layer, 1)
        for _ in range(layers):
            current, gathered = gathered, p.alloc(layer, 1)
            saved.append([p.alloc(share * size) for share in (1, 1, 4)])
            p.free(current)
        for blocks in reversed(saved):
            current, gathered = gathered, p.alloc(layer, 1)
            gradient = p.alloc(layer)
            p.free(*blocks, current, p.alloc(2 * layer, 2), gradient)
        p.free(gathered)
        p.step()


def routing(p: Program) -> None:
    """Each expert of a mixture gets another number of tokens in every step."""
    p.alloc(p.card // 3)
    count, layers = p.random.choice([8, 32]), p.random.choice([8, 16])
    for _ in range(12):
        loads = [p.random.lognormvariate(0, 0.7) for _ in range(count * layers)]
        unit = 0.55 * p.card / 5 / sum(loads)
        _train_step(p, [int(unit * load) * share for load in loads for share in (1, 4)])


def densification(p: Program) -> None:
    """A scene's points multiply, so its parameters and their optimiser state are all made anew."""
    widths = [12, 12, 180, 4, 12, 16] * 3
    points = p.card // 8000
    tensors = [p.alloc(points * width) for width in widths]
    while points * 1600 < p.card:
        for _ in range(3):
            _train_step(p, [int(points * p.random.uniform(20, 60)) + KIB for _ in range(6)])
        points = int(points * p.random.uniform(1, 1.06))
        for index, old in enumerate(tensors):
            tensors[index] = p.alloc(points * widths[index])
            p.free(old)


def embeddings(p: Program) -> None:
    """Inference keeps a result of each batch, and joins them at the end."""
    for size in _model(p, 0.2 * p.card):
        p.alloc(size)
    result, kept = p.size(MIB, 40 * MIB), []
    for _ in range(min(1500, int(0.3 * p.card / result))):
        scale = p.random.uniform(0.3, 1)
        temporaries = [p.alloc(int(p.card * scale / share)) for share in (200, 50, 50, 200)]
        kept.append(p.alloc(int(result * scale)))
        p.free(*temporaries)
    p.alloc(sum(p.sizes[block] for block in kept))
    p.free(*kept)
    p.fill_card()


def optimiser(p: Program) -> None:
    """Gradients take the place of activations in each step, and Adam's state arrives late."""
    weights, unit = _model(p, 0.14 * p.card), p.size(p.card / 3000, p.card / 1200)
    for size in weights:
        p.alloc(size)
    for step in range(6):
        size, saved, gradients = int(unit * p.random.uniform(0.5, 1)), [], []
        for share in (1, 1, 4) * min(len(weights) // 3, 100):
            temporary = p.alloc(4 * size)
            saved.append(p.alloc(share * size))
            p.free(temporary)
        for weight in reversed(weights):
            gradients.append(p.alloc(weight))
            p.free(*saved[-1:])
            del saved[-1:]
        for weight in [] if step else weights * 2:
            p.alloc(weight)
        p.free(*[p.alloc(weight) for weight in weights], *gradients)
        p.step()


def folds(p: Program) -> None:
    """Each fold has a model of another shape, which is made before the last one goes."""
    model: list[int] = []
    for _ in range(6):
        sizes = _model(p, p.card * p.random.uniform(0.05, 0.12)) * 3
        earlier, model = model, [p.alloc(size) for size in sizes]
        p.free(*earlier)
        size = p.size(p.card / 1500, p.card / 300)
        for _ in range(3):
            _train_step(p, [size, size, 4 * size] * (p.card // 24 // size))
        p.alloc(p.size(MIB, 64 * MIB))


def eviction(p: Program) -> None:
    """A cache of samples of many sizes evicts mostly its older ones."""
    least = max(p.size(256 * KIB, 8 * MIB), p.card // 30000)
    most, cached = least * p.random.choice([4, 16, 64]), list[int]()
    for turn in range(12000):
        size = p.size(least, most)
        while p.live + size > 0.9 * p.card:
            p.free(cached.pop(int(len(cached) * p.random.random() ** 3)))
        cached.append(p.alloc(size))
        if turn % 1000 == 0:
            p.step()


def offloading(p: Program) -> None:
    """A pipeline's encoder, denoiser and decoder each come to the GPU for their turn."""
    stages = [
        (_model(p, p.card * share), p.card // part)
        for share, part in ((0.3, 500), (0.6, 100), (0.03, 10))
    ]
    for _ in range(5):
        results = []
        for sizes, activation in stages:
            weights = [p.alloc(size) for size in sizes]
            for _ in range(20):
                p.free(*[p.alloc(activation * quarters // 4) for quarters in (4, 4, 16, 1)])
            results.append(p.alloc(p.size(MIB, 30 * MIB)))
            p.free(*weights)
            p.step()
        p.free(*results)


FAMILIES = (
    quantisation,
    swapping,
    queue,
    curriculum,
    sharded,
    routing,
    densification,
    embeddings,
    optimiser,
    folds,
    eviction,
    offloading,
)
