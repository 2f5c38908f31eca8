"""The explanation, idle release and overflow, with real PyTorch."""

import re

import pytest


@pytest.mark.alone
def test_an_idle_server_starves_a_trainer_who_learns_why(scenario):
    report = scenario("shortage.idle_server", "run").stdout
    assert "OutOfMemoryError: CUDA out of memory" in report and "Other processes hold" in report
    assert "Verdict: another process" in report and "--idle-release" in report


@pytest.mark.simulated
def test_the_other_process_is_named_where_nvml_is_there(scenario):
    report = scenario("shortage.idle_server", "run", SIMGPU_PROCESS="graphics").stdout
    assert re.search(r"the largest is process SERVER: python[\d.]* programs\)", report)
    report = scenario("shortage.idle_server", "run", SIMGPU_NO_NVML="1").stdout
    assert "any other processes hold 8.0" in report and "Verdict: another process" in report


@pytest.mark.alone
def test_an_idle_server_gives_its_memory_to_a_trainer(scenario):
    scenario("shortage.idle_server", "run", SNUG_IDLE_RELEASE="0.5")


def test_overflow_keeps_every_byte_and_says_so_once(scenario):
    done = scenario("shortage.overflow", "run", SNUG_LIMIT="256M", SNUG_OVERFLOW="1G")
    assert done.stderr.count("overflow to host memory") == 1


def test_training_in_overflow_matches_pytorchs_own(scenario):
    common = {"CUBLAS_WORKSPACE_CONFIG": ":4096:8", "SIMGPU_BYTES": "0"}
    ours = scenario(
        "models.language_model", "run", SNUG_LIMIT="1100M", SNUG_OVERFLOW="4G", **common
    )
    assert "overflow to host memory" in ours.stderr
    assert ours.stdout == scenario("models.language_model", "native", **common).stdout
