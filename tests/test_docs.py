import re
import shlex
import shutil

import pytest

from tests.support.pages import blocks, commands
from tests.support.programs import ROOT, python
from tests.support.tickets import KEY, PNG

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture
def folder(hosted, tmp_path, monkeypatch):
    """What a reader has at hand, with every provider that the docs call on loopback."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "receipt.png").write_bytes(PNG)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "examples"))
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", hosted.url)
    return tmp_path


@each([page for page in PAGES if blocks(page, "python")])
def test_the_python_examples_run(page, folder, request, monkeypatch):
    program = "\n".join(blocks(page, "python"))
    if "REDIS_URL" in program:
        monkeypatch.setenv("REDIS_URL", request.getfixturevalue("redis").url)
    if "Local(" in program:
        request.getfixturevalue("small_model")
    done = python("-c", program, cwd=folder, check=False)
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr


@each([page for page in PAGES if commands(page)])
def test_the_commands_run(page, folder):
    for command in commands(page):
        assert python("-m", "minos_cli", *shlex.split(command), cwd=folder).stdout


@each(PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"{page.name})" not in readme] == []
