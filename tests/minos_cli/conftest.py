import pytest

from tests.support.programs import python


@pytest.fixture
def minos(hosted, tmp_path):
    """Runs the command in a temporary folder, with TypeSafe pointed at the scripted server."""

    def run(*arguments, status=0, **options):
        options = {"cwd": tmp_path, "input": "", **options}
        done = python("-m", "minos_cli", *arguments, check=False, **options)
        assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stderr
        return done

    run.write = lambda name, text: (tmp_path / name).write_text(text, encoding="utf-8")
    return run
