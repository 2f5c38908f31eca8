"""Compiles snug's allocator class against the installed PyTorch, and puts it in charge."""

from __future__ import annotations

import ctypes
import fcntl
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from snugalloc import _FOLDER, _LIBRARY, binding
from snugalloc.errors import UserError

SOURCES = Path(_FOLDER) / "pytorch_class"
OLDEST = (2, 8)
_REGISTER_EVERYTHING = (
    "TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK",
    "NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK",
)


def version_of(torch: Path) -> str:
    definitions: dict[str, Any] = {}
    exec((torch / "version.py").read_text(), definitions)
    return str(definitions["__version__"])


def has_cuda(torch: Path) -> bool:
    return (torch / "lib" / "libc10_cuda.so").exists()


def _cache_folders() -> list[Path]:
    usual = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return [Path(usual, "snug", "pytorch"), Path(tempfile.gettempdir(), f"snug-{os.geteuid()}")]


def _is_trusted(folder: Path) -> bool:
    """Code is loaded from it, so nobody else may be able to put any there."""
    status = folder.lstat()
    return status.st_uid in (0, os.geteuid()) and not status.st_mode & 0o022


def _writable_cache() -> Path:
    for folder in _cache_folders():
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if _is_trusted(folder):
                tempfile.TemporaryFile(dir=folder).close()
                return folder
        except OSError:
            continue
    raise UserError("there is no folder to build in: set XDG_CACHE_HOME to one that you can write")


def _cuda_includes(torch: Path) -> list[Path]:
    """The runtime's headers and their crt/ folder may lie in different packages."""
    roots = [Path(entry) for entry in [str(torch.parent), *sys.path] if entry]
    found = [path for root in roots for path in sorted(root.glob("nvidia/*/include"))]
    found += [root / "triton/backends/nvidia/include" for root in roots]
    for prefix in (sys.prefix, os.environ.get("CUDA_HOME", "/usr/local/cuda")):
        found += [*Path(prefix).glob("targets/*/include"), Path(prefix, "include")]
    includes = []
    for header in ("cuda_runtime_api.h", "crt/host_defines.h"):
        folder = next((path for path in found if (path / header).exists()), None)
        if folder is None:
            raise UserError(
                f"CUDA's {header} was not found: pip install nvidia-cuda-runtime nvidia-cuda-crt"
            )
        includes.append(folder)
    return includes


def _compiler() -> list[str]:
    for candidate in (os.environ.get("CXX", ""), "c++", "g++", "clang++"):
        words = shlex.split(candidate)
        if words and shutil.which(words[0]):
            return words
    raise UserError(
        "snug needs a C++ compiler once for each PyTorch, and found none: apt install g++, "
        "dnf install gcc-c++ or conda install -c conda-forge cxx-compiler. `snug doctor` on "
        "another machine with the same home folder also does it"
    )


def compile_command(torch: Path) -> list[str]:
    major, minor = version_of(torch).split(".")[:2]
    command = [*_compiler(), "-std=c++17" if (int(major), int(minor)) < (2, 12) else "-std=c++20"]
    for folder in (torch / "include", *_cuda_includes(torch)):
        command += ["-isystem", str(folder)]
    return [
        *command,
        "-O2",
        "-DNDEBUG",
        "-fPIC",
        "-fvisibility=hidden",
        str(SOURCES / "allocator.cpp"),
    ]


def _compile(torch: Path, target: Path) -> None:
    version = version_of(torch)
    if tuple(int(part) for part in version.split(".")[:2]) < OLDEST:
        raise UserError(f"PyTorch {version} is too old for snug: upgrade to 2.8 or later")
    command = compile_command(torch)
    print(f"snug: building its allocator for PyTorch {version}, this once", file=sys.stderr)
    # The compiler of a build that was killed may still be writing, so each has a file of its own.
    for leftover in target.parent.glob(f"{target.stem}.*.partial"):
        leftover.unlink(missing_ok=True)
    partial = target.with_suffix(f".{os.getpid()}.partial")
    command += [
        "-shared",
        "-o",
        str(partial),
        f"-L{torch / 'lib'}",
        "-lc10_cuda",
        "-lc10",
        _LIBRARY,
    ]
    done = subprocess.run(
        command, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL
    )
    if done.returncode:
        raise UserError(
            f"its allocator does not compile for PyTorch {version}:\n{done.stderr[-4000:]}"
        )
    with partial.open("rb") as written:
        os.fsync(written.fileno())
    partial.replace(target)


def built_class(torch: Path) -> Path:
    """The library for exactly this build of PyTorch and of snug, from the cache if it is there."""
    digest = hashlib.sha256(str((torch / "lib" / "libc10_cuda.so").stat().st_size).encode())
    for path in [torch / "version.py", Path(__file__), *sorted(SOURCES.iterdir())]:
        digest.update(path.read_bytes())
    name = f"{os.uname().machine}-{digest.hexdigest()[:24]}.so"
    for folder in _cache_folders():
        if os.path.exists(folder / name) and _is_trusted(folder):
            return folder / name
    target = _writable_cache() / name
    with target.with_suffix(".lock").open("w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        if not target.exists():
            _compile(torch, target)
    return target


def take_over(extension: Any) -> None:
    """`extension` is torch._C."""
    torch = Path(extension.__file__).parent
    if not has_cuda(torch):
        return
    binding.check(binding.snug.snug_check_options())
    for variable in _REGISTER_EVERYTHING:
        if os.environ.pop(variable, "0") != "0":
            print(f"snug: {variable} is ignored, since snug may remap memory", file=sys.stderr)
    install = ctypes.CDLL(str(built_class(torch))).snug_torch_install
    install.restype = ctypes.c_char_p
    if reason := install():
        raise UserError(f"cannot take over: {reason.decode(errors='replace')}")
