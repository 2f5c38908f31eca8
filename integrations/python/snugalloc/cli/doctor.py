"""`snug doctor`: what is there, whether it works, and what to do where it does not."""

from __future__ import annotations

import argparse
import ctypes
import importlib.metadata
import importlib.util
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from snugalloc import binding
from snugalloc.cli import run
from snugalloc.cli.self_test import VIRTUAL_MEMORY_SUPPORTED
from snugalloc.errors import UserError
from snugalloc.frameworks import pytorch

Finding = tuple[bool, str, str]

add_arguments = run.add_flags


def _options(arguments: argparse.Namespace) -> Iterator[Finding]:
    run.apply_flags(arguments)
    chosen = [f"{name}={os.environ[name]}" for name in binding.options() if os.environ.get(name)]
    yield (
        True,
        "Options",
        ", ".join(chosen) or "the defaults: grow on demand, up to the whole device",
    )


def _self_test(device: int) -> Finding:
    """In a process of its own, so that a fault cannot end the report."""
    variables = {
        **os.environ,
        **{name: "" for name in binding.options() if name != "SNUG_ALIASING"},
    }
    command = [sys.executable, "-m", "snugalloc.cli.self_test", str(device)]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    if done.returncode == 0:
        return True, "  Self-test", done.stdout.strip()
    cause = done.stderr.strip() or f"it ended with status {done.returncode}"
    remedy = (
        "Stop other programs on this GPU"
        if "out of memory" in cause
        else "Try SNUG_ALIASING=off, or a newer driver"
    )
    return False, "  Self-test", f"{cause}. {remedy}."


def _devices() -> Iterator[Finding]:
    if binding.snug.snug_check(0):
        cause = binding.last_error()
        raise UserError(
            f"{cause}. Check nvidia-smi and CUDA_VISIBLE_DEVICES; a login node may have no GPU."
        )
    driver, number = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(number))
    yield True, "Driver", f"for CUDA {number.value // 1000}.{number.value % 1000 // 10}"
    driver.cuDeviceGetCount(ctypes.byref(number))
    for device in range(number.value):
        name, size = ctypes.create_string_buffer(256), ctypes.c_size_t()
        driver.cuDeviceGetName(name, len(name), device)
        driver.cuDeviceTotalMem_v2(ctypes.byref(size), device)
        driver.cuDeviceGetAttribute(ctypes.byref(number), VIRTUAL_MEMORY_SUPPORTED, device)
        support = "virtual memory" if number.value else "no virtual memory, so snug cannot remap"
        yield (
            True,
            f"GPU {device}",
            f"{name.value.decode()}, {size.value / 2**30:.1f} GiB, {support}",
        )
        binding.check(binding.snug.snug_check(device))
        yield _self_test(device)


def _pytorch_class() -> Iterator[Finding]:
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        yield True, "PyTorch", "not installed"
        return
    torch = Path(spec.origin).parent
    state = f"ready ({pytorch.built_class(torch)})" if pytorch.has_cuda(torch) else "without CUDA"
    yield True, "PyTorch", f"{pytorch.version_of(torch)}, {state}"


def _other_frameworks() -> Iterator[Finding]:
    packages = importlib.metadata.packages_distributions()
    for label in ("TensorFlow", "JAX", "CuPy"):
        found = [importlib.metadata.version(each) for each in packages.get(label.lower(), [])]
        yield True, label, found[0] if found else "not installed"


def main(arguments: argparse.Namespace) -> int:
    sections = {
        "Options": _options(arguments),
        "Driver": _devices(),
        "PyTorch": _pytorch_class(),
        "Frameworks": _other_frameworks(),
    }
    healthy = True

    def show(passed: bool, label: str, text: str) -> None:
        nonlocal healthy
        healthy &= passed
        print(f"{'ok' if passed else 'FAILED':7}{label:12} {text}", flush=True)

    for label, findings in sections.items():
        try:
            for finding in findings:
                show(*finding)
        except UserError as error:
            show(False, label, str(error))
    return 0 if healthy else 1
