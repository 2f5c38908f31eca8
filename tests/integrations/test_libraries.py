"""Libraries that cannot use mapped memory. Each is a stand-in, with the real one's names."""

import sys

import pytest

MEMORY_SAVER = """#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>
#define NEXT(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))
int segments;
int cudaMalloc(void **ptr, size_t size) { return segments++, NEXT(cudaMalloc)(ptr, size); }
int cudaFree(void *ptr) { return segments -= !!ptr, NEXT(cudaFree)(ptr); }
"""
MPI = """int started;
int MPI_Initialized(int *answer) { return *answer = started, 0; }
void MPI_Init(void) { started = 1; }
int MPIX_Query_cuda_support(void) { return AWARE; }
"""
# Uses libsnug alone. `take` says whether a new block is plain.
PRELUDE = """import os, sys
from ctypes import CDLL, c_void_p
from gauges import is_plain
from snugalloc.binding import check, snug
def take():
    check(snug.snug_alloc(ptr := c_void_p(), 64 << 20, 0, None))
    snug.snug_ensure_context(0)
    return is_plain(ptr.value)
"""
pytestmark = pytest.mark.simulated


@pytest.fixture
def run(on_gpu, root, tmp_path):
    """Runs statements beside the stand-ins, and gives the lines that snug has said."""

    def statements(text, **keywords):
        paths = f"import sys; sys.path += {[str(tmp_path), str(root / 'tests/programs')]}\n"
        done = on_gpu("snug", "run", sys.executable, "-c", paths + PRELUDE + text, **keywords)
        return done.stderr.splitlines()

    return statements


@pytest.mark.parametrize(
    ("file", "name"),
    [("libuct_cuda.so.0", "UCX"), ("libnixl.so", "NIXL"), ("mooncake/engine.so", "Mooncake")],
)
def test_a_native_library_gets_plain_memory(run, shared_library, file, name):
    load = f"CDLL({str(shared_library(file, 'int present;'))!r})"
    (line,) = run(f"{load}; assert take() and take()")
    assert line.startswith(f"snug: {name} is loaded, so new blocks are plain")
    assert not run(f"assert not take(); {load}; assert not take()", SNUG_VIRTUAL_MEMORY="on")


@pytest.mark.parametrize("package", ["vllm", "sglang", "nixl", "mooncake", "ucxx"])
def test_a_package_gets_plain_memory_even_if_it_comes_late(run, tmp_path, package):
    (tmp_path / f"{package}.py").write_text("")
    (line,) = run(
        f"assert not take(); import {package}; snug.snug_choose_memory(True); assert take()"
    )
    assert "too late for 64.00 MiB" in line


def test_a_package_leaves_options_open_and_says_nothing_without_a_block(run, tmp_path):
    (tmp_path / "vllm.py").write_text("")
    assert not run("import vllm")
    assert "Tried to allocate" in "".join(
        run("import vllm; os.environ['SNUG_LIMIT'] = '8M'; take()", status=1)
    )


@pytest.mark.parametrize("aware", [0, 1])
def test_mpi_counts_once_it_runs_and_handles_device_memory(run, shared_library, aware):
    mpi = shared_library("libmpi.so.40", MPI, f"-DAWARE={aware}")
    said = run(f"mpi = CDLL('{mpi}'); assert not take(); mpi.MPI_Init(); assert take() == {aware}")
    assert len(said) == aware


@pytest.mark.parametrize(
    ("chosen", "safe"),
    [
        ("", "^cuda_ipc"),
        ("^tcp", "^tcp,cuda_ipc"),
        ("rc,cuda", "rc,cuda_copy,gdr_copy"),
        ("sm", "sm"),
    ],
)
def test_a_late_mpi4py_works_since_ucx_is_kept_from_ipc(
    run, shared_library, tmp_path, chosen, safe
):
    ucx = shared_library("mpi4py/libuct_cuda.so.0", "int present;")
    start = f"import ctypes; ctypes.CDLL('{ucx}'); getenv = ctypes.CDLL(None).getenv"
    (tmp_path / "mpi4py/MPI.py").write_text(
        f"{start}; getenv.restype = ctypes.c_char_p; TLS = getenv(b'UCX_TLS')"
    )
    program = f"take(); from mpi4py import MPI; assert take() and MPI.TLS == b'{safe}', MPI.TLS"
    assert len(run(program, UCX_TLS=chosen)) == 1


def test_ucx_that_starts_late_and_unannounced_stops_the_program(run, shared_library):
    program = f"take(); CDLL('{shared_library('libuct_cuda.so.0', 'int present;')}'); take()"
    assert "would send wrong bytes" in run(program, status=1)[0]
    run(program, UCX_TLS="^cuda_ipc")


def test_pytorchs_own_switch_chooses_too(scenario):
    setting = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:False"}
    said = scenario("foreign.expandable_segments", "run", **setting).stderr
    assert said.count("expandable_segments:False") == 1


@pytest.mark.parametrize("variables", [[], ["TMS_INIT_ENABLE=1"]])
def test_torch_memory_saver_sees_cuda_malloc(on_gpu, shared_library, root, variables):
    library = shared_library("torch_memory_saver_hook_mode_preload_cu13.abi3.so", MEMORY_SAVER)
    preloaded = ["sh", "-c", 'LD_PRELOAD="$0:$LD_PRELOAD" exec env "$@"', library, *variables]
    program = [sys.executable, root / "tests/programs", "foreign.memory_saver", "run"]
    assert on_gpu(*preloaded, "snug", "run", *program).stderr.count("torch_memory_saver") == 1


def test_tensors_in_plain_memory_reach_other_processes(scenario):
    scenario("processes.shared_tensors", "run", SNUG_LIMIT="1GiB", SNUG_VIRTUAL_MEMORY="off")
