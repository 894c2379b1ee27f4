import json
import re

import pytest
from click.testing import CliRunner

from minos_cli._app import app
from minos_core import QuestionSet
from tests.support.hosts import cloudflare
from tests.support.programs import QUESTIONS, ROOT, python
from tests.support.server import http
from tests.support.tickets import KEY, TEXT, Ticket

WIRE = QuestionSet.of(Ticket).to_wire()


def test_bars_for_people(minos):
    done = minos("ask", QUESTIONS, TEXT)
    assert "is_urgent: yes  (certainty 0.90)" in done.stdout
    assert "█" * 18 + "··   90%  yes" in done.stdout
    assert done.stderr == ""


def test_json_for_programs_from_standard_input(minos, server):
    data = json.loads(minos("ask", QUESTIONS, "--json", input="\ufeffCafé closed\n").stdout)
    assert [answer["value"] for answer in data["answers"].values()] == [True, "billing", 0]
    assert server.requests[0].json["state"] == "Café closed"


def test_questions_come_from_json_or_a_class(minos, server, tmp_path):
    (tmp_path / "bare.json").write_text(json.dumps(WIRE), encoding="utf-8-sig")
    (tmp_path / "wrapped.json").write_text(json.dumps({"questions": WIRE}))
    minos("ask", "bare.json", TEXT)
    minos("ask", "wrapped.json", TEXT)
    minos("ask", "tests.support.tickets:Ticket", TEXT, cwd=ROOT)
    assert [request.json["questions"] for request in server.requests] == [WIRE] * 3


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["absent.toml", TEXT], "absent.toml: No such file"),
        (["broken.json", TEXT], "cannot be read as JSON"),
        (["empty.toml", TEXT], "MIN001 'q'"),
        (["nowhere:Ticket", TEXT], "cannot load nowhere:Ticket"),
        ([QUESTIONS], "no text"),
        ([QUESTIONS, TEXT, "--provider", "openai"], "set OPENAI_API_KEY"),
        ([QUESTIONS, TEXT, "--provider", "custom"], "needs --base-url"),
    ],
)
def test_wrong_input_gets_one_line(minos, tmp_path, arguments, words):
    (tmp_path / "broken.json").write_text("{")
    (tmp_path / "empty.toml").write_text('q.type = "choice"')
    done = minos("ask", *arguments, status=2)
    [line] = done.stderr.splitlines()
    assert (words in line, done.stdout) == (True, "")


def test_a_failed_call_exits_with_1(minos, server):
    server.default = http({"detail": f"Bad key {KEY}"}, 401, {"x-request-id": "r-1"})
    expected = "minos: Unauthorized: Bad key [redacted] (HTTP 401) [request r-1]\n"
    assert minos("ask", QUESTIONS, TEXT, status=1).stderr == expected


def test_another_provider_never_gets_typesafes_key(minos, server):
    minos("ask", QUESTIONS, TEXT, "--provider", "custom", "--base-url", server.url, "--model", "m")
    [request] = server.requests
    assert ("authorization" in request.headers, request.json["model"]) == (False, "m")


@pytest.mark.parametrize(("library", "extra"), [("click", "cli"), ("numpy", "local")])
def test_a_missing_extra_says_what_to_install(library, extra):
    program = f"import sys; sys.modules[{library!r}] = None; import minos_cli; minos_cli.main()"
    done = python("-c", program, "ask", QUESTIONS, TEXT, check=False)
    [line] = done.stderr.splitlines()
    assert (done.returncode, f'pip install ".[{extra}]"' in line) == (2, True)


@pytest.mark.slow
def test_with_no_key_the_local_model_answers_and_says_so(minos, small_model):
    arguments = "ask", QUESTIONS, "Refund my invoice.", "--json", "--model", small_model
    done = minos(*arguments, env={"TYPESAFE_API_KEY": ""})
    assert json.loads(done.stdout)["answers"]["team"]["value"] == "billing"
    assert done.stderr.count("the local model answers") == 1


def test_models(minos, server):
    server.default = http({"models": [{"name": "jev-latest", "release_date": "2026-09-10"}]})
    assert "jev-latest  2026-09-10" in minos("models").stdout
    assert json.loads(minos("models", "--json").stdout)["models"][0]["name"] == "jev-latest"


def test_help_is_grouped_and_each_command_has_an_example(minos):
    overview = minos("--help").stdout
    assert sorted(re.findall(r"^  ([a-z]+)  ", overview, re.M)) == sorted(app.commands)
    for name in [*app.commands.keys() - {"records"}, "records export", "records erase"]:
        assert (
            f"minos {name} "
            in CliRunner().invoke(app, [*name.split(), "--help"]).output.split("Example")[1]
        )
    assert "Most runs need only:\n  -o, --output" in minos("run", "--help").stdout


@pytest.mark.parametrize("name", ["vercel", "cloudflare"])
def test_the_other_hosts(minos, server, name):
    server.default = cloudflare if name == "cloudflare" else server.default
    command = ["ask", QUESTIONS, "text", "--provider", name, "--base-url", server.url]
    assert "minos: no " in minos(*command, status=2).stderr
    env = {"AI_GATEWAY_API_KEY": "k", "CLOUDFLARE_API_TOKEN": "k", "CLOUDFLARE_ACCOUNT_ID": "a1"}
    assert "team: billing" in minos(*command, env=env).stdout
