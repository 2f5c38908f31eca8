"""The build of the allocator class, with a compiler that is newer than the system's libstdc++.

The class is a few lines here, so that each build takes no time.
"""

import ctypes
import importlib.util
import shutil
import subprocess
from pathlib import Path

import pytest
from snugalloc.errors import UserError
from snugalloc.frameworks import pytorch_build

CLASS = """extern "C" const char *only_in_newer_versions();
extern "C" __attribute__((visibility("default"))) const char *snug_torch_install() {
    return only_in_newer_versions();
}"""
NEWER = 'const char *only_in_newer_versions(void) { return "works"; }'


@pytest.fixture
def torch(tmp_path, monkeypatch, shared_library):
    ctypes.CDLL("libstdc++.so.6")  # as PyTorch would have
    (tmp_path / "class").mkdir()
    (tmp_path / "class/allocator.cpp").write_text(CLASS)
    monkeypatch.setattr(pytorch_build, "SOURCES", tmp_path / "class")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("CXX", f"c++ -Wl,--as-needed -B{tmp_path}/newer -L{tmp_path}/newer")
    shared_library("newer/libstdc++.so", NEWER, "-Wl,-soname,libstdc++.so.6")
    return Path(importlib.util.find_spec("torch").origin).parent


def test_what_the_system_lacks_is_copied_and_a_bad_cached_build_is_replaced(torch, tmp_path):
    bad = pytorch_build.built_class(torch)
    with pytest.raises(OSError, match="only_in_newer_versions"):
        ctypes.CDLL(bad)
    member = tmp_path / "newer.o"
    subprocess.run(
        ["cc", "-fPIC", "-c", "-xc", "-", "-o", member], input=NEWER.encode(), check=True
    )
    subprocess.run([shutil.which("ar"), "rc", tmp_path / "newer/libstdc++.a", member], check=True)
    assert pytorch_build.loaded_class(torch).snug_torch_install() == b"works"


def test_a_build_that_does_not_load_is_explained_and_not_kept(torch, tmp_path):
    with pytest.raises(UserError, match=r"does not load.*only_in_newer_versions.*Set CXX"):
        pytorch_build.loaded_class(torch)
    assert [each.suffix for each in (tmp_path / "cache/snug/pytorch").iterdir()] == [".lock"]
