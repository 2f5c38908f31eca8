"""JAX under `snug run`. The simulated card has 2 GiB."""

import subprocess
import sys

import pytest

simulated = pytest.mark.simulated


def test_a_jitted_training_loop_peaks_at_jaxs_own_count(under_snug):
    under_snug("on_jax.train")


@simulated
@pytest.mark.parametrize(
    ("variables", "at_start", "cap"),
    [
        ({}, 0, 2048),
        ({"XLA_CLIENT_MEM_FRACTION": ".25"}, 0, 512),
        (
            {"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.5", "XLA_PYTHON_CLIENT_PREALLOCATE": "FALSE "},
            0,
            1024,
        ),
        ({"XLA_PYTHON_CLIENT_PREALLOCATE": "True"}, 1536, 2048),
        ({"XLA_PYTHON_CLIENT_PREALLOCATE": "1", "XLA_CLIENT_MEM_FRACTION": "0.25"}, 512, 512),
        ({"XLA_PYTHON_CLIENT_PREALLOCATE": "true", "SNUG_LIMIT": "640M"}, 640, 640),
        ({"TF_PER_DEVICE_MEMORY_LIMIT_MB": "384", "XLA_CLIENT_MEM_FRACTION": "0.5"}, 0, 384),
    ],
    ids=str,
)
def test_settings_keep_their_meaning(under_snug, variables, at_start, cap):
    under_snug("on_jax.settings", at_start, cap, SIMGPU_BYTES="0", **variables)


def test_a_fraction_caps_any_card(under_snug):
    under_snug("on_jax.fraction_of_any_card", 0.0625, size="8GiB", XLA_CLIENT_MEM_FRACTION="0.0625")


def test_the_program_goes_on_after_running_out(under_snug):
    done = under_snug("on_jax.out_of_memory_and_on", SNUG_LIMIT="1G")
    assert "Verdict: your cap" in done.stderr


def test_a_second_client_reuses_the_memory_of_the_first(under_snug):
    under_snug("on_jax.second_client")


@simulated
@pytest.mark.parametrize("peer_access", ["1", "0"])
def test_only_devices_in_use_hold_memory_and_copies_arrive(under_snug, peer_access):
    under_snug("on_jax.two_devices", SIMGPU_DEVICES="3", SIMGPU_PEER_ACCESS=peer_access)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("XLA_PYTHON_CLIENT_ALLOCATOR", "platform"),
        ("TF_FORCE_UNIFIED_MEMORY", "1"),
        ("XLA_CLIENT_MEM_FRACTION", "4"),
        ("XLA_PYTHON_CLIENT_PREALLOCATE", "maybe"),
    ],
)
def test_a_conflicting_setting_is_named(under_snug, name, value):
    assert f"snug: {name}" in under_snug("on_jax.start", status=1, **{name: value}).stderr


def test_jax_on_the_cpu_is_unaffected(under_snug):
    done = under_snug("on_jax.start", JAX_PLATFORMS="cpu", XLA_PYTHON_CLIENT_ALLOCATOR="platform")
    assert "Cpu" in done.stdout


@pytest.mark.parametrize(
    ("first", "reason"),
    [
        ("import ctypes; ctypes.CDLL('libcuda.so.1')", "libcuda.so.1 was loaded before"),
        ("import jax; jax.devices()", "before snugalloc.install()"),
    ],
)
def test_a_bypassed_shim_stops_the_program(on_gpu, xla_python, first, reason):
    program = f"{first}; import snugalloc; snugalloc.install(); import jax; jax.devices()"
    done = on_gpu(xla_python, "-c", program, status=1, XLA_PYTHON_CLIENT_PREALLOCATE="false")
    assert reason in done.stderr


def test_install_and_settings_in_the_script_work(on_gpu, xla_python, root):
    program = (
        "import snugalloc; snugalloc.install(); import on_jax, os;"
        "os.environ['TF_PER_DEVICE_MEMORY_LIMIT_MB'] = '256'; on_jax.settings(0, 256)"
    )
    folder = root / "tests/programs"
    on_gpu(xla_python, "-c", f"import sys; sys.path.insert(0, {str(folder)!r}); {program}")


@simulated
def test_a_machine_without_a_driver_is_unaffected(on_gpu, xla_python):
    snug = ["env", "-u", "LD_PRELOAD", "-u", "LD_LIBRARY_PATH", sys.executable, "-m", "snugalloc"]
    program = "import jax; print(int(jax.numpy.arange(5).sum()))"
    done = on_gpu(*snug, "run", xla_python, "-c", program, CUDA_VISIBLE_DEVICES="")
    assert done.stdout == "10\n"


def test_overflow_lets_it_finish_beyond_the_limit(under_snug):
    under_snug("on_jax.overflow", SNUG_LIMIT="128M", SNUG_OVERFLOW="512M")


def test_a_library_that_links_to_the_driver_loads_behind_the_shim(on_gpu, root, tmp_path):
    """As Triton's does."""
    library = tmp_path / "linked.so"
    source = "int cuInit(unsigned); int start(void) { return cuInit(0); }"
    driver = root / "build/site/snugalloc/simulator/libcuda.so.1"
    command = ["cc", "-shared", "-fPIC", "-Wl,-z,now", "-o", library, "-xc", "-", "-xnone", driver]
    subprocess.run(command, input=source, text=True, check=True)
    program = "import ctypes, sys; from snugalloc import binding; binding.load_shim(); "
    on_gpu(sys.executable, "-c", program + "sys.exit(ctypes.CDLL(sys.argv[1]).start())", library)
