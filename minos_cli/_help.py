"""Help that is grouped by purpose."""

from collections.abc import Callable
from typing import Any

import click

_COMMON = "Most runs need only"
_MOST_RUNS_NEED = ("output", "column", "sample", "dry_run", "max_cost", "pack")


class Command(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {_COMMON: [], "Options": []}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                is_common = self.name == "run" and parameter.name in _MOST_RUNS_NEED
                title = _COMMON if is_common else getattr(parameter, "section", "Options")
                sections.setdefault(title, []).append(record)
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)


def command(example: str, name: str | None = None) -> Callable[[Callable[..., Any]], Command]:
    # The leading \b stops click from wrapping the example.
    return click.command(name, cls=Command, epilog=f"\b\nExample:\n  minos {example}")
