"""The clients: a pipeline, a driver and a transport put together."""
