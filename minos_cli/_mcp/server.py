"""Speaks the protocol. Each call of a tool runs on a thread."""

import sqlite3
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import anyio
import anyio.from_thread
import anyio.to_thread
import msgspec
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from minos_cli._failures import EXPECTED_ERRORS, describe_failure
from minos_cli._mcp.shapes import EXAMPLE
from minos_cli._mcp.tools import Tool
from minos_cli._terminal import with_flags
from minos_core import DecisionError, __version__

_PROGRESS_SECONDS = 0.25


class _Cancelled(Exception):
    """Ends a job whose caller no longer waits for it."""


def serve(tools: Mapping[str, Tool]) -> None:
    async def list_tools(context: Any, parameters: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_described(*each) for each in tools.items()])

    async def call_tool(context: Any, call: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            if call.name not in tools:
                raise ValueError(f"there is no tool {call.name!r}")
            result = await _run(tools[call.name], call.arguments or {}, context.session)
        except (*EXPECTED_ERRORS, msgspec.ValidationError, OSError, sqlite3.Error) as error:
            return types.CallToolResult(content=[_text(_explained(error))], is_error=True)
        text = msgspec.json.encode(result)
        data = msgspec.json.decode(text)
        return types.CallToolResult(content=[_text(text.decode())], structured_content=data)

    async def main() -> None:
        server: Any = Server(
            "minos", version=__version__, on_list_tools=list_tools, on_call_tool=call_tool
        )
        async with stdio_server() as streams:
            await server.run(*streams, server.create_initialization_options())

    anyio.run(main)


async def _run(tool: Tool, arguments: dict[str, Any], session: Any) -> object:
    has_left, reported_at = threading.Event(), 0.0

    def report(done: int, total: int) -> None:
        nonlocal reported_at
        if has_left.is_set():
            raise _Cancelled
        if done == total or time.monotonic() - reported_at >= _PROGRESS_SECONDS:
            reported_at = time.monotonic()
            anyio.from_thread.run(session.report_progress, done, total)

    def work() -> object:
        with suppress(_Cancelled):
            return tool.run(msgspec.convert(arguments, tool.takes), report)
        return None

    try:
        return await anyio.to_thread.run_sync(work, abandon_on_cancel=True)
    finally:
        has_left.set()


def _explained(error: BaseException) -> str:
    if isinstance(error, DecisionError) and error.code == "budget_exceeded":
        how = "with --max-cost, or in the settings if it is there"
        kept = "A file's finished rows are saved for the next call"
        return f"{error.message}. Do not try again: only the user can raise it, {how}. {kept}"
    if isinstance(error, msgspec.ValidationError) and "$.questions" in str(error):
        return f"{error}. A type is noul, choice, score or tags. For example: {EXAMPLE}"
    return with_flags(describe_failure(error)[0])


def _described(name: str, tool: Tool) -> types.Tool:
    return types.Tool(
        name=name,
        description=tool.description,
        input_schema=_schema(tool.takes),
        output_schema=_schema(tool.gives),
        annotations=types.ToolAnnotations(read_only_hint=tool.is_read_only),
    )


def _schema(kind: type) -> dict[str, Any]:
    """With the object at the top, where the protocol wants it."""
    parts = msgspec.json.schema(kind)["$defs"]
    return {**parts.pop(kind.__name__), **({"$defs": parts} if parts else {})}


def _text(text: str) -> types.TextContent:
    return types.TextContent(type="text", text=text)
