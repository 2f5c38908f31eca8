"""PyTorch's saved activations move under random lags, with every freed block poisoned.

tests/allocator/process/test_moves.c shows that each of the waits is needed.
"""

import re
import sys

import pytest

pytestmark = pytest.mark.simulated

SETTINGS = {
    "SIMGPU_VALUES": "1",
    "SIMGPU_LAG": "2000",
    "OMP_NUM_THREADS": "1",
    "SNUG_OVERFLOW": "256MiB",
}

# Work takes effect when it is submitted, so nothing that comes before a free sees the poison. A
# paused device has no memory to poison.
POISON = """
#include "{root}/include/snug_framework.h"
#include <stdlib.h>
#include <string.h>
snug_status snug_free_eventually(void *ptr) {{
    int (*write)() = (int (*)())dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "simgpu_write");
    snug_range block;
    snug_stats stats;
    if (REAL(snug_describe)(ptr, &block) == SNUG_OK &&
        (block.on_host || REAL(snug_get_stats)(block.device, &stats, sizeof stats) ||
         stats.held)) {{
        void *poison = memset(malloc(block.size), 0xff, block.size);
        if (write(ptr, poison, block.size)) abort();
        free(poison);
    }}
    return REAL(snug_free_eventually)(ptr);
}}"""


@pytest.fixture
def check(scenario, planted, root):
    def run(name, seed, python=sys.executable, **variables):
        poison = planted(POISON.format(root=root))
        settings = {**SETTINGS, "SIMGPU_LAG_SEED": str(seed), "LD_PRELOAD": poison}
        return scenario(f"moves.{name}", "run", python=python, **settings, **variables).stderr

    return run


@pytest.mark.parametrize(
    ("name", "seed"), [("core_cases", 1), ("further_cases", 2), ("wrapped_cases", 3)]
)
def test_the_program_sees_no_difference(check, name, seed):
    assert "was not moved" not in check(name, seed)


def test_the_same_on_two_gpus(check):
    assert "was not moved" not in check("two_gpus", 6, SIMGPU_DEVICES="2")


def test_the_same_on_the_newest_pytorch(check, newest_python):
    assert "was not moved" not in check("core_cases", 4, newest_python)


def test_only_what_must_moves_and_the_user_is_told(check):
    messages = check("only_what_must", 5)
    assert messages.count("batch-size finder") == 1
    last = messages.splitlines()[-1]
    assert re.search(
        r"MiB of saved activations went to the host in 7 steps, for which it waited", last
    )
