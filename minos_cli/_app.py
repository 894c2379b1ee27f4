"""The top-level command. It turns every failure into one line of text and an exit status."""

import io
import sys
import warnings
from typing import Any

import click

from minos_cli._commands.ask import ask
from minos_cli._commands.calibrate import calibrate
from minos_cli._commands.compare import compare
from minos_cli._commands.eval import evaluate
from minos_cli._commands.grep import grep
from minos_cli._commands.learn import learn
from minos_cli._commands.mcp import mcp
from minos_cli._commands.models import models
from minos_cli._commands.records import records
from minos_cli._commands.run import run
from minos_cli._commands.serve import serve
from minos_cli._commands.shares import shares
from minos_cli._commands.spend import spend
from minos_cli._commands.suggest import suggest
from minos_cli._failures import EXPECTED_ERRORS, describe_failure
from minos_cli._interrupts import INTERRUPTED
from minos_cli._terminal import WRONG_INPUT, notice
from minos_core import __version__

_BY_PURPOSE = {
    "Get answers": ("ask", "run", "grep"),
    "Find out how far to trust them": ("eval", "calibrate", "shares", "compare", "records"),
    "Models and servers": ("models", "suggest", "learn", "serve", "spend", "mcp"),
}


class _App(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for purpose, names in _BY_PURPOSE.items():
            with formatter.section(purpose):
                formatter.write_dl(
                    [(f"{n:9}", self.commands[n].get_short_help_str(70)) for n in names]
                )

    def invoke(self, ctx: click.Context) -> Any:
        warnings.showwarning = lambda message, *where, **more: notice(f"Warning: {message}")
        warnings.filterwarnings("ignore", ".*without the Rounds stage")  # the command adds it
        if isinstance(sys.stdout, io.TextIOWrapper):
            # A pipe's encoding may lack some of the characters in a label.
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except (KeyboardInterrupt, *EXPECTED_ERRORS) as error:
            message, status = describe_failure(error)
        if ctx.invoked_subcommand == "grep" and status != INTERRUPTED:
            status = WRONG_INPUT  # for grep, 1 means that no line matched
        notice(f"minos: {message}")
        sys.exit(status)


@click.group(
    cls=_App,
    commands=[
        ask,
        run,
        grep,
        mcp,
        evaluate,
        calibrate,
        shares,
        compare,
        suggest,
        learn,
        records,
        serve,
        spend,
        models,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="minos")
def app() -> None:
    """Ask a decision model typed questions about text.

    Most commands take QUESTIONS. That is a JSON or TOML file in the System One API's format for
    questions, or a Python class, written as module:Class or file.py:Class.

    API keys come from the environment: TYPESAFE_API_KEY, OPENROUTER_API_KEY, OPENAI_API_KEY,
    AI_GATEWAY_API_KEY for Vercel, CLOUDFLARE_API_TOKEN with CLOUDFLARE_ACCOUNT_ID, and
    MINOS_API_KEY for a server of your own. Without TYPESAFE_API_KEY or --provider, a local model
    answers.
    """
