"""What Minos's other packages need of the client. It is not public, and may change."""

from minos_client._clients.parts import MadeBudget, Parts
from minos_client._clients.settings_file import load_calibration, load_settings, sections_in
from minos_client._stores.sqlite_file import (
    SqliteFile,
    is_busy,
    is_damage,
    read_header,
    set_journal,
    writing,
)

__all__ = [
    "MadeBudget",
    "Parts",
    "SqliteFile",
    "is_busy",
    "is_damage",
    "load_calibration",
    "load_settings",
    "read_header",
    "sections_in",
    "set_journal",
    "writing",
]
