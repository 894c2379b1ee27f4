"""The last release, unpacked from this repository's history."""

import io
import os
import subprocess
import tarfile

import pytest

from tests.support.programs import ROOT, python

RELEASED = "5b0462c"


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    try:
        command = ["git", "archive", RELEASED]
        archive = subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"git has no commit {RELEASED} here")
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return folder


@pytest.fixture
def old(released, tmp_path):
    """Runs Python on the released code."""

    def run(*arguments):
        path = os.pathsep.join([str(released), str(released / "examples")])
        return python(*arguments, cwd=tmp_path, env={"PYTHONPATH": path}).stdout

    assert run("-c", "import minos_core; print(minos_core.__file__)").startswith(str(released))
    return run


@pytest.fixture
def new(released, tmp_path):
    """Runs Python on today's code, with the released examples at hand."""

    def run(*arguments):
        path = os.pathsep.join([str(ROOT), str(released / "examples")])
        return python(*arguments, cwd=tmp_path, env={"PYTHONPATH": path}).stdout

    return run
