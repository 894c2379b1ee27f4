"""A small model that is fitted to the user's labels: a linear head on sentence embeddings."""
