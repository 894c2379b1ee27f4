"""Which form of the local model the command uses."""

from minos_cli._terminal import notice
from minos_core import UnsupportedError
from minos_local import Local


def choose_local(model: str | None, *, will_answer: bool = True) -> Local:
    """The local model, which blends unless its encoder cannot be loaded."""
    if not will_answer:  # then the encoder should not be downloaded yet
        return Local(model)
    blend = Local(model, blend=True)
    try:
        blend.load_encoder()
    except UnsupportedError as error:
        notice(f"The local model answers without the blend, and less accurately: {error}")
        return Local(model, blend=False)
    return blend
