"""No limit is lost in silence: a framework runs on snug, or the program says that it does not."""

import sys
from pathlib import Path

import pytest
import snugalloc

START_CUDA = "import ctypes; ctypes.CDLL('libcuda.so.1').cuInit(0)"
LOAD_SNUG = f"import ctypes; ctypes.CDLL({str(Path(snugalloc.__file__).with_name('libsnug.so'))!r})"
OWN_ALLOCATOR = """#include <stddef.h>
int cudaMalloc(void **, size_t), cudaFree(void *);
void *take(size_t size, int device, void *stream) { void *ptr; cudaMalloc(&ptr, size); return ptr; }
void give(void *ptr, size_t size, int device, void *stream) { cudaFree(ptr); }
"""
pytestmark = pytest.mark.simulated


@pytest.mark.parametrize(
    "program", [f"{LOAD_SNUG}; import cupy; {START_CUDA}", f"{START_CUDA}; import cupy"]
)
def test_the_guard_asks_whether_snug_took_over(on_gpu, xla_python, program):
    done = on_gpu("snug", "run", xla_python, "-I", "-c", program, status=1)
    assert "CuPy would use the GPU uncapped" in done.stderr
    assert not on_gpu("snug", "run", xla_python, "-c", program).stderr


def test_the_guard_leaves_a_python_without_a_framework_alone(on_gpu):
    done = on_gpu("snug", "run", sys.executable, "-I", "-c", f"{START_CUDA}; import json; print(1)")
    assert (done.stdout, done.stderr) == ("1\n", "")


@pytest.mark.parametrize(("limit", "status"), [("1G", 1), ("", 0)])
def test_another_allocator_for_pytorch(on_gpu, shared_library, limit, status):
    library = shared_library("own.so", OWN_ALLOCATOR)
    program = f"""import torch
from torch.cuda.memory import CUDAPluggableAllocator, change_current_allocator
change_current_allocator(CUDAPluggableAllocator("{library}", "take", "give"))
torch.empty(1 << 29, device="cuda")"""
    done = on_gpu("snug", "run", sys.executable, "-c", program, status=status, SNUG_LIMIT=limit)
    assert "snug: the program has replaced snug with another allocator" in done.stderr


def test_another_allocator_for_cupy(on_gpu, xla_python):
    program = """import cupy, sys
cupy.cuda.set_allocator(cupy.cuda.get_allocator())
print("kept", file=sys.stderr)
cupy.cuda.set_allocator(None)"""
    said = on_gpu("snug", "run", xla_python, "-c", program).stderr
    assert said.startswith("kept\nsnug: the program has given CuPy another allocator")


@pytest.mark.parametrize(
    ("package", "modules", "change"),
    [
        ("tensorflow", [], "no module tensorflow.python.eager.context"),
        ("jax", [], "no module jaxlib.xla_client"),
        ("jaxlib", ["xla_client"], "has no attribute 'make_c_api_client'"),
    ],
)
def test_a_framework_whose_private_names_have_changed(on_gpu, tmp_path, package, modules, change):
    (tmp_path / package).mkdir()
    for module in modules:
        (tmp_path / package / f"{module}.py").write_text("")
    source = f"__version__ = '99'\n{''.join(f'from . import {each}' for each in modules)}"
    (tmp_path / package / "__init__.py").write_text(source)
    program = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import {package}"
    command = ["snug", "run", sys.executable, "-c", program]
    assert change in on_gpu(*command, status=1).stderr
    on_gpu(*command, SIMGPU_DEVICES="0")


def test_the_pluggable_route_stops_beside_a_pytorch_that_it_does_not_know(on_gpu, shared_library):
    program = f"""import ctypes, snugalloc
ctypes.CDLL("{shared_library("torch/lib/librenamed.so", "int unknown;")}")
ctypes.CDLL(snugalloc.library_path()).snug_torch_malloc(ctypes.c_size_t(1), 0, None)"""
    said = on_gpu(sys.executable, "-c", program, status=1).stderr
    assert "lacks the allocator hooks" in said
