import shutil
import subprocess

import pytest


@pytest.mark.parametrize(
    ("file", "header"),
    [("allocator/heap/wrong.h", "policy/budget.h"), ("integrations/shim/wrong.c", "heap/heap.h")],
)
def test_an_include_against_the_order_stops_the_build(root, tmp_path, file, header):
    shutil.copy(root / "cmake/Layers.cmake", tmp_path)
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.18)\nproject(it NONE)\ninclude(Layers.cmake)\n"
    )
    (tmp_path / file).parent.mkdir(parents=True)

    def configure(included):
        (tmp_path / file).write_text(f'#include "{included}"\n')
        command = ["cmake", "-S", tmp_path, "-B", tmp_path / "build"]
        return subprocess.run(command, capture_output=True, text=True)

    assert configure("base/common.h").returncode == 0
    refused = configure(header)
    assert refused.returncode and header in refused.stderr
