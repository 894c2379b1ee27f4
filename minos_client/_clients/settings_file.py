"""Reads a file of settings. A relative path in it starts from the file's own folder."""

import json
import os
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from minos_core import Calibration

_NOT_SETTINGS = ("headers", "extra_body", "capabilities", "price", "threshold")
_SQLITE_URL = "sqlite:///"


def load_settings(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The settings in a TOML or JSON file, with absolute paths. Raises `ValueError`."""
    path = Path(path)
    try:
        text = path.read_text(encoding="utf-8-sig")
        settings = json.loads(text) if path.suffix.lower() == ".json" else tomllib.loads(text)
    except (OSError, ValueError) as error:
        raise ValueError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    if not isinstance(settings, dict):
        raise ValueError(f"{path}: it must hold one object of settings")
    folder = path.absolute().parent
    for where, section in sections_in(settings):
        for key in ("store", "records", "token_file", "calibration"):
            if isinstance(section.get(key), str):
                is_lasting = key in ("store", "records") and not where.endswith("cache.")
                section[key] = _from_folder(folder, section[key], is_lasting)
        is_local = section.get("provider") in ("local", "learned")
        if (
            is_local
            and isinstance(model := section.get("model"), str)
            and (folder / model).is_dir()
        ):
            section["model"] = str(folder / model)
    return settings


def sections_in(section: dict[str, Any], where: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    """`section` and each one inside it, with where it is, such as `tenants.acme.budget.`."""
    yield where, section
    for name, inner in section.items():
        if isinstance(inner, list):
            for place, each in enumerate(inner):
                if isinstance(each, dict):
                    yield from sections_in(each, f"{where}{name}[{place}].")
        elif isinstance(inner, dict) and (name not in _NOT_SETTINGS or where.endswith("tenants.")):
            yield from sections_in(inner, f"{where}{name}.")


def _from_folder(folder: Path, location: str, is_lasting: bool) -> str:
    prefix = _SQLITE_URL if location.startswith(_SQLITE_URL) else ""
    given = Path(location.removeprefix(prefix)).expanduser()
    if "://" in location.removeprefix(prefix) or location == "memory" or given.is_absolute():
        return location
    place = folder / given
    if is_lasting and given.exists() and not place.exists():
        raise ValueError(
            f"{location} in the settings means {place}, which does not exist, but "
            f"{given.absolute()} does. Move that file, or give its full path in the settings"
        )
    return f"{prefix}{place}"


def load_calibration(path: str | os.PathLike[str]) -> Calibration:
    """Raises `ValueError`, which names the file."""
    try:
        return Calibration.from_dict(json.loads(Path(path).read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from None
    except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
        raise ValueError(f"{path}: the calibration is damaged: {error}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
