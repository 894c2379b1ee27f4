"""`minos records`: decisions that a service has kept."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import click
import msgspec

import minos_data
from minos_cli._options import format_option
from minos_cli._terminal import CALL_FAILED, Stop, console, counted, notice


@click.group()
def records() -> None:
    """Export or erase recorded decisions. STORE is a SQLite file or a PostgreSQL URL."""


@records.command(epilog="Example: minos records export decisions.db -o live.csv")
@click.argument("store")
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(path_type=Path),
    help="The table to write, or - for standard output.",
)
@click.option(
    "--shadow",
    is_flag=True,
    help="Write the shadow provider's answers instead, and only the rows that have them.",
)
@click.option("--tenant", metavar="NAME", help="Export only this tenant's decisions. Default: all.")
@format_option
def export(store: str, output: Path, shadow: bool, tenant: str | None, format: str | None) -> None:
    """Write the recorded decisions as a table.

    STORE is a SQLite file or a PostgreSQL URL. The table can be given to eval --answered and to
    compare --key id.
    """
    if output.exists() and Path(store).exists() and output.samefile(store):
        raise ValueError(f"{output}: the output would overwrite the records; choose another name")
    with _opened(store, "cannot read the records") as opened:
        try:
            count = opened.export(output, shadow=shadow, format=format, tenant=tenant)
        except BrokenPipeError:
            raise  # click exits quietly on this, as a program in a pipeline should
        except OSError as error:
            raise ValueError(f"cannot write {output}: {error.strerror}") from None
    out = console(stderr=str(output) == "-")
    out.print(f"Wrote {counted(count, 'row')} to {output}", soft_wrap=True)
    if tenant is not None and not count and not shadow:
        notice(f"Warning: no decision has the tenant {tenant!r}")


@records.command(epilog="Example: minos records erase decisions.db --subject customer-9")
@click.argument("store")
@click.option("--subject", help="Erase every decision about this subject, such as a customer.")
@click.option("--id", "id_", metavar="ID", help="Erase the decision with this id.")
@click.option(
    "--before",
    metavar="DATE",
    help="Erase every decision before this date, such as 2026-01-31 (UTC).",
)
@click.option(
    "--tenant",
    metavar="NAME",
    help="Erase from this tenant's decisions. Without it, --before covers every tenant, and "
    "--subject and --id cover only decisions that have no tenant.",
)
@click.option("--all-tenants", is_flag=True, help="Erase the matches of every tenant.")
def erase(
    store: str,
    tenant: str | None,
    all_tenants: bool,
    subject: str | None,
    id_: str | None,
    before: str | None,
) -> None:
    """Permanently delete decisions and their outcomes.

    STORE is a SQLite file or a PostgreSQL URL. Give exactly one of --subject, --id and --before.
    """
    if [subject, id_, before].count(None) != 2:
        raise ValueError("give one of --subject, --id and --before")
    try:
        moment = None if before is None else datetime.fromisoformat(before)
    except ValueError:
        raise ValueError(f"--before takes a date such as 2026-01-31, not {before!r}") from None
    with _opened(store, "the erasure is not complete, so run it again") as opened:
        count = opened.erase(
            subject=subject, id=id_, before=moment, tenant=tenant, all_tenants=all_tenants
        )
    console().print(f"Erased {counted(count, 'decision')}")


@contextmanager
def _opened(store: str, problem: str) -> Iterator["minos_data.Records"]:
    """Open the records. A database error ends the command with a line that starts `problem`."""
    with minos_data.Records(store, create=False) as opened:
        from sqlalchemy.exc import DBAPIError

        try:
            yield opened
        except DBAPIError as error:
            raise Stop(f"{problem}: {' '.join(str(error.orig).split())}", CALL_FAILED) from None
        except (msgspec.MsgspecError, KeyError, TypeError):
            raise Stop(f"{problem}: one of them is damaged", CALL_FAILED) from None
