"""Cells as plain values, as JSON and as text."""

import json
import math
from collections.abc import Callable, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgspec

WriteRow = Callable[[dict[str, Any], list[Any]], object]
Columns = Mapping[str, type]  # added columns, with the type of each
_PLAIN = (str, int, Decimal, date, time, timedelta, UUID, bytes)
_encode = msgspec.json.Encoder(decimal_format="number", enc_hook=str).encode


def as_json(value: object) -> str:
    try:
        return _encode(value).decode()
    except UnicodeError:  # a lone surrogate
        return json.dumps(value, default=str, separators=(",", ":"))


def as_text(cell: object) -> str:
    if isinstance(cell, str) or cell is None:
        return cell or ""
    if type(cell) is float and math.isfinite(cell):
        return _encode(cell).decode()
    if isinstance(cell, float) and not math.isfinite(cell):
        return "" if math.isnan(cell) else str(cell)
    text = as_json(cell)
    return text[1:-1] if text[0] == '"' else text


def plain(cell: Any) -> Any:
    """A data frame's cell as Python's own value. Whatever stands for "missing" is None."""
    if type(cell) is str or cell is None:
        return cell
    if type(cell).__name__ in ("NAType", "NaTType") or (
        isinstance(cell, float) and math.isnan(cell)
    ):
        return None
    if isinstance(cell, dict):
        return {key: plain(each) for key, each in cell.items()}
    if isinstance(cell, list):
        return [plain(each) for each in cell]
    if type(cell).__module__ == "numpy":
        return plain(cell.tolist())
    if hasattr(cell, "to_pydatetime") and not getattr(cell, "nanosecond", 0):
        return cell.to_pydatetime()
    is_pandas_own = type(cell).__module__.startswith("pandas") and not isinstance(cell, _PLAIN)
    return str(cell) if is_pandas_own else cell  # such as a period or an interval
