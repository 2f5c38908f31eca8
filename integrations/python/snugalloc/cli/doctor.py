"""`snug doctor`: what is there, whether it works, and what to do where it does not."""

from __future__ import annotations

import argparse
import ctypes
import importlib.metadata
import importlib.util
import json
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from snugalloc import binding
from snugalloc.cli import run
from snugalloc.errors import UserError
from snugalloc.frameworks import pytorch_build

VIRTUAL_MEMORY_SUPPORTED = 102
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


def _self_test(arguments: list[str], **options: str) -> tuple[bool, str]:
    """In a process of its own, so that a fault cannot end the report."""
    kept = ("SNUG_ALIASING", "SNUG_VIRTUAL_MEMORY")
    cleared = {name: "" for name in binding.options() if name not in kept}
    done = subprocess.run(
        [sys.executable, "-m", "snugalloc.cli.self_test", *arguments],
        env={**os.environ, **cleared, **options},
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode == 0:
        return True, done.stdout.strip().rpartition("\n")[2]
    return False, done.stderr.strip() or f"it ended with status {done.returncode}"


def _for_overflow(label: str, passed: bool, text: str) -> Finding:
    """A machine that cannot overflow is healthy for those who do not ask for it."""
    wanted = os.environ.get("SNUG_OVERFLOW", "").strip() not in ("", "0")
    return passed or not wanted, label, text if passed else f"not available: {text}"


def _test_device(device: int) -> Iterator[Finding]:
    passed, text = _self_test(["remapping", str(device)])
    if not passed:
        remedy = (
            "Stop other programs on this GPU"
            if "out of memory" in text
            else "Try SNUG_ALIASING=off, or a newer driver"
        )
        yield False, "  Self-test", f"{text}. {remedy}."
        return
    yield True, "  Self-test", text
    yield _for_overflow("  Overflow", *_self_test(["overflow", str(device)], SNUG_OVERFLOW="64MiB"))


def _python() -> Iterator[Finding]:
    text = f"{platform.python_version()}, {sys.executable}"
    usual = shutil.which("python") or shutil.which("python3")
    # A virtual environment's Python is a link, so it is the folder that tells them apart.
    if usual and Path(usual).parent.resolve() != Path(sys.executable).parent.resolve():
        text += f"; to check {usual} instead, install snug there"
    yield True, "Python", text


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
        yield from _test_device(device)


def _pytorch_class() -> Iterator[Finding]:
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        yield True, "PyTorch", "not installed"
        return
    torch = Path(spec.origin).parent
    version = pytorch_build.version_of(torch)
    if not pytorch_build.has_cuda(torch):
        yield True, "PyTorch", f"{version}, without CUDA"
        return
    passed, text = _self_test(["pytorch"])
    if not passed:
        yield False, "PyTorch", f"{version}, {text}"
        return
    allocator, mover = json.loads(text)
    yield True, "PyTorch", f"{version}, ready ({allocator})"
    yield _for_overflow("  Mover", mover.startswith("ready"), mover)


def _other_frameworks() -> Iterator[Finding]:
    packages = importlib.metadata.packages_distributions()
    for label in ("TensorFlow", "JAX", "CuPy"):
        found = [importlib.metadata.version(each) for each in packages.get(label.lower(), [])]
        yield True, label, found[0] if found else "not installed"


def main(arguments: argparse.Namespace) -> int:
    sections = {
        "Options": _options(arguments),
        "Driver": _devices(),
        "Python": _python(),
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
