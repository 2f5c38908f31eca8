"""The allocators that are measured. Each is a library with snug's calls, built here on demand."""

import functools
import os
import site
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import snugalloc
from snugalloc.cli.replay import replay
from snugalloc.frameworks.pytorch_build import _cuda_includes

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build" / "peers"
TORCH = Path(site.getsitepackages()[0]) / "torch"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "snug"
TENSORFLOW_PYTHON = CACHE / "tensorflow-jax/bin/python"

Figures = dict[str, Any]


def build(source: str, *options: str) -> str:
    """Compiles bench/`source` if it has changed. The driver is whichever one is loaded later."""
    path = ROOT / "bench" / source
    library = BUILD / f"lib{path.stem}.so"
    inputs = [path, ROOT / "bench/peers/peer.h", TORCH / "version.py"]
    if library.exists() and all(each.stat().st_mtime < library.stat().st_mtime for each in inputs):
        return str(library)
    BUILD.mkdir(parents=True, exist_ok=True)
    command = ["c++", "-std=c++17"] if path.suffix == ".cpp" else ["cc", "-D_GNU_SOURCE"]
    command += ["-O2", "-DNDEBUG", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", str(path)]
    command += [f"-I{ROOT / 'include'}", f"-I{ROOT / 'allocator'}"]
    command += [f"-isystem{folder}" for folder in _cuda_includes(TORCH)]
    command += [f"-L{Path(snugalloc.library_path()).parent / 'simulator'}", "-l:libcuda.so.1"]
    unfinished = library.with_suffix(f".{os.getpid()}")
    subprocess.run([*command, "-o", str(unfinished), *options], check=True)
    return str(unfinished.replace(library))


def _from_package(folder: Path, libraries: Path, *names: str) -> list[str]:
    linking = [f"-L{libraries}", f"-Wl,-rpath,{libraries}", *(f"-l{name}" for name in names)]
    return [f"-isystem{folder / 'include'}", *linking]


@functools.cache
def pytorch() -> str:
    return build("peers/pytorch.cpp", *_from_package(TORCH, TORCH / "lib", "c10_cuda", "c10"))


@functools.cache
def bfc() -> str:
    ask = "import site; print(site.getsitepackages()[0], end='')"
    folder = Path(subprocess.check_output([TENSORFLOW_PYTHON, "-c", ask], text=True), "tensorflow")
    options = _from_package(folder, folder, ":libtensorflow_framework.so.2")
    return build("peers/bfc.cpp", *options)


@dataclass(frozen=True)
class Subject:
    name: str
    library: Callable[[], str]
    variables: dict[str, str] = field(default_factory=dict)

    def environment(self) -> dict[str, str]:
        return {**os.environ, **self.variables}

    def play(self, trace: Path, mode: str = "play", capacity: int | None = None) -> Figures:
        size = None if capacity is None else f"{capacity}B"
        return replay(trace, mode, size, library=self.library(), environment=self.environment())


SNUG = Subject("snug", snugalloc.library_path)
PLAIN = Subject("snug, plain segments", snugalloc.library_path, {"SNUG_VIRTUAL_MEMORY": "off"})
NATIVE = Subject("PyTorch native", pytorch, {"TORCH_CPP_LOG_LEVEL": "ERROR"})
EXPANDABLE = Subject(
    "expandable_segments",
    pytorch,
    {**NATIVE.variables, "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"},
)
BFC = Subject("TensorFlow BFC", bfc, {"TF_CPP_MIN_LOG_LEVEL": "2", "TF_ENABLE_ONEDNN_OPTS": "0"})
JEMALLOC = Subject(
    "jemalloc",
    lambda: build("peers/jemalloc.c", "-ljemalloc"),
    # Room for its thread-local data lets it load late, so that it does not take over malloc.
    {"GLIBC_TUNABLES": "glibc.rtld.optional_static_tls=16384", "MALLOC_CONF": "junk:false"},
)
MALLOC_ASYNC = Subject("cudaMallocAsync", lambda: build("peers/cuda_malloc_async.c"))
MALLOC = Subject("cudaMalloc", lambda: build("peers/cuda_malloc.c"))
