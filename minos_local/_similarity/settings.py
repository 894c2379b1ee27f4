"""How an encoder's makers say that it must be run, from its sentence-transformers files."""

import re
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from minos_local._hub import fetch, is_known_to_be_missing

DEFAULT_ENCODER = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 512
_POOLING_FILE = "1_Pooling/config.json"
_SUPPORTED_MODULES = ("Transformer", "Pooling", "Normalize")
_E5_FAMILY = re.compile(r"\be5-(small|base|large)")


class Settings(Struct, frozen=True):
    """The defaults are what learned models of format 1 were made with."""

    max_tokens: int = MAX_TOKENS
    pooling: Literal["mean", "cls"] = "mean"
    prefix: str = ""
    lower_case: bool = False


# The default's ONNX export has no settings files. Knowing its original's saves a download, and
# lets a copy of its folder work offline.
_KNOWN = {"sentence-transformers/all-MiniLM-L6-v2": Settings(max_tokens=256)}


def read_settings(name: str, config: dict[str, Any]) -> Settings:
    """`config` is the encoder's config.json. Raises `ValueError` if Minos cannot run it rightly."""
    original = str(config.get("_name_or_path", ""))
    is_folder = Path(name).expanduser().is_dir()
    if original in _KNOWN and not is_folder:
        return _KNOWN[original]
    # An ONNX export on the hub often leaves the settings with the model that it was made from.
    for source in (name,) if is_folder or original.count("/") != 1 else (name, original):
        if pooling := _read(source, _POOLING_FILE):
            return _from_files(source, pooling, bool(_E5_FAMILY.search(f"{name} {original}")))
    if original in _KNOWN:
        return _KNOWN[original]
    raise ValueError(f"it has no {_POOLING_FILE} to say how its output is pooled")


def _from_files(source: str, pooling: dict[str, Any], is_e5: bool) -> Settings:
    for module in _read(source, "modules.json") or ():
        if (kind := module["type"].rpartition(".")[2]) not in _SUPPORTED_MODULES:
            raise ValueError(f"it has a {kind} module, which Minos cannot run")
    prompts = _read(source, "config_sentence_transformers.json") or {}
    prefix = prompts.get("prompts", {}).get(prompts.get("default_prompt_name"), "")
    prefix = prefix or ("query: " if is_e5 else "")  # E5 says so only in its model card
    if prefix and not pooling.get("include_prompt", True):
        raise ValueError("it pools without its prompt, which Minos cannot do")
    text = _read(source, "sentence_bert_config.json") or {}
    return Settings(
        min(text.get("max_seq_length") or MAX_TOKENS, MAX_TOKENS),
        _pooling_mode(pooling),
        prefix,
        bool(text.get("do_lower_case")),
    )


def _pooling_mode(pooling: dict[str, Any]) -> Literal["mean", "cls"]:
    switches = (key for key, is_on in pooling.items() if key.startswith("pooling_mode_") and is_on)
    mode = pooling.get("pooling_mode") or " and ".join(
        key.removeprefix("pooling_mode_") for key in switches
    )
    if mode in ("mean", "mean_tokens"):
        return "mean"
    if mode in ("cls", "cls_token"):
        return "cls"
    raise ValueError(f"it pools by {mode}, and Minos only by the mean or the first token")


def _read(source: str, file: str) -> Any:
    """None if the encoder has no such file. A hub that fails has not said so."""
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    try:
        return msgspec.json.decode(fetch(source, file).read_bytes())
    except LocalEntryNotFoundError:
        if is_known_to_be_missing(source, file):
            return None
        raise
    except (FileNotFoundError, EntryNotFoundError):
        return None
