"""Stages that bring in other providers."""
