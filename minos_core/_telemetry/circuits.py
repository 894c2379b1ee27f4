"""Each circuit breaker that has seen a call, with its provider, for the gauge of their states."""

from typing import Any
from weakref import WeakKeyDictionary

from minos_core._flow.runtime import Metadata

CIRCUITS: "WeakKeyDictionary[Any, Metadata]" = WeakKeyDictionary()
