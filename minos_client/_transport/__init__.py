"""The built-in transport, and what every transport shares."""
