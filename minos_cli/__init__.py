"""The `minos` command."""

import sys

from minos_cli._interrupts import INTERRUPTED, handle_interrupts
from minos_core.internal import needs_extra

__all__ = ["main"]


def main() -> None:
    """Run the command with the process's arguments, and exit with its status."""
    handle_interrupts()
    try:
        with needs_extra("cli"):
            from minos_cli._app import app
    except ModuleNotFoundError as error:
        print(f"minos: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    app(prog_name="minos")
