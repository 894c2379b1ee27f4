"""Logs, spans and metrics. None of them ever holds state, questions, answers or keys."""
