import subprocess

import pytest


@pytest.fixture
def shared_library(tmp_path):
    """Compiles C into a library of the given name, which may have folders."""

    def build(name, source, *options):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        command = ["cc", "-shared", "-fPIC", "-o", path, "-xc", "-", "-xnone", *options]
        subprocess.run(command, input=source, text=True, check=True)
        return path

    return build
