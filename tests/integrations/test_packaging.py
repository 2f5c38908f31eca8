"""Installs snug as users do, and uses it from outside the checkout."""

import os
import shutil
import subprocess
import sys

import pytest

CLIENT = """
#include <snug.h>
#include <stdio.h>
int main(void) {
    void *ptr;
    if (snug_alloc(&ptr, 1000, 0, NULL) == SNUG_OK) return snug_free(ptr);
    puts(snug_last_error());
    return 1;
}
"""
CLIENT_PROJECT = """
cmake_minimum_required(VERSION 3.18)
project(client C)
find_package(snug 0.1 REQUIRED)
add_executable(client client.c)
target_link_libraries(client snug::snug)
"""


def run(*command, status=0, **keywords):
    variables = {
        **os.environ,
        "PYTHONPATH": "",
        "CUDA_VISIBLE_DEVICES": "",
        **keywords.pop("env", {}),
    }
    done = subprocess.run(command, capture_output=True, text=True, env=variables, **keywords)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture
def repository(root, tmp_path):
    """The working tree as a repository of its own."""
    copy = tmp_path / "source"
    for name in run("git", "ls-files", "-coz", "--exclude-standard", cwd=root).split("\0"):
        if (root / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(root / name, copy / name)
    run("git", "init", cwd=copy)
    run("git", "add", ".", cwd=copy)
    run("git", "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-mx", cwd=copy)
    return copy


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip_install(repository, tmp_path, source):
    run(sys.executable, "-m", "venv", tmp_path / "env")
    programs = tmp_path / "env/bin"
    if source == "wheel":
        without_toolkit = "--config-settings=cmake.define.SNUG_USE_TOOLKIT=OFF"
        log = run(programs / "pip", "wheel", "-v", without_toolkit, "-w", tmp_path, repository)
        assert "site-packages/nvidia/" in log
        run(programs / "pip", "install", *tmp_path.glob("snugalloc-*-py3-none-*.whl"))
    else:
        run(programs / "pip", "install", f"git+file://{repository}")
    trace = shutil.copy(repository / "bench/traces/unet3d_kfold.trace.xz", tmp_path)
    shutil.rmtree(repository)
    assert "simulated GPU" in run(programs / "snug", "replay", trace, cwd=tmp_path)
    program = "import ctypes, snugalloc; ctypes.CDLL(snugalloc.library_path()).snug_torch_malloc"
    run(programs / "python", "-c", program, cwd=tmp_path)


def test_cmake_install(root, tmp_path, on_gpu):
    prefix = tmp_path / "prefix"
    run("cmake", "-S", root, "-B", tmp_path / "build", "-DCMAKE_INSTALL_LIBDIR=lib")
    run("cmake", "--build", tmp_path / "build")
    run("cmake", "--install", tmp_path / "build", "--prefix", prefix)
    library = prefix / "lib/libsnug.so"
    exported = [
        line.split()[-1] for line in run("nm", "-D", "--defined-only", library).splitlines()
    ]
    assert "snug_alloc" in exported and all(name.startswith("snug_") for name in exported)
    assert "libcu" not in run("readelf", "-d", library)

    (tmp_path / "client.c").write_text(CLIENT)
    (tmp_path / "CMakeLists.txt").write_text(CLIENT_PROJECT)
    run("cmake", "-S", tmp_path, "-B", tmp_path / "out", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "out")
    on_gpu(tmp_path / "out/client")
    complaint = run(tmp_path / "out/client", status=1)
    assert "no NVIDIA driver was found" in complaint or "CUDA_ERROR_NO_DEVICE" in complaint

    search = {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    flags = run("pkg-config", "--cflags", "--libs", "snug", env=search).split()
    run("cc", tmp_path / "client.c", *flags, f"-Wl,-rpath,{prefix}/lib", "-o", tmp_path / "plain")
    on_gpu(tmp_path / "plain")
