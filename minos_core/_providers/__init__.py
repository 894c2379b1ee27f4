"""Each provider's wire format: request bytes out, checked answers in."""
