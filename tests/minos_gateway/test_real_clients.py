"""Clients that know nothing of the gateway work through it, unchanged."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typesafe_sdk as sdk

from minos_client import Client
from minos_core import Image, TypeSafe
from tests.minos_gateway.conftest import TENANTS, TOKENS
from tests.support.programs import Program, free_port, need, python
from tests.support.server import echo, http
from tests.support.tickets import PNG, TEXT, Ticket

JEVCOMPAT = "-c", "import sys; from jevcompat.cli import main; sys.exit(main())"


@pytest.fixture
def url(serve, server):
    listing = http({"models": [{"name": "jev-latest"}]})
    server.default = lambda request: echo(request) if request.body else listing
    spent = TENANTS["globex"] | {"budget": {"max_cost": 0.0001}}
    return serve({"tenants": TENANTS | {"globex": spent}}).url


def test_the_official_python_sdk(url, server):
    questions = {
        "topic": sdk.Choice(instructions="About?", criteria={"cooking": None, "travel": None}),
        "trip": sdk.Noul(instructions="Is this about a trip?"),
        "mood": sdk.Score(instructions="Mood?", criteria=["Sad", "Happy"]),
    }
    with sdk.TypeSafeClient(api_key=TOKENS["acme"], base_url=url) as official:
        for state in ("short", "long enough to compress " * 99):
            answers = official.system_one(state, questions).answers
            assert (answers["topic"].choice, answers["trip"].noul) == ("cooking", 0.9)
        photo = sdk.Image(PNG + bytes(2000))
        official.system_one({"photo": photo}, questions)
        assert server.requests[-1].json["state"] == {"photo": Image(PNG + bytes(2000)).placeholder}
        assert [model.name for model in official.models.list().models] == ["jev-latest"]
    with sdk.TypeSafeClient(api_key=TOKENS["globex"], base_url=url) as official:
        official.system_one("text", questions)
        with pytest.raises(sdk.TypeSafeError, match="the budget of globex is spent"):
            official.system_one("text", questions)


def test_minos_itself(url, server):
    through, direct = Client(TypeSafe(api_key=TOKENS["acme"], base_url=url)), Client()
    for state, images in ((TEXT, None), (TEXT, [Image(PNG)]), ({"a": 1}, [Image(PNG)])):
        tickets = [each.evaluate(Ticket, state, images=images) for each in (through, direct)]
        assert (tickets[0], server.requests[-2].body) == (tickets[1], server.requests[-1].body)
    assert len(list(through.evaluate_many(Ticket, map(str, range(20)), pack=10))) == 20


@pytest.mark.slow
def test_the_official_javascript_sdk(url, server, tmp_path):
    node, npm = need("node"), need("npm")
    folder = shutil.copytree(Path(__file__).parent / "javascript", tmp_path / "javascript")
    subprocess.run([npm, "install", "--silent", "--ignore-scripts"], cwd=folder, check=True)
    env = os.environ | {"TYPESAFE_BASE_URL": url, "TYPESAFE_API_KEY": TOKENS["acme"]}
    printed = subprocess.check_output([node, "ask.mjs"], cwd=folder, env=env)
    assert json.loads(printed) == ["billing", 0.9, 0, ["jev-latest"], 401]
    assert "assets" in server.requests[0].json


@pytest.mark.slow
def test_jevcompat_passes_every_required_check(serve, tmp_path):
    port = free_port()
    with Program([sys.executable, *JEVCOMPAT, "mock", "--port", port], port):
        url = serve({"base_url": f"http://127.0.0.1:{port}", "tenants": TENANTS}).url
        printed = python(*JEVCOMPAT, "test", url, "--key", TOKENS["acme"]).stdout
    assert "MUST 32/32" in printed, printed
