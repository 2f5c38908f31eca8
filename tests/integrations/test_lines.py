"""The lines in snug's messages, with real frameworks."""

import json
import re

import pytest

pytestmark = pytest.mark.simulated
SMALL_CARD = {"size": "4GiB", "SIMGPU_BYTES": "0"}


def test_each_cause_gets_its_verdict_and_a_leak_its_warning(scenario):
    log = scenario("lines.verdicts", "run", **SMALL_CARD).stderr
    assert log.count("will fill it in about") == 1 and "in _summed_losses" in log


@pytest.mark.parametrize("name", ["kinds_modules_and_threads", "a_notebook", "options_that_change"])
def test_from_python(scenario, name):
    assert "will fill it" not in scenario(f"lines.{name}", "installed", **SMALL_CARD).stderr


def test_layers_that_are_no_modules_are_no_steps(scenario):
    log = scenario("lines.layers_that_are_no_modules", "run", **SMALL_CARD).stderr
    healthy, _, leaking = log.partition("the healthy steps are over")
    assert "will fill it" not in healthy and "will fill it" in leaking


def test_keras_layers_and_a_tape_are_no_steps_either(under_snug):
    log = under_snug("on_tensorflow.deep_steps", **SMALL_CARD).stderr
    assert "Verdict: the job is too large" in log and "will fill it" not in log
    assert re.search(
        r"Asked for by .*on_tensorflow.py:\d+ in deep_steps.*activations in Dense", log
    )


def test_jax_has_lines_and_its_deep_step_is_no_leak(under_snug):
    log = under_snug("on_jax.deep_step_and_leak", **SMALL_CARD).stderr
    assert re.search(r"Verdict: .*like a leak.*on_jax.py:\d+ in deep_step_and_leak", log)
    assert log.count("will fill it") == 1


def test_the_newest_pytorch_names_modules_and_nodes(scenario, newest_python):
    scenario("lines.kinds_modules_and_threads", "run", python=newest_python, **SMALL_CARD)


def test_cupy_has_lines_too(under_snug):
    log = under_snug("on_cupy.leak", status=1, **SMALL_CARD).stderr
    assert re.search(r"Verdict: .*looks like a leak.*on_cupy.py:\d+ in block, from ", log)


def test_measure_stops_after_the_optimisers_step_on_a_card_that_is_too_small(on_gpu, root):
    job = ["python", root / "tests/programs", "lines.endless_training", "run"]
    flags = ["--json", "--steps", "2", "--limit", "2G"]
    lines = on_gpu("snug", "measure", *flags, *job, **SMALL_CARD).stdout.splitlines()
    found = json.loads(lines[-1])
    assert lines.count("step") == 2 and 2 << 30 < found["peak_bytes"] < found["needs_bytes"]
    assert {"activations", "optimiser state"} <= {line["kind"] for line in found["lines"]}
