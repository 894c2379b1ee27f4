"""Any chat model with an OpenAI-compatible API as a provider."""
