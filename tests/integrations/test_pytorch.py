"""Real PyTorch on snug. The scenarios, with their own assertions, are in programs/."""

import sys

import pytest


@pytest.fixture(params=["pluggable", "run"])
def route(request):
    return request.param


@pytest.mark.parametrize("model", ["unet", "language_model"])
def test_training_under_a_cap_matches_pytorchs_own(scenario, route, model):
    common = {"CUBLAS_WORKSPACE_CONFIG": ":4096:8", "SIMGPU_BYTES": "0"}
    ours = scenario(f"models.{model}", route, SNUG_LIMIT="4GiB", **common).stdout
    assert len(ours.split()) == 8
    assert ours == scenario(f"models.{model}", "native", **common).stdout


@pytest.mark.simulated
def test_a_fixed_step_maps_nothing_once_warm(scenario, route):
    scenario("models.fixed_shape", route)


@pytest.mark.alone
def test_the_fragmented_card(scenario, route):
    failure = scenario("basics.fragmented_card", "native", size="11.76GiB", status=1).stderr
    assert "Tried to allocate 1.83 GiB" in failure and "6.59 GiB is allocated" in failure
    scenario("basics.fragmented_card", route, size="11.76GiB")


def test_out_of_memory_can_be_caught(scenario, route):
    scenario("basics.out_of_memory", route, SNUG_LIMIT="1GiB")


def test_a_fraction_binds_from_the_start_and_under_the_limit(scenario, route):
    scenario("basics.fraction", route, SNUG_LIMIT="4GiB")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("empty_cache", marks=pytest.mark.alone),
        "record_stream",
        "unrecorded_consumer",
        "external_stream",
    ],
)
def test_basics(scenario, route, name):
    assert "not freed" not in scenario(f"basics.{name}", route).stderr


@pytest.mark.simulated
def test_ctrl_c_ends_a_long_wait(scenario, route):
    scenario("basics.ctrl_c", route, SNUG_LIMIT="1GiB", SIMGPU_BYTES="0")


def test_threads_fork_and_exit(scenario, route):
    assert "not freed" not in scenario("forks.while_threads_allocate", route).stderr


@pytest.mark.simulated
def test_the_newest_pytorchs_pluggable_allocator_survives_forks(scenario, newest_python):
    scenario("forks.while_threads_allocate", "pluggable", python=newest_python)


@pytest.mark.simulated
def test_copies_between_peers(scenario, route):
    scenario("basics.two_devices", route, SIMGPU_DEVICES="2")


@pytest.mark.simulated
def test_pluggable_copies_without_peer_access_fail_with_the_cause(scenario):
    device = {"SIMGPU_DEVICES": "2", "SIMGPU_PEER_ACCESS": "0"}
    assert (
        "no peer access" in scenario("basics.two_devices", "pluggable", status=1, **device).stderr
    )


def test_what_the_pluggable_route_cannot_do_raises(scenario):
    scenario("basics.pluggable_refusals", "pluggable")


def test_a_bad_limit_stops_the_program(scenario):
    failure = scenario("basics.empty_cache", "pluggable", status=1, SNUG_LIMIT="8000").stderr
    assert 'RuntimeError: snug: SNUG_LIMIT="8000" is not understood' in failure


def test_a_misspelt_variable_gets_the_nearest_name(scenario):
    warning = scenario("basics.record_stream", "pluggable", SNUG_LIMT="1G").stderr
    assert "SNUG_LIMT is unknown and has no effect; the nearest variable is SNUG_LIMIT" in warning


def test_the_path_may_be_taken_before_torch_is_imported(on_gpu):
    program = """if True:
        import snugalloc
        path = snugalloc.library_path()
        import torch
        from torch.cuda import memory
        snug = memory.CUDAPluggableAllocator(path, "snug_torch_malloc", "snug_torch_free")
        memory.change_current_allocator(snug)
        memory.set_per_process_memory_fraction(0.001)
        torch.empty(1 << 28, device="cuda")
    """
    assert "memory fraction" in on_gpu(sys.executable, "-c", program, status=1).stderr
