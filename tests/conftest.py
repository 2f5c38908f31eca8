import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


def pytest_addoption(parser):
    parser.addoption("--traces", action="append", default=[], help="a folder of further traces")
    parser.addoption("--real-gpu", action="store_true", help="run programs without the simulator")


def pytest_configure(config):
    # A shell's background job ignores Ctrl-C, and the programs under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config.addinivalue_line("markers", "simulated: needs what only the simulator can do")
    config.addinivalue_line("markers", "alone: measures or fills the whole card")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--real-gpu"):
        items[:] = [item for item in items if not item.get_closest_marker("simulated")]


def pytest_generate_tests(metafunc):
    if "trace" in metafunc.fixturenames:
        traces = []
        for folder in [
            ROOT / "bench/traces",
            ROOT / "bench/workloads/tuning",
            *metafunc.config.getoption("--traces"),
        ]:
            found = sorted([*Path(folder).glob("*.trace*"), *Path(folder).glob("*/*.snug.xz")])
            assert found, f"{folder} holds no traces"
            traces += found
        metafunc.parametrize("trace", traces, ids=lambda path: path.name.split(".")[0])


@pytest.fixture
def root():
    return ROOT


@pytest.fixture
def on_gpu(request):
    """Runs a command on a simulated GPU, or the real one, and expects `status`, if any."""

    def run(*command, size="12GiB", status=0, **variables):
        simulate = [] if request.config.getoption("--real-gpu") else [ROOT / "bench/simulate", size]
        done = subprocess.run(
            [*simulate, *command],
            env={**os.environ, "SIMGPU_BYTES": "1", **variables},
            capture_output=True,
            text=True,
            timeout=900,
        )
        assert status in (None, done.returncode), done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def scenario(on_gpu):
    """Runs `module.function` of tests/programs in a fresh process, on a route."""

    def run(name, route, ranks=0, python=sys.executable, **keywords):
        launcher = ["snug", "run"] if route == "run" else []
        torchrun = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}"]
        program = [*(torchrun if ranks else []), ROOT / "tests/programs", name, route]
        return on_gpu(*launcher, python, *program, **keywords)

    return run


def _python_of(environment):
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    python = cache / "snug" / environment / "bin/python"
    assert python.exists(), f"{python} is missing; tests/run installs it"
    return python


@pytest.fixture
def newest_python():
    """The Python that has the newest PyTorch."""
    return _python_of("torch-newest")


@pytest.fixture
def xla_python(request):
    """The Python that has TensorFlow, JAX and CuPy."""
    if request.config.getoption("--real-gpu") and "REHEARSAL" not in os.environ:
        return sys.executable
    return _python_of("tensorflow-jax")


@pytest.fixture
def under_snug(on_gpu, xla_python):
    """Runs `module.function` of programs under `snug run`."""

    def run(name, *arguments, size="2GiB", **keywords):
        snug = [sys.executable, "-m", "snugalloc", "run"]
        command = [xla_python, ROOT / "tests/programs/call.py", name, *map(repr, arguments)]
        return on_gpu(*snug, *command, size=size, **keywords)

    return run
