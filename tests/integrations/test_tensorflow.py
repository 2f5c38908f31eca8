"""TensorFlow under `snug run`. The simulated card has 4 GiB, of which TensorFlow would take 2.5."""

import functools
import site
import sys

import pytest

pytestmark = pytest.mark.simulated
GROWTH, PER_DEVICE = "TF_FORCE_GPU_ALLOW_GROWTH", "TF_PER_DEVICE_MEMORY_LIMIT_MB"


@pytest.fixture
def run(under_snug):
    return functools.partial(under_snug, size="4GiB", SIMGPU_BYTES="0")


def test_keras_peaks_at_its_own_count_and_five_folds_hold_no_more_than_one(run):
    run("on_tensorflow.five_folds", SIMGPU_BYTES="1")


def test_keras_with_tensorflows_own_kernels_peaks_at_its_own_count(run):
    run("on_tensorflow.fit_without_xla", SIMGPU_BYTES="1")


@pytest.mark.parametrize(
    ("variables", "at_start", "cap"),
    [
        ({}, 0, 4096),
        ({GROWTH: " True", PER_DEVICE: "512"}, 0, 512),
        ({GROWTH: "false"}, 2560, 4096),
        ({GROWTH: "false", "SNUG_LIMIT": "1G"}, 1024, 1024),
        ({"TF_DEVICE_MIN_SYS_MEMORY_IN_MB": "1024"}, 0, 3072),
    ],
    ids=str,
)
def test_variables_keep_their_meaning(run, variables, at_start, cap):
    run("on_tensorflow.settings", at_start, cap, **variables)


@pytest.mark.parametrize(
    ("enable", "variables", "at_start"),
    [(True, {}, 0), (False, {}, 768), (False, {GROWTH: "1"}, 0)],
)
def test_set_memory_growth_yields_to_the_variable(run, enable, variables, at_start):
    run("on_tensorflow.memory_growth", enable, at_start, 768, **variables, **{PER_DEVICE: "768"})


def test_memory_limit_is_a_cap_under_which_it_grows(run):
    run("on_tensorflow.memory_limit", 640, 0)


def test_each_logical_device_has_its_own_limit(run):
    run("on_tensorflow.logical_devices", [256, 768, 512], [256, 768, 512])


def test_logical_devices_share_the_per_device_limit(run):
    run("on_tensorflow.logical_devices", [512, 1024], [256, 512], **{PER_DEVICE: "768"})


def test_a_sessions_fraction_is_a_cap(run):
    run("on_tensorflow.session_fraction", 0.125, 512)


@pytest.mark.parametrize("route", ["listing", "server", "cluster"])
def test_devices_are_on_snug_whoever_created_them(run, route):
    run("on_tensorflow.devices_created_by", route)


def test_only_devices_in_use_hold_memory_and_copies_arrive(run):
    run("on_tensorflow.two_devices", SIMGPU_DEVICES="3", SIMGPU_BYTES="1")


def test_pytorch_shares_the_heap_and_the_cap_but_not_tensorflows_limit(on_gpu, xla_python, root):
    """PyTorch comes first, as the order that would load the driver ahead of the shim."""
    folders = [str(root / "tests/programs"), *site.getsitepackages()]
    program = (
        f"import sys; sys.path += {folders!r}; import torch; torch.cuda.init();"
        "import on_tensorflow; on_tensorflow.beside_pytorch()"
    )
    snug = [sys.executable, "-m", "snugalloc", "run", "--limit=1GiB"]
    on_gpu(*snug, xla_python, "-c", program, SIMGPU_BYTES="0")


@pytest.mark.parametrize(
    ("name", "value"), [("TF_GPU_ALLOCATOR", "cuda_malloc"), (PER_DEVICE, "lots")]
)
def test_a_conflicting_variable_is_named(run, name, value):
    assert f"snug: {name}" in run("on_tensorflow.start", status=1, **{name: value}).stderr


def test_unified_memory_is_refused_by_name(run):
    done = run("on_tensorflow.unified_session", status=1)
    assert "snug: per_process_gpu_memory_fraction=2" in done.stderr


def test_tensorflow_without_a_gpu_is_unaffected(run):
    assert "CPU:0" in run("on_tensorflow.start", SIMGPU_DEVICES="0", TF_GPU_ALLOCATOR="bfc").stdout


def test_a_bypassed_shim_stops_the_program(on_gpu, xla_python):
    program = (
        "import ctypes; ctypes.CDLL('libcuda.so.1'); import snugalloc; snugalloc.install();"
        "import tensorflow as tf; print('imported'); tf.fill([4], 1.0)"
    )
    done = on_gpu(xla_python, "-c", program, status=1)
    assert done.stdout == "imported\n" and "libcuda.so.1 was loaded before" in done.stderr
