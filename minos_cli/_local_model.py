"""Which form of the local model the command uses."""

from minos_cli._terminal import notice
from minos_core import UnsupportedError
from minos_local import Local


def choose_local(model: str | None, *, will_answer: bool = True) -> Local:
    """The local model, which blends unless its encoder cannot be loaded."""
    blend = Local(model, blend=True)
    try:
        if will_answer:  # a command that asks nothing should not download the encoder
            blend.load_encoder()
    except UnsupportedError as error:
        notice(f"The local model answers without the blend, and less accurately: {error}")
        return Local(model, blend=False)
    return blend
