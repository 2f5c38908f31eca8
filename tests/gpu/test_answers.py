"""The same losses as on PyTorch's own allocator. In a rehearsal the CPU computes them."""

from concurrent.futures import ThreadPoolExecutor

import pytest

DETERMINISTIC = {"CUBLAS_WORKSPACE_CONFIG": ":4096:8", "TORCHINDUCTOR_DETERMINISTIC": "1"}
REAL_VALUES = {"SIMGPU_VALUES": "1"}  # a real card ignores it


@pytest.mark.parametrize(
    ("manner", "options"),
    [
        ("reduce_overhead", {"SNUG_LIMIT": "1600M"}),
        ("whole_step_graph", {"SNUG_LIMIT": "1600M"}),
        ("prefetching", {"SNUG_LIMIT": "1200M"}),
        ("prefetching", {"SNUG_LIMIT": "1200M", "SNUG_ALIASING": "off"}),
        ("prefetching", {"SNUG_LIMIT": "100M", "SNUG_OVERFLOW": "2G"}),
        ("one_rank_ddp", {"SNUG_LIMIT": "1200M"}),
        ("in_host_memory", {"SNUG_LIMIT": "2M", "SNUG_OVERFLOW": "1G"}),
    ],
    ids=lambda value: value if isinstance(value, str) else "-".join(value.values()),
)
def test_bit_identical(scenario, tmp_path, manner, options):
    def losses(route):
        # Each compiles for itself, so that the allocator is all that differs.
        cache = {
            "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / route),
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
        }
        return scenario(
            f"answers.{manner}", route, **options, **DETERMINISTIC, **REAL_VALUES, **cache
        ).stdout

    with ThreadPoolExecutor() as pool:
        ours, theirs = pool.map(losses, ("run", "native"))
    assert ours.count("0x") >= 2 and "0x0.0p+0" not in ours and "nan" not in ours
    assert ours.split() == theirs.split()
