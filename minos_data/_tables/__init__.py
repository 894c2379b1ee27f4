"""CSV, TSV and JSON Lines files."""
