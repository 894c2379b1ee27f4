"""Asks about a text that is too long for one request, in parts."""
