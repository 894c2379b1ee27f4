"""Older pickles refer to the answer classes through this module, so it must stay."""

from minos_core._questions.kinds import Box, Choice, Noul, Probabilities, Score

__all__ = ["Box", "Choice", "Noul", "Probabilities", "Score"]
