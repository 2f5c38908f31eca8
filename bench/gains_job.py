"""One process of bench/gains.py, on whichever allocator it was started with.

It prints a line when it is ready, waits for one, and then prints JSON.
"""

import ctypes
import gc
import json
import random
import statistics
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import snugalloc

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests/programs"))
torch: Any = import_module("torch")
models: Any = import_module("models")
SIMULATED = import_module("gauges").SIMULATED
CARD_BYTES, MIB = 12 << 30, 1 << 20
STEPS, TOKENS = (2, 2) if SIMULATED else (8, 48)
Figures = dict[str, float]


def leave_only_the_card() -> None:
    """A ballast binds every allocator alike, which their own limits would not."""
    torch.cuda.synchronize()
    ballast = ctypes.c_size_t(torch.cuda.mem_get_info()[0] - CARD_BYTES)
    if ctypes.CDLL("libcuda.so.1").cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), ballast):
        sys.exit("the GPU has less than 12 GiB free")


def start_afresh() -> None:
    gc.collect()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()


def train(make_model: Callable[[], Any], batches: Any) -> tuple[list[float], int]:
    """Gives each step's milliseconds, and the most that the driver had in use after one."""
    model = make_model().cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    times, most = [], 0
    for batch in batches:
        torch.cuda.synchronize()
        start = time.perf_counter()
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(batch).float().square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) * 1e3)
        most = max(most, CARD_BYTES - torch.cuda.mem_get_info()[0])
    return times, most


def volumes(depth: int, shares: list[float]) -> Any:
    return (torch.randn(1, 1, int(depth * s) // 8 * 8, 128, 128, device="cuda") for s in shares)


def sentences(batch: int, shares: list[float]) -> Any:
    return (torch.randint(8000, (batch, int(512 * s)), device="cuda") for s in shares)


def largest(fits: Callable[[int], object], low: int, high: int, unit: int) -> int:
    while high - low > unit:
        middle = (low + high) // 2 // unit * unit
        try:
            fits(middle)
            low = middle
        except torch.OutOfMemoryError:
            high = middle
        start_afresh()
    return low


def training(
    name: str, model: Any, data: Any, usual: int, bounds: tuple[int, int, int] | None
) -> Figures:
    draw = random.Random(0)
    changing = [draw.uniform(0.5, 1) for _ in range(STEPS)]
    train(model, data(usual, [1, *changing]))  # loads the kernels and plans the convolutions
    start_afresh()
    fixed, _ = train(model, data(usual, [1] * STEPS))
    start_afresh()
    varied, most = train(model, data(usual, changing))
    start_afresh()
    figures = {
        f"{name}: first step, ms": fixed[0],
        f"{name}: warm step, ms": statistics.median(fixed[STEPS // 2 :]),
        f"{name}: mean step, changing shapes, ms": statistics.mean(varied),
        f"{name}: peak, changing shapes, MiB": most / MIB,
    }
    if bounds:
        figures[f"{name}: largest"] = largest(
            lambda size: train(model, data(size, [0.7, 1, 1])), *bounds
        )
    return figures


def gpt2() -> Any:
    transformers: Any = import_module("transformers")
    return transformers.GPT2LMHeadModel(transformers.GPT2Config()).bfloat16().eval()


def generation(model: Any) -> Figures:
    model.cuda()
    prompt, seconds = torch.randint(50000, (1, 32), device="cuda"), []
    for _ in range(STEPS):
        start = time.perf_counter()
        with torch.no_grad():
            output = model(prompt, use_cache=True)
            for _ in range(TOKENS):
                token = output.logits[:, -1:].argmax(-1)
                output = model(token, past_key_values=output.past_key_values, use_cache=True)
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return {"GPT-2, batch 1: tokens a second": TOKENS / min(seconds)}


def overflow() -> Figures:
    def step_ms() -> float:
        start_afresh()
        return min(train(models.transformer, sentences(32, [1] * 6))[0][3:])

    figures = {"1x the cap": step_ms()}
    snug, need = ctypes.CDLL(snugalloc.library_path()), torch.cuda.max_memory_allocated()
    for times in (1.25, 2):
        if snug.snug_set_limit(0, ctypes.c_size_t(int(need / times))):
            sys.exit("the limit was refused")
        figures[f"{times}x the cap"] = step_ms()
    return figures


def main(job: str) -> Figures:
    everything = job == "all"
    language_model = gpt2() if everything or job == "generation" else None
    input("ready\n")
    if job == "overflow":
        return overflow()
    if everything:
        leave_only_the_card()
    figures: Figures = {}
    if everything or job == "unet3d":
        figures |= training(
            "3D U-Net", models.UNet3D, volumes, 96, (384, 896, 16) if everything else None
        )
    if everything or job == "transformer":
        figures |= training(
            "Transformer", models.transformer, sentences, 48, (48, 112, 1) if everything else None
        )
    if language_model:
        figures |= generation(language_model)
    return figures


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1])))
