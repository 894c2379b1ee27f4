import pytest

from tests.support.programs import python
from tests.support.server import echo
from tests.support.tickets import KEY


@pytest.fixture
def minos(server, tmp_path, monkeypatch):
    """Runs the command in a temporary folder, with TypeSafe pointed at the scripted server."""
    server.default = echo
    monkeypatch.setenv("TYPESAFE_API_KEY", KEY)
    monkeypatch.setenv("TYPESAFE_BASE_URL", server.url)

    def run(*arguments, status=0, **options):
        options = {"cwd": tmp_path, "input": "", **options}
        done = python("-m", "minos_cli", *arguments, check=False, **options)
        assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stderr
        return done

    return run
