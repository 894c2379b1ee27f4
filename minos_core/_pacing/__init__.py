"""How a batch keeps to each provider's pace, and tells an outage from a bad row."""
