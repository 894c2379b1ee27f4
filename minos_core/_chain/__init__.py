"""How stages are joined to each other and to a provider. Nothing here names a stage's class."""
