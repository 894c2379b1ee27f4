import re
import shlex
import shutil

import pytest

from tests.support.clinc150 import write_queries
from tests.support.pages import blocks, commands
from tests.support.programs import ROOT, python
from tests.support.tickets import KEY, PNG

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
SLOW = {"batches", "calibration", "evaluation", "packing", "records", "shares", "tutorial"}


def each(pages, slow=()):
    cases = [pytest.param(page, marks=[pytest.mark.slow] * (page.stem in slow)) for page in pages]
    return pytest.mark.parametrize("page", cases, ids=lambda page: page.name)


@pytest.fixture
def folder(hosted, tmp_path, monkeypatch):
    """What a reader has at hand, with every provider that the docs call on loopback."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "receipt.png").write_bytes(PNG)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", hosted.url)
    return tmp_path


@each([page for page in PAGES if blocks(page, "python") or commands(page)], SLOW)
def test_the_examples_run_in_order(page, folder, request, monkeypatch):
    program, text = "\n".join(blocks(page, "python")), page.read_text("utf-8")
    if page.name == "tutorial.md":
        write_queries(folder)
    if "REDIS_URL" in program:
        monkeypatch.setenv("REDIS_URL", request.getfixturevalue("redis").url)
    if "Local(" in program:  # the smaller model, which the other tests have fetched
        program = program.replace("Local(", f"Local({request.getfixturevalue('small_model')!r}, ")
    if "Local(" in program or "minos learn" in "".join(blocks(page, "sh")):
        request.getfixturevalue("encoder")

    def run_program():
        done = python("-c", program, cwd=folder, check=False)
        assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr

    def run_commands():
        for command in commands(page):
            assert python("-m", "minos_cli", *shlex.split(command), cwd=folder).stdout

    is_program_first = text.find("```python") < text.find("```sh")
    for step in (run_program, run_commands)[:: 1 if is_program_first else -1]:
        step()


@each(PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_every_page_is_listed():
    lists = "".join((ROOT / name).read_text("utf-8") for name in ("README.md", "docs/index.md"))
    assert [page.name for page in PAGES[1:] if f"{page.name})" not in lists] == []
