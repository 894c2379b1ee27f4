"""Decisions and their outcomes, in SQLite or PostgreSQL."""
