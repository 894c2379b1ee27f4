"""What `suggest` and `learn` share: their arguments, a progress bar, and notices."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
from rich import progress as bars

from minos_cli._options import Options, table_arguments
from minos_cli._terminal import console, counted, notice

_LINE_SECONDS = 10.0  # between progress lines, when standard error is not a terminal
encoder_option = click.option(
    "--encoder",
    metavar="NAME",
    help="The text encoder, as a Hugging Face name or a folder. Default: an English one.",
)


def call_with_options(
    function: Callable[..., dict[str, Any]],
    *arguments: Any,
    output: Path,
    options: Options,
    **more: Any,
) -> dict[str, Any]:
    """Call `minos_local.learn` or `suggest` with a progress bar, and print its notes."""
    more |= table_arguments(options)
    more |= {
        n: options[n] for n in ("column", "labels", "label_table", "key", "encoder") if options[n]
    }
    try:
        with _progress_bar() as progress:
            found = function(*arguments, output, progress=progress, **more)
    except OSError as error:
        raise ValueError(f"cannot write {output}: {error.strerror or error}") from None
    for note in found["notes"]:
        notice(note)
    return found


def describe_unusable_rows(found: dict[str, Any], action: str) -> list[str]:
    lines = []
    if found["too_long"]:
        lines.append(f"{action} {counted(found['too_long'], 'row')} too long for the encoder")
    if found["unreadable"]:
        lines.append(
            f"{action} {counted(found['unreadable'], 'row')} in a script that the encoder "
            "cannot read. A multilingual --encoder may read them."
        )
    return lines


@contextmanager
def _progress_bar() -> Iterator[Callable[[int, int], None]]:
    terminal = console(stderr=True)
    columns = (
        bars.BarColumn(20),
        bars.MofNCompleteColumn(),
        "texts encoded",
        bars.TimeRemainingColumn(),
    )
    bar = bars.Progress(*columns, console=terminal, transient=True)
    task, last_line = bar.add_task(""), time.monotonic()

    def show(done: int, total: int) -> None:
        nonlocal last_line
        if terminal.is_terminal:
            bar.update(task, completed=done, total=total)
            bar.start()
        elif time.monotonic() - last_line >= _LINE_SECONDS:
            last_line = time.monotonic()
            notice(f"{done:,}/{total:,} texts encoded")

    try:
        yield show
    finally:
        if terminal.is_terminal:
            bar.stop()
