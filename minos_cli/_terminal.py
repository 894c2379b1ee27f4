"""Results go to standard output; progress and notices go to standard error."""

import re
import sys
from typing import Any

import msgspec
from rich.console import Console

from minos_core import Question
from minos_core.authoring import as_text
from minos_core.internal import key_of
from minos_data.internal import class_name

CALL_FAILED, WRONG_INPUT, STOPPED = 1, 2, 3  # exit statuses
MAX_BARS = 10


class Stop(Exception):
    """Ends the command. Its arguments are a line for the user and the exit status."""


def console(*, stderr: bool = False) -> Console:
    # No markup or emoji codes, because names and options are the user's own text.
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def notice(message: str) -> None:
    print(with_flags(message), file=sys.stderr)


def with_flags(message: str) -> str:
    """Rewrite advice about a Python argument as advice about the matching flag."""

    def as_flag(found: re.Match[str]) -> str:
        flag = "give --" + found[1].replace("_", "-")
        return flag if found[2] else f"{flag} "

    message = message.replace('levels="text"', "--levels text")
    return re.sub(r"give (?!store)(\w+)=(True)?", as_flag, message)


def print_json(data: object) -> None:
    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(data)) + b"\n")
    sys.stdout.buffer.flush()


def bar(share: float, width: int = 20) -> str:
    filled = round(share * width)
    full, empty = "█·" if "utf" in (sys.stdout.encoding or "").lower() else "#."
    return full * filled + empty * (width - filled)


def label(question: Question[Any], value: Any) -> str:
    """An answer's value as text. A score's level is shown by its description, not its index."""
    if question.kind == "score" and type(value) is int:
        return as_text(question.criteria[str(value)]).partition("\n")[0]
    if isinstance(value, tuple):
        return class_name(tuple(map(key_of, value))) if question.options else str(value)
    return class_name(key_of(value))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def dollars(amount: float) -> str:
    return f"${amount:,.4f}" if amount >= 0.001 or not amount else f"${amount:.6f}"


def show_plan(found: Any) -> None:
    for note in found.notes:
        notice(note)
    out = console()
    others = found.rows - found.answered - found.blank - found.too_long - found.to_ask
    repeats = f"{others:,} repeated or unfit to send, " if others else ""
    out.print(
        f"{counted(found.rows, 'row')}: {found.answered:,} already answered, "
        f"{found.blank:,} blank, {repeats}{found.to_ask:,} to ask. Nothing was sent.",
        soft_wrap=True,
    )
    if found.too_long:
        problem = "probably too long for the provider, and would fail without --split-long"
        out.print(f"{counted(found.too_long, 'row')} more: {problem}.", soft_wrap=True)
    for state in found.states:
        out.print(f"  {state!r:.200}", soft_wrap=True)
    cost = "an unknown cost (see --price)" if found.cost is None else dollars(found.cost)
    out.print(
        f"Estimated: {found.tokens:,} tokens in {counted(found.requests, 'request')}, {cost}.",
        soft_wrap=True,
    )
