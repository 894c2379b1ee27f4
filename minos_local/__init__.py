"""Models that run in this process: one that needs no labels, and one that learns from yours."""

from minos_local._learned.learn import learn
from minos_local._learned.provider import Learned
from minos_local._learned.suggest import suggest
from minos_local._provider import Local

__all__ = ["Learned", "Local", "learn", "suggest"]
