"""The benchmark's harness, and the bounds that it finds. Nothing here is timed."""

import json
import sys

import pytest

MIB = 1 << 20
# Eight blocks, of which every other one is freed; then one block as large as those four.
FRAGMENTING = "".join(
    [*(f"a {n} {200 * MIB} 0\n" for n in range(8)), *(f"f {n}\n" for n in range(0, 8, 2))]
)
FRAGMENTING += f"a 8 {800 * MIB} 0\n"


@pytest.fixture
def evaluate(on_gpu, root):
    def run(module, expression):
        program = (
            f"import sys; sys.path.insert(0, {str(root / 'bench')!r}); import json, {module}\n"
            f"from pathlib import Path; print(json.dumps({module}.{expression}))"
        )
        return json.loads(
            on_gpu(sys.executable, "-c", program, size="256GiB", SIMGPU_BYTES="0").stdout
        )

    return run


def test_every_peer_is_measured(evaluate, tmp_path):
    trace = tmp_path / "fragmenting.trace"
    trace.write_text(FRAGMENTING)
    traces = f"{{'it': Path({str(trace)!r})}}"
    row = evaluate("memory_use", f"measure({traces}, 1, {{}}, memory_use.PEERS)")["it"]
    assert all(plays["fit"]["completed"] for plays in row.values())
    held = {name: plays["fit"]["peak_held"] / MIB for name, plays in row.items()}
    assert held["snug"] <= held["PyTorch native"] == held["expandable_segments"] == 2400
    assert held["TensorFlow BFC"] >= 2400 and held["jemalloc"] >= 2400
    for name in ("PyTorch native", "expandable_segments", "jemalloc"):
        assert row[name]["1.15x"]["completed"] and row[name]["1.15x"]["stalls"] > 0
    for name in ("snug", "PyTorch native", "expandable_segments"):
        assert row[name]["pool"]["smallest_capacity"] == 2400 * MIB  # nothing moves in a pool
    assert row["snug, plain segments"]["fit"]["smallest_capacity"] == 1600 * MIB
    snug = row["snug"]["fit"]
    assert snug["smallest_capacity"] == snug["reliable_capacity"] == 1600 * MIB
    assert snug["scanned"] > 12 and snug["inversions"] == snug["stalls"] == 0


def test_the_search_finds_no_loss_at_its_first_seeds(on_gpu, root):
    done = on_gpu(
        sys.executable, root / "bench/search.py", "0", "5", size="256GiB", SIMGPU_BYTES="0"
    )
    assert done.stdout == "snug loses on 0 of 5 programs\n"


def test_the_search_sees_a_loss_and_shrinks_it(on_gpu, root):
    """Plain segments are far behind expandable ones on this seed."""
    search = [sys.executable, root / "bench/search.py", "0", "1"]
    done = on_gpu(*search, size="256GiB", status=1, SIMGPU_BYTES="0", SNUG_VIRTUAL_MEMORY="off")
    assert "seed 0: {'fit': 'needs" in done.stdout and 1 <= done.stdout.count("@") <= 3


def test_a_large_heap_keeps_its_mappings_and_addresses_bounded(evaluate):
    run = evaluate("miss_cost", "measure(32, 100_000, 100_000, 'tight')")
    assert run["misses"] > 1000 and run["peak_mappings"] < 20_000
    assert run["address_space"] <= 15 * 80 << 30


def test_job_after_job_keeps_mappings_and_addresses_bounded(evaluate):
    run = evaluate("long_run", "measure(400_000)")
    assert not run["roomy"]["stalls"]
    for play in (run["roomy"], run["peak + 10%"]):
        assert play["completed"] and play["peak_mappings"] < 30_000
        assert play["address_space"] <= 18 * play["capacity"]


def test_what_is_held_does_not_creep(evaluate):
    """The slack ends at twice the peak. Streams that hoarded would take it beyond."""
    run = evaluate("long_run", "roomy(4_000_000)")
    assert run["completed"] and run["peak_held"] < 2 * run["peak_live"]


def test_the_microbenchmarks_run_every_case(on_gpu, root):
    library = on_gpu(sys.executable, "-c", "import snugalloc as s; print(s.library_path())").stdout
    script = root / "bench/microbenchmarks.py"
    done = on_gpu(sys.executable, script, "direct", library.strip(), size="96GiB", SIMGPU_BYTES="0")
    figures = json.loads(done.stdout)
    assert figures["cold"]["bytes"] == 80 << 30 and len(figures["cases"]) == 16
    assert all(
        0 < c["median_ns"] <= c["p99_ns"] <= c["worst_ns"] for c in figures["cases"].values()
    )
    assert 0 < figures["cases"]["1,000,000 live blocks"]["host_bytes_a_block"] < 128


def test_the_readmes_example_completes_on_snug_alone(on_gpu, root):
    def run(*launcher, **variables):
        command = [*launcher, sys.executable, root / "bench/example.py"]
        return on_gpu(*command, size="8GiB", SIMGPU_BYTES="0", **variables)

    for settings in ("", "expandable_segments:True"):
        assert "CUDA out of memory" in run(status=1, PYTORCH_ALLOC_CONF=settings).stderr
    assert run("snug", "run").stdout == "Done, with 6.2 GiB of tensors\n"
