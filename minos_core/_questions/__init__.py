"""Declaring questions, the kinds of answer that they take, and the rules for a set."""
