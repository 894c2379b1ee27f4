"""Corrects a model's probabilities with what labels have shown about it."""
