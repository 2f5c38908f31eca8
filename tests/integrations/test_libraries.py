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
pytestmark = pytest.mark.simulated


@pytest.mark.parametrize("variables", [[], ["TMS_INIT_ENABLE=1"]])
def test_torch_memory_saver_sees_cuda_malloc(on_gpu, shared_library, root, variables):
    library = shared_library("torch_memory_saver_hook_mode_preload_cu13.abi3.so", MEMORY_SAVER)
    preloaded = ["sh", "-c", 'LD_PRELOAD="$0:$LD_PRELOAD" exec env "$@"', library, *variables]
    program = [sys.executable, root / "tests/programs", "foreign.memory_saver", "run"]
    assert on_gpu(*preloaded, "snug", "run", *program).stderr.count("torch_memory_saver") == 1


def test_tensors_in_plain_memory_reach_other_processes(scenario):
    scenario("processes.shared_tensors", "run", SNUG_LIMIT="1GiB", SIMGPU_VIRTUAL_MEMORY="0")
