"""Pickled results name their answers' classes by this module."""

from minos_core._questions.kinds import Box, Choice, Noul, Probabilities, Score

__all__ = ["Box", "Choice", "Noul", "Probabilities", "Score"]
