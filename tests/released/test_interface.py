"""A program written against the release keeps working, except where the changelog says."""

import json
import re
import shlex
import shutil

import griffe
import pytest

from tests.released.conftest import the_latest
from tests.support.pages import blocks, commands
from tests.support.programs import ROOT
from tests.support.tickets import KEY, PNG

pytestmark = the_latest
FLAGS = """
import json
from minos_cli._app import app
print(json.dumps([
    [name, flag, str(choice), bool(getattr(parameter, "is_flag", False))]
    for name, command in app.commands.items()
    for parameter in command.params
    for flag in parameter.opts
    for choice in getattr(parameter.type, "choices", [""])
]))
"""
KINSHIP = """
import importlib, json, sys
classes = {
    f"{package}.{name}": found
    for package in sys.argv[1:]
    for module in [importlib.import_module(package)]
    for name in module.__all__
    if isinstance(found := getattr(module, name), type)
}
print(json.dumps({
    name: [
        *(other for other in classes if classes[other] in found.__mro__),
        *(base.__name__ for base in found.__mro__ if not base.__module__.startswith("minos_")),
    ]
    for name, found in classes.items()
}))
"""
PAGES = """
    batches caching clients configuration cost embedding errors evaluation extending observability
    packing providers questions ranking rate-limits recipes records services testing
""".split()  # noqa: SIM905
UPGRADING = (ROOT / "CHANGELOG.md").read_text("utf-8").partition("### Upgrading")[2]


def is_in_the_changelog(*words):
    """Whether one upgrade step has each of these words in code."""
    steps = (" ".join(re.findall(r"`(.*?)`", step)) for step in UPGRADING.split("\n- "))
    return any(set(words) <= set(re.findall(r"\w+", step)) for step in steps)


def public_api(root):
    loader = griffe.GriffeLoader(search_paths=[root], allow_inspection=False)
    packages = {
        path.name: loader.load(path.name, try_relative_path=False) for path in root.glob("minos_*/")
    }
    loader.resolve_aliases(implicit=True, external=False)
    return packages


def breaks(before, after):
    before, after = public_api(before), public_api(after)
    return [
        found.explain()
        for name, package in before.items()
        for found in griffe.find_breaking_changes(package, after[name])
        # griffe compares the source text of an attribute's value, which is no part of the promise.
        if found.kind is not griffe.BreakageKind.ATTRIBUTE_CHANGED_VALUE
        # It sees only a class's direct bases, private ones too. A test below follows them all.
        and found.kind is not griffe.BreakageKind.CLASS_REMOVED_BASE
        # Nor does it know that no program calls these by name.
        and found.obj.name not in ("__setattr__", "__del__")
        and not is_in_the_changelog(*names_in(found))
    ]


def names_in(breakage):
    """The class or module, the member, and the parameter if the change is to one."""
    names = [name for name in breakage.obj.path.split(".") if name != "__init__"]
    if isinstance(parameter := breakage.old_value or breakage.new_value, griffe.Parameter):
        return names[-1], parameter.name
    return names[-2:]


def test_no_public_name_or_argument_is_lost(released):
    assert breaks(released, ROOT) == []


def test_the_comparison_sees_a_renamed_argument(released, tmp_path):
    shutil.copytree(released, tmp_path / "changed")
    source = tmp_path / "changed/minos_core/_stages/retries.py"
    source.write_text(source.read_text().replace("jitter: bool", "shake: bool"))
    assert any("jitter" in line for line in breaks(released, tmp_path / "changed"))


def test_every_class_keeps_its_public_ancestors(released, old, new):
    packages = [path.name for path in released.glob("minos_*/") if path.name != "minos_cli"]
    before, after = (json.loads(run("-c", KINSHIP, *packages)) for run in (old, new))
    assert "minos_core.TokenBucket" in before["minos_client.RedisTokenBucket"]
    kept = [name for name in before if not is_in_the_changelog(*name.split("."))]
    lost = [(name, base) for name in kept for base in before[name] if base not in after[name]]
    assert [(name, base) for name, base in lost if base in kept or "." not in base] == []


def test_every_flag_and_choice_is_still_there(old, new):
    before, after = (json.loads(run("-c", FLAGS)) for run in (old, new))
    assert ["run", "--provider", "vllm-sr", False] in before
    assert [flag for flag in before if flag not in after] == []


@pytest.fixture
def run_page(released, new, hosted, tmp_path, request, monkeypatch):
    """Runs the examples of a released page of the manual on today's code."""
    shutil.copytree(released / "examples", tmp_path / "examples")
    (tmp_path / "receipt.png").write_bytes(PNG)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", hosted.url)

    def run(name):
        page = released / "docs" / f"{name}.md"
        program = "\n".join(blocks(page, "python"))
        # The changelog's step for a daily cap with no store.
        program = program.replace('"period": "day"}', '"period": "day", "store": "memory"}')
        program = program.replace('period="day")', 'period="day", store="memory")')
        if "REDIS_URL" in program:
            monkeypatch.setenv("REDIS_URL", request.getfixturevalue("redis").url)
        assert new("-c", program + "\nprint('done')").endswith("done\n")
        assert all(new("-m", "minos_cli", *shlex.split(command)) for command in commands(page))

    return run


@pytest.mark.slow
@pytest.mark.parametrize("name", PAGES)
def test_the_released_manual_runs_after_the_upgrade_steps(name, run_page):
    run_page(name)
