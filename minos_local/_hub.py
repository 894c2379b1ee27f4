"""A model's files, from a folder or from the Hugging Face hub."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from minos_core import UnsupportedError


def open_tokenizer(path: Path) -> Callable[..., Any]:
    """Encodes a text or a pair, whole and unpadded. A "[SEP]" in it is only text."""
    from tokenizers import Tokenizer

    tokenizer: Any = Tokenizer.from_file(str(path))
    if hasattr(tokenizer, "compile"):  # tokenizers 1; transformers 5 still needs an earlier one
        encode, whole = tokenizer.compile().encode, {"padding": None, "truncation": None}
        return lambda *texts: encode(
            texts if texts[1:] else texts[0], encode_special_tokens=True, **whole
        )
    tokenizer.encode_special_tokens = True
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return lambda *texts: tokenizer.encode(*texts)


def unavailable(model: str, error: Exception, files: str) -> UnsupportedError:
    reason = re.split(r"\n|\. ", str(error).strip())[0][:200] or type(error).__name__
    return UnsupportedError(
        f"cannot load the model {model!r}: {reason.rstrip('.')}. Check its name and that "
        f"huggingface.co can be reached, or name a folder that holds {files}.",
        code="model_unavailable",
    )


def fetch(model: str, name: str) -> Path:
    folder = Path(model).expanduser()
    if folder.is_dir():
        return folder / name
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    # A file that is already here needs no network, and so no wait when there is none.
    cached = try_to_load_from_cache(model, name)
    return Path(cached if isinstance(cached, str) else hf_hub_download(model, name))


def is_known_to_be_missing(model: str, name: str) -> bool:
    """Whether the hub has answered 404 for this file before."""
    from huggingface_hub import try_to_load_from_cache

    return not isinstance(try_to_load_from_cache(model, name), str | None)
