"""The official client, against `minos mcp`."""

import json
import os
import sys
import time

import anyio
import mcp
import pytest
from mcp.server import MCPServer

from minos_client import Client
from minos_core.testing import FakeProvider
from tests.support.pages import blocks
from tests.support.programs import ROOT
from tests.support.server import echo
from tests.support.tickets import FAKE_ANSWERS, Team, Ticket

QUESTIONS = {"urgent": {"type": "noul", "instructions": "Urgent?"}}
FILE = {"questions": QUESTIONS, "input": "in.csv", "output": "out.csv", "column": "text"}


def talk(conversation, *arguments):
    command = ["-m", "minos_cli", *map(str, arguments)]
    server = mcp.StdioServerParameters(command=sys.executable, args=command, env=dict(os.environ))

    async def main():
        async with mcp.Client(mcp.stdio_client(server)) as client:
            await conversation(client)

    anyio.run(main)


@pytest.fixture
def root(hosted, tmp_path):
    (folder := tmp_path / "root").mkdir()
    (folder / "in.csv").write_text("id,text\n" + "".join(f"{n},text {n}\n" for n in range(20)))
    return folder


def test_each_tool_works_until_the_cap_is_met(root, hosted):
    async def conversation(client):
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert list(tools) == ["ask", "rank", "answer_file", "ticket"]
        assert all(tool.description and tool.output_schema for tool in tools.values())
        for _ in range(2):
            asked = await client.call_tool("ask", {"text": "Help", "questions": QUESTIONS})
        assert (asked.structured_content["answers"]["urgent"]["value"], len(hosted.requests)) == (
            True,
            1,
        )
        ticket = await client.call_tool("ticket", {"text": "Help"})
        assert ticket.structured_content["answers"]["team"]["value"] == "billing"
        assert isinstance(ticket.structured_content["answers"]["mood"]["value"], str)
        ranked = await client.call_tool("rank", {"query": "?", "items": ["a", {"b": 1}], "top": 1})
        assert ranked.structured_content == {"ranked": [{"index": 0, "score": 0, "item": "a"}]}
        steps = []

        async def note(done, total, message):
            steps.append(done)

        for reused in (0, 20):
            summary = (
                await client.call_tool("answer_file", FILE, progress_callback=note)
            ).structured_content
            assert (summary["counts"], summary["reused"]) == ({"urgent": {"yes": 20}}, reused)
        assert (20 in steps, (root / ".minos" / "answers.db").exists()) == (True, True)
        replies = [
            await client.call_tool("ask", {"text": str(n), "questions": QUESTIONS})
            for n in range(12)
        ]
        assert ("--max-cost" in replies[-1].content[0].text, len(hosted.requests) <= 31) == (
            True,
            True,
        )

    talk(conversation, "mcp", ROOT / "examples/ticket.toml", "--root", root, "--max-cost", 0.03)


def test_the_cap_is_a_dollar_by_default_and_there_are_no_files_without_a_root(hosted):
    hosted.default = lambda request: echo(request).replace(b"0.001", b"0.600")

    async def conversation(client):
        replies = [
            await client.call_tool("ask", {"text": text, "questions": QUESTIONS}) for text in "abc"
        ]
        assert [reply.is_error for reply in replies] == [False, False, True]
        assert (await client.call_tool("answer_file", FILE)).is_error

    talk(conversation, "mcp")


def test_a_failure_is_a_plain_message_and_no_path_leaves_the_root(root, hosted, tmp_path):
    (outside := tmp_path / "other.csv").write_text("text\nprivate")
    (root / "link.csv").symlink_to(outside)
    (root / "trap.csv.minos-partial").symlink_to(outside)
    cases = [
        *({"input": path} for path in ("../other.csv", str(outside), "link.csv")),
        *({"output": path} for path in ("../new.csv", "link.csv", "trap.csv")),
    ]
    problems = [
        ({"questions": "os:system"}, "no tool"),
        ({"questions": {"q": {"type": "choice"}}}, "at least one option"),
        ({"questions": {"q": {"type": "boolean"}}}, "A type is noul"),
        ({"questions": {"q": {"type": "noul", "instructions": " "}}}, "no instructions"),
        ({"column": None}, "name the column"),
        ({"input": "none.csv"}, "is not a file"),
    ]

    async def conversation(client):
        for change, problem in [*((case, "outside the folder") for case in cases), *problems]:
            reply = await client.call_tool("answer_file", FILE | change)
            assert (reply.is_error, problem in reply.content[0].text) == (True, True), reply
        (root / ".minos").rename(tmp_path / "moved")
        (root / ".minos").symlink_to(tmp_path / "moved")
        assert "outside the folder" in (await client.call_tool("answer_file", FILE)).content[0].text

    talk(conversation, "mcp", "--root", root)
    assert (hosted.requests, outside.read_text()) == ([], "text\nprivate")


def test_a_file_takes_the_servers_own_questions_and_says_what_it_moved(root):
    (root / "out.csv").write_text("the user's own")

    async def conversation(client):
        reply = await client.call_tool("answer_file", FILE | {"questions": "team", "prefix": "a_"})
        assert "kept as out.edited-1.csv" in reply.structured_content["notes"][-1]

    talk(conversation, "mcp", ROOT / "examples/team.toml", "--root", root)
    assert (root / "out.csv").read_text().startswith("id,text,a_team")


def test_a_file_can_be_cancelled(root, hosted):
    (root / "in.csv").write_text("text\n" + "".join(f"text {n}\n" for n in range(5000)))
    hosted.default = lambda request: time.sleep(0.2) or echo(request)

    async def conversation(client):
        with anyio.CancelScope() as scope:

            async def cancel(done, total, message):
                if done:
                    scope.cancel()

            await client.call_tool("answer_file", FILE, progress_callback=cancel)
        with anyio.fail_after(30):
            while (root / "out.csv.minos-lock").exists():
                await anyio.sleep(0.05)
        assert (len(hosted.requests) < 2000, (root / "out.csv").exists()) == (True, False)
        assert not (await client.call_tool("ask", {"text": "a", "questions": QUESTIONS})).is_error

    talk(conversation, "mcp", "--root", root, "--max-cost", 100)


@pytest.mark.slow
def test_the_manuals_settings_work_with_no_key(small_model, encoder):
    settings = json.loads(blocks(ROOT / "docs/agents.md", "json")[0])["mcpServers"]["minos"]

    async def conversation(client):
        reply = await client.call_tool("ask", {"text": "Help, fire!", "questions": QUESTIONS})
        assert reply.structured_content["answers"]["urgent"]["value"]

    talk(conversation, *settings["args"], "--model", small_model)


def test_a_typed_result_survives_a_tool_of_the_users_own():
    server, minos = MCPServer("own"), Client(FakeProvider(**FAKE_ANSWERS))

    @server.tool()
    def triage(text: str) -> dict[str, object]:
        return minos.evaluate(Ticket, text).to_dict()

    async def main():
        async with mcp.Client(server) as client:
            return (await client.call_tool("triage", {"text": "Help"})).structured_content

    assert Ticket.from_dict(anyio.run(main)).team.value is Team.BILLING
