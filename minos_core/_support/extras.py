"""Says which extra supplies a missing library."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """A context manager for imports that need one of Minos's extras.

    Raises:
        ModuleNotFoundError: A module is missing. The message says how to install `extra`.
    """
    try:
        yield
    except ModuleNotFoundError as error:
        message = f'{error.name} is missing: install Minos with its "{extra}" extra'
        command = f'in a clone: pip install ".[{extra}]"'
        raise ModuleNotFoundError(f"{message} ({command})", name=error.name) from None
