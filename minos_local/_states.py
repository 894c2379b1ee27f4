"""What the local models read of a state."""

import msgspec


def text_of(state: object) -> str:
    """A text as it is, and an object or a list as JSON."""
    return state if isinstance(state, str) else msgspec.json.encode(state).decode()
