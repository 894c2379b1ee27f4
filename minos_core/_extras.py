"""Says which extra supplies a missing library."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around an import: if a module is missing, the error names the `extra` that has it."""
    try:
        yield
    except ModuleNotFoundError as error:
        message = f'{error.name} is missing: install Minos with its "{extra}" extra'
        cure = f'in a clone: pip install ".[{extra}]"'
        raise ModuleNotFoundError(f"{message} ({cure})", name=error.name) from None
