"""What a call is about: JSON state and images."""
