"""Each release, unpacked from this repository's history."""

import io
import os
import subprocess
import tarfile

import pytest

from tests.support.programs import ROOT, python

FIRST, SECOND, LATEST = "5b0462c", "fd62419", "93a80a9"
_FIRST, _SECOND = (pytest.param(commit, marks=pytest.mark.slow) for commit in (FIRST, SECOND))
since_the_second = pytest.mark.parametrize("released", [_SECOND, LATEST], indirect=True)
the_latest = pytest.mark.parametrize("released", [LATEST], indirect=True)


@pytest.fixture(scope="session", params=[_FIRST, _SECOND, LATEST])
def released(request, tmp_path_factory):
    commit = request.param
    try:
        command = ["git", "archive", commit]
        archive = subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"git has no commit {commit} here")
    folder = tmp_path_factory.getbasetemp() / commit
    if not folder.exists():  # the same path each time, so that it is compiled only once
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
