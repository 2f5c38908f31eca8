"""Programs that run out of memory on a card of 4 GiB, and what snug says of their lines."""

import gc
import inspect
import os
import sys
import tempfile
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


def _weights(count):
    return [(_rows(4096) * 0.02).requires_grad_() for _ in range(count)]


def _through(weights, hidden):
    for weight in weights:
        hidden = (hidden @ weight).relu()
    return hidden


def layers_that_are_no_modules():
    """The weights' own loop, a forward pass and an update all keep memory pass after pass."""
    weights = _weights(24)
    verdict = _verdict_of(lambda: _through(weights, _rows(8192)))
    assert "too large" in verdict and "leak" not in verdict and "for layers" in verdict, verdict
    for _ in range(3):
        _through(weights, _rows(2048)).sum().backward()
        with torch.no_grad():
            for weight in weights:
                weight -= 0.1 * weight.grad
    print("the healthy steps are over", file=sys.stderr)
    del weights[4:], weight

    def summed_losses():
        total = 0
        while True:
            total = total + _through(weights, _rows(1024)).sum()  # here

    verdict = _verdict_of(summed_losses)
    assert "like a leak" in verdict and _marked_line(summed_losses) in verdict, verdict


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
    from IPython.core.compilerop import CachingCompiler
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    class AsInJupyter(CachingCompiler):
        """There a cell's file is named for its text alone. A terminal has the other way."""

        def get_code_name(self, raw, transformed, number):
            if number % 2:
                return super().get_code_name(raw, transformed, number)
            return f"/tmp/ipykernel_{os.getpid()}/{abs(hash(raw))}.py"

    config = Config(HistoryManager={"enabled": False}, InteractiveShell={"xmode": "Minimal"})
    with tempfile.TemporaryDirectory() as folder:
        shell = InteractiveShell.instance(
            config=config, ipython_dir=folder, compiler_class=AsInJupyter
        )
    shell.push({"layers": _layers, "rows": _rows})

    def cell(text):
        return str(shell.run_cell(text, store_history=True).error_in_exec or "it fits")

    cell("model = layers(4)")
    error = cell("output = model(rows(50_000))")
    assert "Asked for by In[2]:1 (activations in " in error and "from In[1]:1 (param" in error
    assert 'install(overflow="auto")' in error and "snug run" not in error, error
    error = cell("%%time\noutput = model(rows(25_000))")
    assert "traceback of an earlier exception" in error and "1/0" in error, error
    assert "up to 3.0" in error and "Asked for by <timed exec>:1, from In[3]:1 (" in error, error
    cell("1/0"), cell("import gc; gc.collect()")

    assert cell("model(rows(25_000))") == "it fits"
    cell("1/0")
    error = cell("model(rows(25_000))")
    assert "results of earlier cells" in error and "In[6]:1 (activations" in error, error
    assert "Asked for by In[8]:1 (" in error and "%xdel" in error, error
    cell("%xdel _6"), cell("1/0"), cell("gc.collect()")
    assert cell("model(rows(25_000));") == "it fits"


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
