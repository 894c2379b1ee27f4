"""The stage that gives each call its span and its metrics."""
