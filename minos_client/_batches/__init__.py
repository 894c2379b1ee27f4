"""Many states through one client."""
