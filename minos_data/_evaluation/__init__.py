"""How well a provider answers, measured against labels."""
