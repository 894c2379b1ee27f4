"""The cache stage, its key and its stored format."""
