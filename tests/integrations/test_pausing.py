import pytest


def test_pytorchs_tensors_and_graphs_survive(scenario):
    scenario("pausing.pytorch", "run")


@pytest.mark.parametrize(
    "framework", ["jax", "cupy", pytest.param("tensorflow", marks=pytest.mark.simulated)]
)
def test_the_other_frameworks_arrays_survive(under_snug, framework):
    under_snug(f"pausing.{framework}")
