"""Threads and event loops, beneath both the drivers and the transport."""
