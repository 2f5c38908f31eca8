"""What only `snug run` gives PyTorch. The scenarios, with their assertions, are in programs/."""

import sys

import pytest

AS_ON_PYTORCHS_OWN = [
    pytest.param("figures.statistics", marks=pytest.mark.alone),
    "figures.observers",
    "figures.profiler",
    "figures.history",
    pytest.param("manners.all_of_them", marks=pytest.mark.alone),
    "graphs.replay",
    "graphs.freed_workspace",
    "graphs.shared_pool",
    "graphs.side_stream_in_capture",
    "graphs.checkpoint",
    "graphs.mem_pool",
    "graphs.reserve_pool",
    "graphs.users_allocator",
    "graphs.graphed_callables",
    "graphs.reduce_overhead",
]


@pytest.mark.parametrize("name", AS_ON_PYTORCHS_OWN)
def test_agrees_with_pytorchs_own(scenario, name):
    assert scenario(name, "run").stdout == scenario(name, "native").stdout


@pytest.mark.simulated
@pytest.mark.parametrize(
    "name", [*AS_ON_PYTORCHS_OWN, "forks.with_pools", "models.unet", "processes.shared_tensors"]
)
def test_on_the_newest_pytorch(scenario, newest_python, name):
    scenario(name, "run", python=newest_python)


@pytest.mark.parametrize(
    "name",
    [
        "figures.cudnn_benchmark",
        "forks.while_history_is_recorded",
        "forks.with_pools",
        "graphs.growing_pool",
        "libraries.hugging_face_trainer",
        "libraries.lightning",
    ],
)
def test_works(scenario, name):
    scenario(name, "run")


@pytest.mark.simulated
def test_monai(scenario):
    scenario("libraries.monai", "run", SIMGPU_BYTES="0")


@pytest.mark.parametrize("name", ["graphs.released_pools_yield", "processes.shared_tensors"])
def test_under_a_limit(scenario, name):
    scenario(name, "run", SNUG_LIMIT="1GiB")


@pytest.mark.parametrize("variable", ["PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"])
@pytest.mark.parametrize(
    "more", ["expandable_segments:True,max_split_size_mb:128", "backend:cudaMallocAsync"]
)
def test_pytorchs_own_settings_may_be_set(scenario, variable, more):
    settings = {variable: f"{more},per_process_memory_fraction:0.5"}
    assert scenario("figures.settings", "run", **settings).stdout.startswith("0.5 ")


@pytest.mark.simulated
def test_copies_without_peer_access(scenario):
    scenario("basics.two_devices", "run", SIMGPU_DEVICES="2", SIMGPU_PEER_ACCESS="0")


@pytest.mark.simulated
def test_peer_access_is_granted_when_needed(scenario):
    scenario("basics.many_devices", "run", SIMGPU_DEVICES="11")


@pytest.mark.alone
def test_caching_is_turned_off_by_pytorchs_variable(scenario):
    scenario("manners.never_caches", "run", PYTORCH_NO_CUDA_MEMORY_CACHING="1")


@pytest.mark.parametrize("name", ["processes.ddp", "processes.fsdp"])
def test_distributed_with_a_cap_for_each_rank(scenario, request, name):
    setup = {"ranks": 1 if request.config.getoption("--real-gpu") else 2, "SIMGPU_DEVICES": "2"}
    ours = scenario(name, "run", SNUG_LIMIT="0:1G,1:2G", **setup).stdout
    assert len(ours.splitlines()) >= 4 and ours == scenario(name, "native", **setup).stdout


@pytest.mark.alone
def test_nccl_has_room_on_a_full_card(scenario):
    scenario("processes.room_for_nccl", "run", ranks=1, SNUG_PREALLOCATE="100%")


def test_install_from_a_script(scenario):
    scenario("basics.out_of_memory", "installed", SNUG_LIMIT="1GiB")


def test_install_too_late_stops_the_program(on_gpu):
    program = "import torch, snugalloc; torch.ones(1).cuda(); snugalloc.install()"
    assert "already using the GPU" in on_gpu(sys.executable, "-c", program, status=1).stderr


def test_a_python_without_the_hooks_stops_at_the_gpu(on_gpu):
    program = "import torch; print('imported', flush=True); torch.ones(1).cuda()"
    done = on_gpu("snug", "run", sys.executable, "-I", "-c", program, status=1)
    assert done.stdout == "imported\n" and "without -I, -E or -S" in done.stderr
