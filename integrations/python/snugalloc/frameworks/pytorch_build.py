"""Compiles snug's allocator class against the installed PyTorch, and loads it."""

from __future__ import annotations

import ctypes
import fcntl
import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from snugalloc import _FOLDER, _LIBRARY, binding
from snugalloc.errors import UserError

SOURCES = Path(_FOLDER) / "pytorch_class"
OLDEST = (2, 8)


class Part(NamedTuple):
    """One library that is compiled against PyTorch."""

    name: str
    folders: tuple[Path, ...]  # of sources, apart from the class's
    source: Callable[[Path], str]  # the text to compile, given PyTorch's folder
    options: tuple[str, ...]
    load: Callable[[str], ctypes.CDLL]


CLASS = Part(
    "allocator", (), lambda _: '#include "allocator.cpp"', ("-O2",), binding.load_pytorch_class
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


def _compilers() -> list[list[str]]:
    """Each distinct one that is installed, the user's choice first."""
    found: dict[tuple[str, ...], list[str]] = {}
    for candidate in (os.environ.get("CXX", ""), "c++", "g++", "clang++"):
        words = shlex.split(candidate)
        if words and (program := shutil.which(words[0])):
            found.setdefault((os.path.realpath(program), *words[1:]), words)
    if not found:
        raise UserError(
            "snug needs a C++ compiler once for each PyTorch, and found none: apt install g++, "
            "dnf install gcc-c++ or conda install -c conda-forge cxx-compiler. `snug doctor` on "
            "another machine with the same home folder also does it"
        )
    return list(found.values())


def _run(command: list[str], text: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, errors="replace", input=text)


def _runtime_library(compiler: list[str]) -> list[str]:
    """Options that link to the libstdc++ of this process, which may be older than the compiler's.

    What it lacks is then copied from the compiler's own static one.
    """
    loaded = re.search(r"/.*/libstdc\+\+\.so[.\d]*$", Path("/proc/self/maps").read_text(), re.M)
    if loaded and os.path.isabs(_run([*compiler, "-print-file-name=libstdc++.a"]).stdout):
        return [loaded[0], "-static-libstdc++", "-Wl,--exclude-libs,ALL"]
    return []


def _node_options(torch: Path) -> list[str]:
    """backward.hpp does without autograd's headers, and must be told what they say."""
    headers = (torch / "include/torch/csrc/autograd").glob("*.h")
    counted = any(b"intrusive_ptr<Node> get_current_node" in each.read_bytes() for each in headers)
    return ["-DSNUG_NODES_COUNT_THEMSELVES"] if counted else []


def _compile(torch: Path, part: Part, compiler: list[str], output: Path) -> None:
    version = version_of(torch)
    release = tuple(int(number) for number in version.split(".")[:2])
    if release < OLDEST:
        raise UserError(f"PyTorch {version} is too old for snug: upgrade to 2.8 or later")
    command = [*compiler, "-std=c++17" if release < (2, 12) else "-std=c++20"]
    for folder in (torch / "include", *_cuda_includes(torch)):
        command += ["-isystem", str(folder)]
    command += _node_options(torch)
    command += [f"-I{folder}" for folder in (*part.folders, SOURCES)]
    command += ["-DNDEBUG", "-fPIC", "-fvisibility=hidden"]
    command += ["-xc++", "-", "-xnone", "-shared", "-o", str(output), f"-L{torch / 'lib'}"]
    command += [*part.options, "-lc10_cuda", "-lc10", _LIBRARY]
    print(f"snug: building its {part.name} for PyTorch {version}, this once", file=sys.stderr)
    if (done := _run([*command, *_runtime_library(compiler)], part.source(torch))).returncode:
        raise UserError(
            f"its {part.name} does not compile for PyTorch {version}:\n{done.stderr[-4000:]}"
        )
    with output.open("rb") as written:
        os.fsync(written.fileno())


def _build(torch: Path, part: Part, target: Path, problem_of: Callable[[Path], str | None]) -> None:
    """Tries each compiler until one gives a library without a problem. Only that one is kept."""
    # The compiler of a build that was killed may still be writing, so each has a file of its own.
    for leftover in target.parent.glob(f"{target.stem}.*.partial"):
        leftover.unlink(missing_ok=True)
    partial, problems = target.with_suffix(f".{os.getpid()}.partial"), []
    for compiler in _compilers():
        _compile(torch, part, compiler, partial)
        if not (problem := problem_of(partial)):
            partial.replace(target)
            return
        partial.unlink()
        problems.append(f"{shlex.join(compiler)}: {problem.replace(f'{partial}: ', '')}")
    raise UserError(
        f"its {part.name} for PyTorch compiles but does not load ({'; '.join(problems)}). Set CXX "
        "to a compiler that is no newer than this Python's libstdc++, or install its libstdc++.a"
    )


def built_class(
    torch: Path, problem_of: Callable[[Path], str | None] = lambda _: None, part: Part = CLASS
) -> Path:
    """The library for exactly this build of PyTorch and of snug, from the cache if it is there.

    A cached one with a problem, as from a machine with a newer libstdc++, is built anew.
    """
    digest = hashlib.sha256(str((torch / "lib" / "libc10_cuda.so").stat().st_size).encode())
    sources = sorted(path for folder in (*part.folders, SOURCES) for path in folder.iterdir())
    for path in [torch / "version.py", Path(__file__), *sources]:
        digest.update(path.read_bytes())
    digest.update(repr((part.source(torch), part.options)).encode())
    name = f"{os.uname().machine}-{digest.hexdigest()[:24]}.so"
    for folder in _cache_folders():
        if os.path.exists(folder / name) and _is_trusted(folder) and not problem_of(folder / name):
            return folder / name
    target = _writable_cache() / name
    with target.with_suffix(".lock").open("w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        if not target.exists() or problem_of(target):
            _build(torch, part, target, problem_of)
    return target


def loaded(torch: Path, part: Part) -> ctypes.CDLL:
    """PyTorch's libraries must be loaded already."""

    def problem_of(path: Path) -> str | None:
        try:
            part.load(str(path))
        except OSError as error:
            return str(error)
        return None

    return part.load(str(built_class(torch, problem_of, part)))


def loaded_class(torch: Path) -> ctypes.CDLL:
    return loaded(torch, CLASS)
