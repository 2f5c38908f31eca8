"""Programs that run out of memory on a card of 4 GiB, and what snug says of their lines."""

import gc
import inspect
import os
import sys
import threading

import snugalloc
import torch
from gauges import GIB, MIB, raises
from torch import nn


def _block(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def _layers(count):
    parts = [(nn.Linear(4096, 4096, device="cuda"), nn.ReLU()) for _ in range(count)]
    return nn.Sequential(*sum(parts, ()))


def _rows(count):
    return torch.empty(count, 4096, device="cuda")


def _failure_of(job):
    gc.collect()
    try:
        job()
    except torch.OutOfMemoryError as error:
        return str(error)
    raise AssertionError("it did not run out of memory")


def _verdict_of(job):
    return _failure_of(job).partition("Verdict:")[2]


def _marked_line(job):
    lines, first = inspect.getsourcelines(job)
    return f"lines.py:{first + next(n for n, text in enumerate(lines) if '# here' in text)}"


def _summed_losses():
    model, total = _layers(4), 0
    while True:
        total = total + model(_rows(512)).sum()  # here


def _kept_folds():
    folds = []
    while True:
        model = _layers(6)  # here
        folds.append((model, optimiser := torch.optim.AdamW(model.parameters())))
        for _ in range(5):
            optimiser.zero_grad(), model(_rows(1024)).sum().backward(), optimiser.step()


def _concatenation():
    logits = _block(0)
    while True:
        [_block(40 * MIB) for _ in range(12)]
        logits = torch.cat([logits, _block(30 * MIB)])  # here


def verdicts():
    verdict = _verdict_of(lambda: _layers(30)(_rows(16384)))
    assert "too large" in verdict and "leak" not in verdict and "at least" not in verdict, verdict
    for job in (_summed_losses, _kept_folds, _concatenation):
        verdict = _verdict_of(job)
        assert "leak" in verdict and _marked_line(job) in verdict.split(";")[0], verdict

    def too_large_a_graph():
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            [_block(GIB).zero_() for _ in range(5)]

    verdict = _verdict_of(too_large_a_graph)
    assert "--overflow" not in verdict and "capture less" in verdict, verdict
    gc.collect(), torch.cuda.empty_cache()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        [_block(512 * MIB).zero_() for _ in range(5)]
    verdict = _verdict_of(lambda: [_block(GIB) for _ in range(3)])
    assert "pool of a CUDA graph or a MemPool keeps 2.50 GiB" in verdict, verdict
    del graph


def kinds_modules_and_threads():
    model = nn.Sequential()
    model.add_module("décodeur", _layers(2))
    optimiser = torch.optim.AdamW(model.parameters())
    model(_rows(8)).sum().backward(), optimiser.step()
    kept = [model(_rows(4096))]  # here
    report = snugalloc.report()
    assert f"{_marked_line(kinds_modules_and_threads)} in kinds_modules_and_threads" in report
    for words in ("in ReLU décodeur.1)", "(gradients in AddmmBackward0)", "optimiser state 25"):
        assert words in report, report

    # Each exec frees its code, and the next one may get the same address.
    for cell in range(20):
        exec(compile("kept[:] = [_block(GIB)]", f"<cell {cell}>", "exec"), globals(), locals())
        assert f"from <cell {cell}>:1" in snugalloc.report()

    thread = threading.Thread(target=lambda: kept.append(model(_rows(16384))))
    thread.start()
    if not (child := os.fork()):
        os._exit("no GPU memory" not in snugalloc.report())
    thread.join()
    assert os.waitpid(child, 0)[1] == 0 and "(activations in ReLU)" in snugalloc.report()


def a_notebook():
    shell = compile("job()", "/site-packages/IPython/core/interactiveshell.py", "exec")
    model = _layers(4)

    def cell(rows):
        try:
            exec(shell, {"job": lambda: model(_rows(rows))})
        except torch.OutOfMemoryError as error:
            sys.last_traceback = error.__traceback__
            return str(error).partition("Verdict:")[2]
        return "it fits"

    verdict = cell(50_000)
    assert 'install(overflow="auto")' in verdict and "snug run" not in verdict, verdict
    verdict = cell(25_000)
    assert "traceback of an earlier exception" in verdict and "1/0" in verdict, verdict
    del sys.last_traceback
    gc.collect()
    assert cell(25_000) == "it fits"


def options_that_change():
    snugalloc.install(limit="1G")
    kept = [_block(GIB)]
    assert "your cap" in _verdict_of(lambda: _block(MIB))
    with raises(ValueError):
        snugalloc.install(limit="lots")
    snugalloc.install(overflow="auto")
    kept.append(_block(64 * MIB))
    assert "Another 64.00 MiB is live in host memory" in snugalloc.report()
    snugalloc.install(limit=3 * GIB, overflow=0)
    kept.append(_block(2 * GIB))
    assert "The limit is 3.00 GiB" in _failure_of(lambda: _block(MIB))


def endless_training():
    model = _layers(4)
    optimiser = torch.optim.AdamW(model.parameters())
    while True:
        print("step")
        optimiser.zero_grad(), model(_rows(16384)).sum().backward(), optimiser.step()
