"""CuPy under `snug run`."""

import pytest


def test_arrays_come_from_snug_and_return_to_it(under_snug):
    under_snug("on_cupy.arrays")


@pytest.mark.parametrize(
    "variables", [{"SNUG_LIMIT": "512M"}, {"CUPY_GPU_MEMORY_LIMIT": "536870912"}]
)
def test_a_limit_gives_cupys_error_and_the_program_goes_on(under_snug, variables):
    under_snug("on_cupy.settings", 512, **variables)


def test_the_limit_of_cupys_pool_can_change(under_snug):
    under_snug("on_cupy.limit_of_the_pool")


def test_a_capture_allocates_from_cupys_pool_and_frees_later(under_snug):
    under_snug("on_cupy.capture")


@pytest.mark.simulated
def test_devices_in_use_reach_each_others_arrays(under_snug):
    under_snug("on_cupy.two_devices", SIMGPU_DEVICES="3")


@pytest.mark.simulated
def test_ctrl_c_ends_a_long_wait(under_snug):
    under_snug("on_cupy.ctrl_c", SNUG_LIMIT="1GiB", SIMGPU_BYTES="0")
