"""Reads and writes tables, in files of every supported format and in memory."""
