"""The time of a warm training step in overflow, beside the link's floor and the alternatives.

    snug run --overflow 16G python bench/overflow_time.py [--cards ...] [--jobs ...] [--peers ...]

On a real card this measures, and fails unless the gradients are those of the job without a cap.
Under `bench/simulate 80GiB` it models each card instead. TRL is in tests/requirements/overflow.txt.
"""

from __future__ import annotations

import argparse
import contextlib
import gc
import hashlib
import os
import statistics
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from snugalloc import binding

os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # for deterministic products
sys.path.append(str(Path(__file__).resolve().parent.parent / "tests/programs"))
torch: Any = import_module("torch")
models: Any = import_module("models")
SIMULATED = import_module("gauges").SIMULATED
modelled: Any = import_module("modelled_time") if SIMULATED else None
TIMES_THE_CAP = (1.25, 1.5, 2)
WARM_UP = 4
# The simulated cuDNN takes no bfloat16, and PyTorch would fall back to a huge workspace.
HALF = torch.float16 if SIMULATED else torch.bfloat16


def sentences(share: float) -> Any:
    return torch.randint(8000, (32, int(512 * share)), device="cuda")


def volume(share: float) -> Any:
    return torch.randn(1, 1, int(96 * share), 128, 128, device="cuda")


class Job(NamedTuple):
    model: Callable[[], Any]
    batch: Callable[[float], Any]
    shares: tuple[float, ...] = (1, 1)  # the sizes of the timed batches


JOBS = {
    "transformer": Job(models.transformer, sentences),
    "wide": Job(lambda: models.transformer(4, width=2048), sentences),
    "unet3d": Job(models.UNet3D, volume),
    "changing": Job(models.transformer, sentences, (0.9, 0.55, 1, 0.7, 0.95, 0.8)),
}


class Step(NamedTuple):
    forward_ms: float
    rest_ms: float
    peak: int
    touched_on_host: int


def mean_ms(steps: list[Step]) -> float:
    return statistics.mean(step.forward_ms + step.rest_ms for step in steps)


def now() -> Any:
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


def set_cap(size: int) -> None:
    gc.collect()
    torch.cuda.empty_cache()
    binding.check(binding.snug.snug_set_limit(0, size))


def checkpoint_blocks(model: Any) -> None:
    checkpoint = import_module("torch.utils.checkpoint").checkpoint
    for name, block in model.named_modules():
        if isinstance(block, torch.nn.TransformerEncoderLayer) or name.endswith(
            ("encode", "decode")
        ):
            block.forward = lambda *a, inner=block.forward, **k: checkpoint(
                inner, *a, use_reentrant=False, **k
            )


def train(
    job: Job,
    cap: int = binding.NO_LIMIT,
    around_forward: Any = None,
    prepare: Callable[[Any], None] = lambda _: None,
    on_gradients: Callable[[Any], None] = lambda _: None,
) -> list[Step]:
    set_cap(cap)
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = job.model()
    prepare(model)
    optimizer = torch.optim.AdamW(model.parameters())
    steps = []
    for share in (1,) * WARM_UP + job.shares:
        batch = job.batch(share)
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
        touched = modelled.traffic().touched_on_host if modelled else 0
        start = now()
        with around_forward or contextlib.nullcontext(), torch.autocast("cuda", HALF):
            loss = model(batch).float().square().mean()
        middle = now()
        loss.backward()
        on_gradients(model)
        optimizer.step()
        optimizer.zero_grad()
        end = now()
        torch.cuda.synchronize()
        touched = modelled.traffic().touched_on_host - touched if modelled else 0
        peak = torch.cuda.max_memory_allocated()
        steps.append(Step(start.elapsed_time(middle), middle.elapsed_time(end), peak, touched))
    return steps[WARM_UP:]


def gradients(job: Job, cap: int) -> str:
    digest = hashlib.sha256()

    def add(model: Any) -> None:
        for parameter in model.parameters():
            digest.update(parameter.grad.cpu().flatten().numpy().tobytes())

    torch.use_deterministic_algorithms(True)
    train(job._replace(shares=job.shares[:2]), cap, on_gradients=add)
    torch.use_deterministic_algorithms(False)
    return digest.hexdigest()


def link_bytes_a_ms() -> float:
    host = torch.empty(256 << 20, dtype=torch.uint8, pin_memory=True)
    device = host.cuda()
    start = now()
    host.copy_(device, non_blocking=True)
    device.copy_(host, non_blocking=True)
    end = now()
    end.synchronize()
    return float(2 * host.numel() / start.elapsed_time(end))


PEERS: dict[str, Callable[[Job], list[Step]]] = {
    "save_on_cpu": lambda job: train(job, around_forward=torch.autograd.graph.save_on_cpu(True)),
    "TRL": lambda job: train(
        job, around_forward=import_module("trl.models.activation_offloading").OffloadActivations()
    ),
    "checkpointing": lambda job: train(job, prepare=checkpoint_blocks),
}


def measure(name: str, peers: list[str]) -> bool:
    """Gives whether activations moved, and the gradients were right all the same."""
    job = JOBS[name]
    roomy, link = train(job), link_bytes_a_ms()
    need, right = max(step.peak for step in roomy), True
    print(f"{name}: {mean_ms(roomy):.1f} ms with room for its {need / 2**30:.2f} GiB")
    # Each runs without a cap, and so at its best. Its peak shows which caps it would meet.
    for peer in peers:
        steps = PEERS[peer](job)
        reach = need / max(step.peak for step in steps)
        print(f"  {peer}: {mean_ms(steps):.0f} ms, up to {reach:.2f}x the cap")
    expected = None if SIMULATED else gradients(job, binding.NO_LIMIT)
    for times in TIMES_THE_CAP:
        cap = int(need / times)
        excess = [max(0, step.peak - cap) for step in roomy]
        floor = statistics.mean(
            max(step.forward_ms, size / link) + max(step.rest_ms, size / link)
            for step, size in zip(roomy, excess, strict=True)
        )
        binding.snug.snug_allow_moves(False)
        in_place = train(job, cap)
        binding.snug.snug_allow_moves(True)
        moving = train(job, cap)
        ms = mean_ms(moving)
        line = f"  {times:4}x the cap: {ms:6.1f} ms, {ms / floor:.2f}x the floor of {floor:.1f}"
        line += f"; {mean_ms(in_place):.0f} in place"
        if SIMULATED:
            # The excess must cross the link once each way.
            shares = [
                sum(s.touched_on_host for s in run) / (2 * sum(excess))
                for run in (moving, in_place)
            ]
            line += "; kernels touch {:.2f} of what must cross, {:.2f} in place".format(*shares)
        else:
            moved = binding.snug.snug_moved_bytes(0)
            same = gradients(job, cap) == expected
            right &= binding.snug.snug_moved_bytes(0) > moved
            line += "; the same gradients" if same else "; WRONG GRADIENTS"
            right &= same
        print(line, flush=True)
    return right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--cards", nargs="+", choices=("H100", "CONSUMER"), default=("H100", "CONSUMER")
    )
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    options, right = parser.parse_args(), True
    for card in options.cards if SIMULATED else [torch.cuda.get_device_name()]:
        print(f"== {card}, {'modelled' if SIMULATED else 'measured'}")
        with modelled.Timed(getattr(modelled, card)) if SIMULATED else contextlib.nullcontext():
            for name in options.jobs:
                right &= measure(name, options.peers)
    sys.exit(not right)


if __name__ == "__main__":
    main()
