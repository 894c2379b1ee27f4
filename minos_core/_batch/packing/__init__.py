"""Many rows in one request, while each row stays a call of its own."""
