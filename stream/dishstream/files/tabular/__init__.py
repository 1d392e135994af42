"""Header detection and column mapping for all tabular formats."""
