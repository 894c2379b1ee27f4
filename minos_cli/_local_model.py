"""Which form of the local model the command uses."""

from minos_cli._terminal import notice
from minos_core import UnsupportedError
from minos_local import Local


def choose_local(model: str | None, *, will_answer: bool = True) -> Local:
    """The local model, blended with embedding similarity where possible.

    It is not blended if the user named a model, or if the encoder cannot be loaded.
    """
    plain = Local(model)
    if model is not None:
        return plain
    blend = Local(blend=True)
    try:
        if will_answer:  # a command that asks nothing should not download the encoder
            blend.load_encoder()
    except UnsupportedError as error:
        notice(f"The local model answers without the blend, and less accurately: {error}")
        return plain
    return blend
