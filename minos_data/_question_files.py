"""Loads questions from a file, or from a Python class."""

import importlib
import json
import os
import re
import sys
import tomllib
from pathlib import Path
from typing import Any

from minos_core import InvalidQuestionsError, QuestionSet

_MAX_BYTES = 16 * 1024 * 1024
_CLASS = re.compile(r".{2,}:[A-Za-z_][\w.]*")
_FORMS = "QUESTIONS is a JSON or TOML file, module:Class or file.py:Class"


def load_questions(source: str | os.PathLike[str]) -> QuestionSet:
    """Load questions as the command does.

    Args:
        source: A TOML or JSON file. A string may also be `module:Class` or `file.py:Class`, which
            imports that code.

    Raises:
        ValueError: They cannot be read, or a question is faulty.
    """
    path = Path(source)
    try:
        if isinstance(source, str) and not path.exists() and _CLASS.fullmatch(source):
            return _from_module(*source.rsplit(":", 1))
        return QuestionSet.from_wire(_unwrapped(_from_file(path)))
    except InvalidQuestionsError as error:
        raise ValueError(f"{source}: {error}") from None


def _from_file(path: Path) -> Any:
    suffix = path.suffix.lower()
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise ValueError(f"larger than {_MAX_BYTES:,} bytes")
        text = path.read_text(encoding="utf-8-sig")
        if suffix == ".toml":
            return tomllib.loads(text)
        return json.loads(text, object_pairs_hook=_reject_duplicate_keys)
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}; {_FORMS}") from None
    except UnicodeError:
        raise ValueError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        kind = "TOML" if suffix == ".toml" else "JSON"
        advice = "" if suffix in (".toml", ".json") else f"; {_FORMS}"
        raise ValueError(f"{path}: cannot be read as {kind}: {error}{advice}") from None


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"the key {key!r} appears twice")
        members[key] = value
    return members


def _unwrapped(data: Any) -> Any:
    """The questions, whether the file holds them alone or under a `questions` key."""
    inner = data.get("questions") if isinstance(data, dict) else None
    if not isinstance(inner, dict) or isinstance(inner.get("type"), str):
        return data
    if others := sorted(data.keys() - {"questions"}):
        raise ValueError(f"the file must hold only questions, but it also has {', '.join(others)}")
    return inner


def _from_module(module: str, name: str) -> QuestionSet:
    folder = Path()
    if module.endswith(".py"):
        folder, module = Path(module).parent, Path(module).stem
    sys.path.insert(0, str(folder.absolute()))
    try:
        found: Any = importlib.import_module(module)
        for part in name.split("."):
            found = getattr(found, part)
        return QuestionSet.of(found)
    except InvalidQuestionsError:
        raise
    except Exception as error:  # the user's own module may raise anything
        raise ValueError(f"cannot load {module}:{name}: {type(error).__name__}: {error}") from None
