"""Records each decision, and can ask a candidate provider too for comparison."""
