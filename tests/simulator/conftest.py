import subprocess

import pytest

PASSING_ON = """
#include <dlfcn.h>
#include <stddef.h>
#define ORIGINAL(name) dlsym(dlopen("libsnug.so", RTLD_LAZY | RTLD_NOLOAD), #name)
#define REAL(name) ((int (*)())ORIGINAL(name))
"""


@pytest.fixture
def planted(tmp_path):
    """Builds C functions into a library for LD_PRELOAD, where they replace snug's own."""

    def build(functions):
        library = tmp_path / "bug.so"
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library]
        subprocess.run(command, input=PASSING_ON + functions, text=True, check=True)
        return str(library)

    return build
