"""What programs see of the simulator through its stand-ins for the CUDA runtime and NVML."""

import pytest

pytestmark = pytest.mark.simulated


def test_doctor_passes_with_the_default_settings(on_gpu):
    assert "bytes survive remapped" in on_gpu("snug", "doctor", SIMGPU_BYTES="").stdout


def test_pytorchs_own_allocator_on_the_newest_pytorch(scenario, newest_python):
    scenario("own_allocator.everything", "native", python=newest_python)


@pytest.mark.parametrize(
    ("kind", "counts"), [("", "1 0 0"), ("graphics", "0 1 0"), ("mps", "0 0 1")]
)
def test_nvml_lists_each_kind_of_process_in_its_own_call(on_gpu, kind, counts):
    program = """if True:
        import ctypes
        runtime, processes = ctypes.CDLL("libsimruntime.so"), ctypes.create_string_buffer(1024)
        assert not runtime.cudaFree(None)
        for name in ("Compute", "Graphics", "MPSCompute"):
            call, count = runtime[f"nvmlDeviceGet{name}RunningProcesses_v3"], ctypes.c_uint(8)
            assert not call(None, ctypes.byref(count), processes)
            print(count.value)
    """
    assert on_gpu("python3", "-c", program, SIMGPU_PROCESS=kind).stdout.split() == counts.split()
