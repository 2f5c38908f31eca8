"""`snug run` itself, and the build of the allocator class."""

import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from snugalloc.frameworks import pytorch_build, pytorch_mover

BACKEND = "import torch; print(torch.cuda.get_allocator_backend())"


def start(*arguments, **variables):
    pipe = subprocess.PIPE
    return subprocess.Popen(
        [shutil.which("snug"), *arguments],
        env={**os.environ, **variables},
        stdout=pipe,
        stderr=pipe,
        text=True,
        start_new_session=True,
    )


def snug(*arguments, status=0, **variables):
    process = start(*arguments, **variables)
    output, errors = process.communicate()
    assert process.returncode == status, output + errors
    return output + errors


def test_arguments_and_status_pass_untouched():
    arguments = ["--limit", "a b", "", "$HOME;*", "--", "-h"]
    shown = snug(
        "run",
        "--limit",
        "8 gb",
        "sh",
        "-c",
        'printf "[%s]" "$SNUG_LIMIT" "$@"; exit 7',
        "sh",
        *arguments,
        status=7,
    )
    assert shown == "".join(f"[{each}]" for each in ["8 gb", *arguments])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGPIPE, signal.SIGXFSZ])
def test_signals_reach_the_command_itself(number):
    process = start("run", "--", "sh", "-c", "ulimit -c 0; echo $$; exec sleep 60")
    assert int(process.stdout.readline()) == process.pid
    process.send_signal(number)
    process.communicate()
    assert process.returncode == -number


def test_the_version_is_the_projects(root):
    version = snug("--version").removeprefix("snug ").strip()
    assert f"project(snug VERSION {version} " in (root / "CMakeLists.txt").read_text()


def test_mistakes_are_named():
    assert 'SNUG_LIMIT="8000" is not understood' in snug("run", "--limit", "8000", "true", status=2)
    assert "did you mean --limit?" in snug("run", "--limt", "8G", "true", status=2)
    assert "did you mean --html?" in snug("report", "run.snug", "--htlm", status=2)
    assert "did you mean doctor?" in snug("docter", status=2)
    assert "give a command" in snug("run", status=2)
    assert "try: snug run python train.py" in snug("run", "train.py", status=127)


def test_a_users_own_sitecustomize_is_kept_and_no_framework_is_imported(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MINE = 1")
    program = (
        "import sys, sitecustomize; print(sitecustomize.MINE, {'torch', 'ctypes'} & {*sys.modules})"
    )
    path = f"{tmp_path}:{os.environ['PYTHONPATH']}"
    assert snug("run", "snug", "run", sys.executable, "-c", program, PYTHONPATH=path) == "1 set()\n"


def test_another_environments_python_gets_snug_and_others_do_not():
    only_the_hooks = 'PYTHONPATH="${PYTHONPATH%%:*}" exec "$@"'
    assert (
        snug("run", "sh", "-c", only_the_hooks, "sh", sys.executable, "-c", BACKEND).count("snug\n")
        == 1
    )
    assert subprocess.check_output([sys.executable, "-c", BACKEND], text=True) == "native\n"


@pytest.mark.parametrize(
    ("launcher", "first"), [(["snug", "run"], ""), ([], "import snugalloc; snugalloc.install()")]
)
def test_children_whose_path_is_made_up_get_snug(tmp_path, launcher, first):
    (tmp_path / "sitecustomize.py").write_text("")
    program = f"""{first}
import os, subprocess, sys
def child(variables): subprocess.run([sys.executable, "-c", {BACKEND!r}], env=variables, check=True)
child({{**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}})
from torch._inductor.utils import python_subprocess_env
sys.path.insert(0, {str(tmp_path)!r})
child(python_subprocess_env())
"""
    output = subprocess.check_output([*launcher, sys.executable, "-c", program], text=True)
    assert output == "snug\nsnug\n"


def test_the_build_survives_a_kill_eight_ranks_no_toolkit_and_no_home(tmp_path):
    (tmp_path / "home").write_text("a file, so that even root cannot write below it")
    variables = {
        "HOME": str(tmp_path / "home"),
        "XDG_CACHE_HOME": "",
        "TMPDIR": str(tmp_path),
        "CUDA_HOME": str(tmp_path / "absent"),
    }
    command = ["run", sys.executable, "-c", BACKEND]
    killed = start(*command, **variables)
    assert "building its allocator for PyTorch" in killed.stderr.readline()
    time.sleep(1)
    os.killpg(killed.pid, signal.SIGKILL)
    killed.communicate()

    ranks = [rank.communicate() for rank in [start(*command, **variables) for _ in range(8)]]
    assert [output for output, _ in ranks] == ["snug\n"] * 8
    assert sum("building" in errors for _, errors in ranks) == 1
    assert len(list(tmp_path.glob("snug-*/*.so"))) == 1


def test_without_a_compiler_it_says_what_to_install(tmp_path):
    variables = {"XDG_CACHE_HOME": str(tmp_path), "TMPDIR": str(tmp_path), "PATH": "", "CXX": ""}
    assert "apt install g++" in snug("run", sys.executable, "-c", BACKEND, status=1, **variables)


def test_doctor_builds_ahead_without_a_gpu(tmp_path):
    variables = {"XDG_CACHE_HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    # The mover takes long to compile, so this one comes from the usual cache.
    torch = Path(importlib.util.find_spec("torch").origin).parent
    mover = pytorch_build.built_class(torch, part=pytorch_mover.MOVER)
    (tmp_path / "snug/pytorch").mkdir(mode=0o700, parents=True)
    copy = shutil.copy(mover, tmp_path / "snug/pytorch")
    report = snug("doctor", status=1, CUDA_VISIBLE_DEVICES="", **variables)
    assert "nvidia-smi" in report and report.count(f"ready ({tmp_path}") == 2 and copy in report
    assert snug("run", sys.executable, "-c", BACKEND, PATH="", **variables) == "snug\n"


def test_doctor_passes_on_a_sound_device(on_gpu):
    report = on_gpu("snug", "doctor", "--limit", "50%", SIMGPU_DEVICES="2").stdout
    assert report.count("remapped and aliased memory") == 2 and "SNUG_LIMIT=50%" in report
    assert report.count("bytes survive in host memory") == 2 and sys.executable in report


@pytest.mark.parametrize(
    ("device", "words"),
    [
        ({"SIMGPU_BYTES": "0"}, "SNUG_ALIASING=off"),
        ({"SIMGPU_DRIVER_VERSION": "11020"}, "upgrade to one for CUDA 11.4"),
        ({"SNUG_LIMIT": "lots"}, "8GiB"),
        ({"SIMGPU_HOST_BACKING": "lies", "SNUG_OVERFLOW": "1G"}, "FAILED   Overflow"),
    ],
)
def test_doctor_gives_a_remedy(on_gpu, device, words):
    assert words in on_gpu("snug", "doctor", status=1, **device).stdout


def test_processes_share_one_simulated_card(on_gpu):
    program = """if True:
        import subprocess, sys, torch
        print(torch.cuda.mem_get_info()[0] >> 30, flush=True)
        held = torch.empty(5 << 30, dtype=torch.uint8, device="cuda")
        if sys.argv[1:]:
            subprocess.run([sys.executable, "-c", sys.argv[1]], check=True)
            print(torch.cuda.mem_get_info()[0] >> 30)
    """
    assert on_gpu(sys.executable, "-c", program, program).stdout.split() == ["12", "7", "7"]
