"""Declaring questions, and the rules that a set must meet."""
